"""Open-set 1:N search: a seeded half of the people is enrolled, with one photo each."""

import numpy as np

from datamodules.labels import UNKNOWN, Indices
from mitigate.fairness.identification import Searches
from mitigate.fairness.values import Floats
from mitigate.scoring.array_scores import ArrayScores
from mitigate.scoring.embedded import Cosine

# More would let a few much-photographed people set the rates.
PROBES_PER_PERSON = 10
SCORES_AT_ONCE = 1 << 21


def search(scores: ArrayScores, person: Indices, seed: int) -> Searches | None:
    """None if there are too few people to enrol two and leave two out."""
    rng = np.random.default_rng([seed, 5])
    faces = rng.permutation(np.flatnonzero(person != UNKNOWN))
    faces = faces[np.argsort(person[faces], kind="stable")]
    _, starts, photos = np.unique(person[faces], return_index=True, return_counts=True)
    if len(photos) < 4:
        return None
    enrolled = rng.permutation(len(photos)) < len(photos) // 2
    owner = np.repeat(np.arange(len(photos)), photos)
    # An enrolled person's first photo is the gallery's.
    turn = np.arange(len(faces)) - starts[owner] - enrolled[owner]
    probing = (turn >= 0) & (turn < PROBES_PER_PERSON)
    gallery, probes = faces[starts[enrolled]], faces[probing]
    mate = np.where(enrolled, np.cumsum(enrolled) - 1, UNKNOWN)[owner[probing]]

    best, entry = _best_two(scores, probes, gallery)
    mate_first = entry[:, 0] == mate
    # A mate outside the best two has lost; its score no longer matters.
    mate_score = np.where(mate == UNKNOWN, np.nan, np.where(mate_first, best[:, 0], best[:, 1]))
    other = np.where(mate_first, best[:, 1], best[:, 0])
    return Searches(len(gallery), probes, person[probes], mate_score, other)


def _best_two(scores: ArrayScores, probes: Indices, gallery: Indices) -> tuple[Floats, Indices]:
    """Each probe's two highest scores, falling, and their places in the gallery."""
    if type(scores.scorer) is Cosine:
        import faiss

        unit = scores.scorer.unit.detach().float().cpu().numpy()
        return faiss.knn(unit[probes], unit[gallery], 2, metric=faiss.METRIC_INNER_PRODUCT)
    best, entries = [], []
    for part in np.array_split(probes, len(probes) * len(gallery) // SCORES_AT_ONCE + 1):
        block = scores.block(gallery, part).T
        entries.append(np.argpartition(-block, (0, 1), axis=1)[:, :2].copy())
        best.append(np.take_along_axis(block, entries[-1], axis=1))
    return np.concatenate(best), np.concatenate(entries)
