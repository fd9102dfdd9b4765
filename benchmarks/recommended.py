"""Does the recommended calibrator hold over splits, on people new to its design, and on few?

    python benchmarks/recommended.py lfw-embeddings.npz [--splits 5] [--methods recommended,fsn]

It was designed on the people whose name's SHA-256 begins with an even byte. The others are the
held-back half. The file needs `gender`, with the values Female and Male.
"""

import argparse
import hashlib
from functools import partial
from importlib.resources import files

import numpy as np
from omegaconf import OmegaConf

from datamodules.labels import Labels
from mitigate.calibration.data import capped
from mitigate.calibration.fitted import fit
from mitigate.calibration.out_of_fold import plan_folds
from mitigate.commands.config import CONFIG_MODULE, build
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.thresholds import fit_points
from mitigate.inputs.embeddings import read_embeddings
from mitigate.scoring.audit import group_embeddings, make_scores

FOLDS, FEW_PEOPLE = 5, (30, 60, 200)
SETTINGS = AuditSettings(fmr=(1e-3, 1e-2, 1e-4), policy="yoked")


def configured(name):
    entry = OmegaConf.load(str(files(CONFIG_MODULE) / "calibrator" / f"{name}.yaml"))[name]
    return build(OmegaConf.to_container(entry))


def figures(pairs):
    """The female/male FMR ratio at each target, then both own FNMRs at the first, in percent."""
    order = [pairs.names.index(name) for name in ("Female", "Male")]
    points = fit_points(pairs, SETTINGS)
    return [*(np.divide(*point.fmr[order]) for point in points), *100 * points[0].own_fnmr[order]]


def show(label, rows):
    cells = [f"{x.mean():.2f} ({x.min():.2f}-{x.max():.2f})" for x in np.array(rows).T]
    print(f"{label:18}", *(f"{cell:20}" for cell in cells), flush=True)


def out_of_fold(faces, method, seed):
    plan = plan_folds(faces, AuditSettings(seed=seed), FOLDS)
    return figures(plan.grouped(method and partial(fit, method, seed=seed))["gender"])


def all_pairs(faces, fitted, groups):
    return group_embeddings(faces, groups, make_scores(faces, fitted and fitted.scorer), SETTINGS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--methods", default="recommended,balanced_s_norm,faircal,fsn")
    arguments = parser.parse_args()
    methods = {"raw": None} | {name: configured(name) for name in arguments.methods.split(",")}
    everyone, seeds = capped(read_embeddings(arguments.file), 10), range(arguments.splits)
    odd = np.array([hashlib.sha256(x.encode()).digest()[0] % 2 for x in everyone.identity.names])
    design, held = (
        everyone.select(np.flatnonzero(odd[everyone.identity.codes] == half)) for half in (0, 1)
    )
    gender = held.attributes["gender"]

    print("Mean (range) of the FMR ratio at 1e-3, 1e-2 and 1e-4, and of own FNMR %, women and men")
    for title, faces in (("All people", everyone), ("The held-back half", held)):
        print(f"{title}, out of fold")
        for name, method in methods.items():
            show(name, [out_of_fold(faces, method, seed) for seed in seeds])

    print("Fitted on the design half, scored on all pairs of the held-back half")
    fits = {name: method and fit(method, design) for name, method in methods.items()}
    for name, fitted in fits.items():
        show(name, [figures(all_pairs(held, fitted, gender))])
    if "recommended" not in methods:
        return
    print("The same, fitted on fewer people, each with two or more images")
    repeated = np.flatnonzero(design.identity.counts() > 1)
    for count in FEW_PEOPLE:
        rows = []
        for seed in range(2 * len(seeds)):
            chosen = np.random.default_rng(seed).choice(repeated, count, replace=False)
            few = design.select(np.flatnonzero(np.isin(design.identity.codes, chosen)))
            rows.append(figures(all_pairs(held, fit(methods["recommended"], few), gender)))
        show(f"{count} people", rows)

    print("FMR per 1,000 among held-back men, by fifth of the embeddings' length, shortest first")
    men = held.select(np.flatnonzero(gender.codes == gender.names.index("Male")))
    ranks = men.embeddings.norm(dim=1).argsort().argsort().numpy()
    fifths = Labels.from_values(5 * ranks // len(ranks))
    for name in ("raw", "recommended"):
        threshold = fit_points(all_pairs(held, fits[name], gender), SETTINGS)[0].threshold
        given = AuditSettings(threshold=threshold, fmr=(1e-3,))
        point = fit_points(all_pairs(men, fits[name], fifths), given)[0]
        print(f"{name:18}", np.round(1000 * point.fmr, 2))


if __name__ == "__main__":
    main()
