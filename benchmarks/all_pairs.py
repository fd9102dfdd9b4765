"""Exact rates over all pairs of seeded embeddings, beside a NumPy product and `roc_curve`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.metrics import roc_curve

from benchmarks.generated import embedded_faces
from benchmarks.timing import Row, in_own_process, race, time_and_memory
from mitigate.fairness.settings import AuditSettings
from mitigate.scoring.audit import audit_embeddings
from mitigate.scoring.embedded import EmbeddedFaces

FACES, SIZE = 6000, 512
TARGETS = (1e-3, 1e-4)
RFW = (40_000, 512, 4)
PEER = "NumPy + roc_curve"


def rates(faces: EmbeddedFaces) -> list[float]:
    audit = audit_embeddings(faces, AuditSettings(fmr=TARGETS, full=False))
    return [point["pooled"]["fnmr"] for point in audit["attributes"]["group"]["operating_points"]]


def peer_rates(faces: EmbeddedFaces) -> list[float]:
    unit, person = faces.embeddings.numpy(), faces.identity.codes
    unit = unit / np.linalg.norm(unit, axis=1, keepdims=True)
    upper = np.triu(np.ones((len(unit), len(unit)), dtype=bool), 1)
    fpr, tpr, _ = roc_curve((person[:, None] == person)[upper], (unit @ unit.T)[upper])
    return [1 - tpr[fpr <= target].max() for target in TARGETS]


def whole_audit(faces: EmbeddedFaces) -> None:
    audit_embeddings(faces, AuditSettings())


def cost(work: Callable[[EmbeddedFaces], object], *shape: int) -> tuple[float, float]:
    """Seconds and added megabytes, once a small job has loaded the libraries."""
    work(embedded_faces(400, *shape[1:]))
    return time_and_memory(partial(work, embedded_faces(*shape)))


def rows() -> Iterator[Row]:
    faces, found = embedded_faces(FACES, SIZE, 1), {}
    ours, whole, theirs = race(
        lambda: found.update(ours=rates(faces)),
        partial(whole_audit, faces),
        lambda: found.update(theirs=peer_rates(faces)),
    )
    # The two products round differently, which may move one genuine pair across a threshold.
    np.testing.assert_allclose(found["ours"], found["theirs"], atol=1.5 / (FACES * 3 / 2))
    work = f"Rates at two FMRs, {FACES * (FACES - 1) // 2:,} pairs of {SIZE} dimensions"
    yield Row(work, ours, PEER, theirs, 30)
    peaks = [in_own_process(cost, side, FACES, SIZE, 1)[1] for side in (rates, peer_rates)]
    yield Row("The same, added memory", peaks[0], PEER, peaks[1], 10, "MB")
    yield Row("The whole default audit of them", whole, f"{PEER}, rates only", theirs)
    time, peak = in_own_process(cost, whole_audit, *RFW)
    work = "The whole default audit, {:,} × {} in {} groups".format(*RFW)
    yield Row(work, time, note=f"{peak:,.0f} MB added")
