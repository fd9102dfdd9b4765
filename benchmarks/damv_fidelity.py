"""How well the fast D-AM-V agrees with the exact one, and at how many forward passes.

python benchmarks/damv_fidelity.py RUN_DIR FACES_DIR CACHE.pt

The exact maps of all the faces are computed once and kept in CACHE.pt.
No face that the estimator was fitted on is scored.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.faces import Benchmark, Faces
from datamodules.folder import read_folder
from mitigate.explain.fast import FastScoreCam
from mitigate.explain.fidelity import Checked, measure_fidelity
from mitigate.explain.passes import Passes
from mitigate.explain.run import map_faces, prepare_passes
from mitigate.explain.sampling import VIEWS, make_plan, mapped_rows, resolve_groups
from mitigate.explain.score_cam import exact_maps
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import damv_correlation, summarise
from mitigate.hardware import default_device
from mitigate.models.loading import load_encoder
from mitigate.scoring.embed import EmbedSettings

CASES = {
    "all faces, each epoch's default": ExplainSettings(),
    "100 a group, `mitigate explain`": ExplainSettings(images_per_group=100, probes=None),
    "100 a group, each epoch's default": ExplainSettings(images_per_group=100),
    "100 a group, probes=12": ExplainSettings(images_per_group=100, probes=12),
}
LARGER_CHECK = 25


def measure(
    passes: Passes, faces: Faces, settings: ExplainSettings, exact: Tensor, equal: Tensor
) -> dict[str, float]:
    channels, size = passes.layer.channels, passes.settings.image_size
    sample = mapped_rows(faces, settings)
    plan = make_plan(sample, settings, channels)
    fast = FastScoreCam.fit(passes, faces, plan, settings.seed)
    scored = {
        name: rows[~np.isin(rows, plan.fitted)][: settings.most_images]
        for name, rows in mapped_rows(faces, replace(settings, images_per_group=None)).items()
    }
    estimate = map_faces(passes, Benchmark(faces), scored, fast.maps).coarse.cpu()

    def correlation(coarse: Tensor) -> float:
        sides = ({name: maps[rows] for name, rows in scored.items()} for maps in (coarse, exact))
        return damv_correlation(*sides, size, settings)

    (groups, found), (_, true) = (
        summarise(coarse, scored, faces.identity, {}, size, settings)
        for coarse in (estimate, exact)
    )
    checked = sum(map(len, plan.checked.values()))
    spent = len(plan.fitted) * (1 + plan.fit_masks) + checked * (1 + channels)
    results = {
        "faces scored": sum(map(len, scored.values())),
        "probes": plan.probes,
        "passes added to each map": plan.probes + spent / VIEWS / sum(map(len, sample.values())),
        "r": correlation(estimate),
        "r with equal weights": correlation(equal),
        "mean, fast / exact": np.mean([found[name].mean / true[name].mean for name in true]),
        "floor, fast / exact": np.mean([found[name].floor / true[name].floor for name in true]),
    }
    for count in (checked // len(scored), LARGER_CHECK):
        maps = {
            name: Checked(*(coarse[rows[:count], :1] for coarse in (estimate, equal, exact)))
            for name, rows in scored.items()
        }
        fidelity = measure_fidelity(maps, groups, settings)
        title = f"self-check on {fidelity.faces}"
        results |= {title: fidelity.correlation, f"{title}, low": fidelity.low}
        results[f"{title}, high"] = fidelity.high
        results[f"{title}, holds r"] = fidelity.low <= results["r"] <= fidelity.high
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "faces", "cache"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    encoder, faces = load_encoder(options.model).to(default_device()), read_folder(options.faces)
    embedding = EmbedSettings(encoder.image_size, default_device())
    passes = prepare_passes(encoder, embedding, ExplainSettings())
    if not options.cache.exists():
        every = partial(map_faces, passes, Benchmark(faces), {"all": np.arange(len(faces))})
        exact = every(partial(exact_maps, passes.masked, batch_size=passes.batch_size))
        equal = every(lambda seen: seen.activations.sum(dim=1))
        torch.save([exact.coarse.cpu(), equal.coarse.cpu()], options.cache)

    for title, case in CASES.items():
        seeded = (resolve_groups(faces, replace(case, seed=seed)) for seed in range(options.seeds))
        results = [measure(passes, faces, each, *torch.load(options.cache)) for each in seeded]
        print(title)
        for label in results[0]:
            values = [result[label] for result in results]
            print(f"  {label}: {np.mean(values):.3f} ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
