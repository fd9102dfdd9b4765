"""Time and memory of scoring all pairs, on seeded random embeddings.

    python benchmarks/all_pairs.py peer      against a NumPy product and scikit-learn's roc_curve
    python benchmarks/all_pairs.py scale     the whole default audit, up to 40,000 embeddings

Each measurement has a process of its own, so that peak memory is its own too. Linux only.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_curve

from datamodules.labels import Labels
from mitigate.fairness.settings import AuditSettings
from mitigate.scoring.audit import audit_embeddings
from mitigate.scoring.embedded import EmbeddedFaces

TARGETS = (1e-3, 1e-4)
PHOTOS = 4


def make_faces(count: int, size: int, groups: int) -> EmbeddedFaces:
    rng = np.random.default_rng(0)
    person = np.arange(count) // PHOTOS
    embeddings = rng.standard_normal((count // PHOTOS + 1, size), dtype=np.float32)[person]
    embeddings += rng.standard_normal((count, size), dtype=np.float32) * (size / 32) ** 0.25
    attributes = {"group": Labels.from_values(person % groups)}
    return EmbeddedFaces(torch.from_numpy(embeddings), Labels.from_values(person), attributes)


def pooled_fnmr(faces: EmbeddedFaces, settings: AuditSettings) -> list[float]:
    points = audit_embeddings(faces, settings)["attributes"]["group"]["operating_points"]
    return [point["pooled"]["fnmr"] for point in points]


def rates(faces: EmbeddedFaces) -> list[float]:
    return pooled_fnmr(faces, AuditSettings(fmr=TARGETS, full=False))


def whole_audit(faces: EmbeddedFaces) -> list[float]:
    return pooled_fnmr(faces, AuditSettings())


def peer_rates(faces: EmbeddedFaces) -> list[float]:
    unit, person = faces.embeddings.numpy(), faces.identity.codes
    unit = unit / np.linalg.norm(unit, axis=1, keepdims=True)
    upper = np.triu(np.ones((len(unit), len(unit)), dtype=bool), 1)
    fpr, tpr, _ = roc_curve((person[:, None] == person)[upper], (unit @ unit.T)[upper])
    return [1 - tpr[fpr <= target].max() for target in TARGETS]


def megabytes(field: str) -> float:
    """`VmRSS` is the resident memory now, `VmHWM` its peak."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(work: Callable[[EmbeddedFaces], list[float]], shape: tuple[int, int, int]) -> dict:
    work(make_faces(400, *shape[1:]))
    faces = make_faces(*shape)
    before, wall, cpu = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    fnmr = work(faces)
    return {
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "peak": megabytes("VmHWM"),
        "added": megabytes("VmHWM") - before,
        "fnmr": fnmr,
    }


def report(work: Callable[[EmbeddedFaces], list[float]], shape: tuple[int, int, int]) -> dict:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = pool.submit(measure, work, shape).result()
    print(
        "{:12} {:,} × {} in {} groups: ".format(work.__name__, *shape)
        + "{wall:.2f} s, {cpu:.2f} CPU s, peak {peak:,.0f} MB, of which {added:,.0f} MB for "
        "the work".format(**found),
        flush=True,
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=["peer", "scale"])
    if parser.parse_args().mode == "peer":
        shape = (6000, 128, 1)
        ours, theirs = report(rates, shape), report(peer_rates, shape)
        np.testing.assert_allclose(ours["fnmr"], theirs["fnmr"], atol=5e-4)
        print(
            f"The rates agree. Speed: {theirs['wall'] / ours['wall']:.0f}× by the clock, ", end=""
        )
        print(f"{theirs['cpu'] / ours['cpu']:.0f}× in CPU time.")
        report(whole_audit, shape)
    else:
        # The larger size has ten times the pairs. One group is the worst case, four is RFW's.
        for groups in (1, 4):
            for count in (12_650, 40_000):
                report(whole_audit, (count, 512, groups))


if __name__ == "__main__":
    main()
