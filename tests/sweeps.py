"""Finished runs with chosen figures, written without training."""

import json
import zlib

import numpy as np

from mitigate.comparison import draws
from mitigate.training.folder import RunFolder

GROUPS = ("F", "M")
TARGET, DRAWS = 0.01, 400
RATES = {
    "accuracy": (0.84, 0.88),
    "fmr": (0.021, 0.008),
    "fnmr": (0.41, 0.39),
    "own_fnmr": (0.50, 0.38),
}
# Relative noise: of people in all runs, of people in one run, and of a seed.
PEOPLE, RUN, SEED = 0.02, 0.002, 0.0005


def figures(rates=(), salt=0, groups=GROUPS, freedom=30.0):
    people, own = np.random.default_rng(0), np.random.default_rng([1, salt])
    arrays = {}
    for key, values in (RATES | dict(rates)).items():
        shape = (DRAWS, len(groups))
        noise = PEOPLE * people.standard_normal(shape) + RUN * own.standard_normal(shape)
        estimate = np.resize(values, len(groups)) * (1 + own.normal(0, SEED, len(groups)))
        arrays[key] = np.vstack([estimate, estimate * (1 + noise)])
    point = draws.PointFigures(
        arrays["fmr"],
        arrays["fmr"],
        arrays["fnmr"],
        arrays["own_fnmr"],
        np.broadcast_to(freedom, (2, len(groups))),
    )
    return draws.Figures(tuple(groups), arrays["accuracy"], {TARGET: point})


def identity(strategies=(), seed=0, **changed):
    """A strategy is a name, or a name and its settings."""
    chosen = dict((entry, {}) if isinstance(entry, str) else entry for entry in strategies)
    return {
        "seed": seed,
        "optimizer": {"learning_rate": 0.1},
        "data": "d" * 64,
        "benchmark": {"rfw": "b" * 64},
        "holdout": {"val": 0.1, "seed": 0},
        "head": {"class": "ArcFace", "margin": 0.5},
        "strategy": {
            name: {"class": "S", "source": "s" * 12} | one for name, one in chosen.items()
        },
        "calibrator": {},
        "audit": {"fmr": [TARGET], "fmr_weight": 0.5, "seed": 0},
        "damv": None,
    } | changed


def write_run(path, described, rates=(), calibrated=(), seconds=100.0, finished=True, **shape):
    """`calibrated` holds the rates that the run's calibrators give."""
    folder = RunFolder(path)
    audits = [
        (name, calibrator)
        for name in (*described["benchmark"], "val")
        for calibrator in ("", *described["calibrator"])
    ]
    point = {"target_fmr": TARGET, "fairness_intervals": {}}
    audit = {
        "synthetic": False,
        "method": {"resampled": "people"},
        "attributes": {
            "gender": {"operating_points": [point], "accuracy": {"intervals": {}}, "notes": []}
        },
    }
    salt = zlib.crc32(json.dumps([described["strategy"], described["seed"]]).encode())
    for name, calibrator in audits:
        found = figures(calibrated if calibrator else rates, salt, **shape)
        draws.save({"gender": found}, folder.results(name, calibrator))
        (folder.results(name, calibrator) / "audit.json").write_text(json.dumps(audit))
    outcome = {"training_seconds": seconds, "audits": audits, "notes": []} if finished else None
    (path / "run.json").write_text(
        json.dumps({"format": 1, "identity": described, "outcome": outcome})
    )
    return folder


def write_method(root, *strategies, seeds=(0, 1, 2), settings=(), **results):
    for seed in seeds:
        described = identity(strategies, seed, **dict(settings))
        name = f"run-{zlib.crc32(json.dumps(described).encode())}"
        write_run(root / name, described, **results)
