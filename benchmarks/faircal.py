"""FairCal against scikit-learn's k-means and one `betacal` fit per cluster, on BFW-sized input.

One of BFW's five rounds: 20,000 seeded embeddings of 512 values and 923,898 pairs, fitted on four
folds and applied to the fifth. The peer is given its cosines; ours computes them, and runs its
checks, on the clock. Both run on the CPU.
"""

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from betacal import BetaCalibration
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

from benchmarks.timing import Row, race
from datamodules.labels import Pairs
from mitigate.calibration.fitted import Fitted, fit
from mitigate.calibrators.faircal import FairCal
from mitigate.scoring.embedded import EmbeddedFaces
from mitigate.scoring.sampled_pairs import pair_cosines, sample_pairs

SIZE, GROUPS, PHOTOS, CLUSTERS = 512, 8, 25, 100
PEOPLE_A_FOLD, PAIRS_A_FOLD = 160, 923_898 // 5
# Face embeddings fill few of their dimensions.
RANK = 48
TOLERANCE = 5e-3


def make_faces(folds: int, seed: int) -> EmbeddedFaces:
    """Unit embeddings with every genuine pair, and same-group impostors up to BFW's count."""
    model, rng = np.random.default_rng(0), np.random.default_rng(seed)
    person = np.arange(folds * PEOPLE_A_FOLD * PHOTOS) // PHOTOS
    group = person % GROUPS
    centres = model.normal(size=(GROUPS, RANK)) * np.linspace(0.4, 1, GROUPS)[:, None]
    latent = centres[group] + rng.normal(size=(person.max() + 1, RANK))[person]
    latent += rng.normal(size=latent.shape) * rng.uniform(0.6, 1.8, (len(person), 1))
    unit = torch.nn.functional.normalize(torch.tensor(latent @ model.normal(size=(RANK, SIZE))))
    impostors = folds * PAIRS_A_FOLD - len(person) * (PHOTOS - 1) // 2
    members = [np.flatnonzero(group == code) for code in range(GROUPS)]
    pairs = sample_pairs(members, person, impostors // GROUPS, seed)
    return EmbeddedFaces(unit.float(), None, {}, pairs)


def listed(faces: EmbeddedFaces) -> tuple[Pairs, torch.Tensor, torch.Tensor]:
    assert faces.pairs is not None
    return faces.pairs, torch.tensor(faces.pairs.first), torch.tensor(faces.pairs.second)


def ours(known: EmbeddedFaces, new: EmbeddedFaces) -> tuple[np.ndarray, Fitted]:
    fitted = fit(FairCal(clusters=CLUSTERS), known)
    return fitted.scorer(new).pairs(*listed(new)[1:]).sigmoid().numpy(), fitted


def peer(
    known: EmbeddedFaces,
    new: EmbeddedFaces,
    shares: list[np.ndarray],
    centres: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`shares` are both sets' cosines, mapped to (0, 1)."""
    if centres is None:
        centres = KMeans(CLUSTERS, random_state=0).fit(known.embeddings.numpy()).cluster_centers_
    sides = []
    for faces in (known, new):
        cluster = pairwise_distances_argmin_min(faces.embeddings.numpy(), centres)[0]
        sides.append((cluster[listed(faces)[0].first], cluster[listed(faces)[0].second]))
    total, weight = np.zeros((2, len(shares[1])))
    for code in range(CLUSTERS):
        inside = (sides[0][0] == code) | (sides[0][1] == code)
        model = BetaCalibration("abm").fit(
            shares[0][inside, None], listed(known)[0].genuine[inside]
        )
        if (rows := (sides[1][0] == code) | (sides[1][1] == code)).any():
            total[rows] += inside.sum() * model.predict(shares[1][rows])
            weight[rows] += inside.sum()
    return total / weight, centres


def rows() -> Iterator[Row]:
    known, new = make_faces(4, 1), make_faces(1, 2)
    shares = [
        (pair_cosines(x.embeddings, *listed(x)[1:]).double().numpy() + 1) / 2 for x in (known, new)
    ]

    found, fitted = ours(known, new)
    # At scikit-learn's default tolerance, which is the one timed, betacal stops short.
    converged = partial(LogisticRegression, tol=1e-10, max_iter=1000)
    with patch("betacal.beta_calibration.LogisticRegression", converged):
        expected, _ = peer(known, new, shares, fitted.method.state_dict()["centres"].numpy())
    gap = np.abs(found - expected).max()
    assert gap < TOLERANCE
    genuine, theirs = listed(new)[0].genuine, peer(known, new, shares)[0]
    briers = " against ".join(f"{brier_score_loss(genuine, x):.4f}" for x in (found, theirs))
    note = f"within {gap:.0e} on the same clusters; on each side's own, Brier {briers}"
    threaded = partial(peer, known, new, shares)
    # The peer's many small fits can be faster on one thread. It is credited with its best.
    taken, *peers = race(partial(ours, known, new), threaded, threadpool_limits.wrap(1)(threaded))
    yield Row("FairCal", taken, "scikit-learn + betacal", min(peers), 10, note=note)
