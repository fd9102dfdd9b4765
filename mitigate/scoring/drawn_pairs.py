"""A pair list for faces that come without one."""

from collections.abc import Sequence

import numpy as np

from datamodules.labels import Indices, Pairs
from mitigate.fairness.grouped import couple_keys

# Of each kind in each group, as in RFW.
PAIRS = 3000
ATTEMPTS = 4 * PAIRS


def draw_pairs(groups: Sequence[Indices], person: Indices, seed: int) -> Pairs:
    """Distinct pairs, half of each group's genuine. A group is its rows, sorted by person.

    People are picked evenly, so that one with hundreds of photos does not set the accuracy.
    """
    parts: list[tuple[Indices, bool]] = [(np.empty((2, 0), dtype=np.intp), False)]
    for index, faces in enumerate(groups):
        rng = np.random.default_rng([seed, 4, index])
        _, starts, photos = np.unique(person[faces], return_index=True, return_counts=True)
        if len(photos) < 2 or photos.max() < 2:
            continue
        owner = rng.choice(np.flatnonzero(photos > 1), ATTEMPTS)
        genuine = _distinct(starts[owner] + _two_of(photos[owner], rng))
        couple = _two_of(np.full(ATTEMPTS, len(photos)), rng)
        impostor = _distinct(starts[couple] + rng.integers(photos[couple]))
        count = min(PAIRS, genuine.shape[1], impostor.shape[1])
        parts += [(faces[genuine[:, :count]], True), (faces[impostor[:, :count]], False)]
    first, second = np.concatenate([rows for rows, _ in parts], axis=1)
    return Pairs(first, second, np.concatenate([np.full(r.shape[1], kind) for r, kind in parts]))


def _two_of(counts: Indices, rng: np.random.Generator) -> Indices:
    """Two different numbers below each count."""
    first = rng.integers(counts)
    return np.stack([first, (first + rng.integers(1, counts)) % counts])


def _distinct(pairs: Indices) -> Indices:
    return pairs[:, np.sort(np.unique(couple_keys(*pairs), return_index=True)[1])]
