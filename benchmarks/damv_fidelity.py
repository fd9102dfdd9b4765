"""How well the fast D-AM-V agrees with the exact one, and at how many forward passes.

python benchmarks/damv_fidelity.py RUN_DIR FACES_DIR CACHE.pt

The exact maps of all the faces are computed once and kept in CACHE.pt.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from datamodules.faces import Benchmark
from datamodules.folder import read_folder
from mitigate.explain.run import explain, map_faces, prepare_passes
from mitigate.explain.sampling import VIEWS, mapped_rows, resolve_groups
from mitigate.explain.score_cam import exact_maps
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import summarise
from mitigate.hardware import default_device
from mitigate.models.loading import load_encoder
from mitigate.scoring.embed import EmbedSettings

CASES = {
    "all faces, each epoch's default": ExplainSettings(),
    "100 a group, `mitigate explain`": ExplainSettings(images_per_group=100, probes=None),
    "100 a group, each epoch's default": ExplainSettings(images_per_group=100),
}


def correlation(first: dict, second: dict) -> float:
    pairs = ((first[name].damv.ravel(), second[name].damv.ravel()) for name in first)
    return float(np.mean([np.corrcoef(pair)[0, 1] for pair in pairs]))


def spread(values: tuple[float, ...]) -> str:
    return f"{np.mean(values):.3f} ({min(values):.2f} to {max(values):.2f})"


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
        exact = every(partial(exact_maps, passes.masked, batch_size=embedding.batch_size))
        equal = every(lambda seen: seen.activations.sum(dim=1))
        torch.save([exact.coarse.cpu(), equal.coarse.cpu()], options.cache)

    counts: list[int] = []
    encoder.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0])))
    for title, case in CASES.items():
        results = []
        for seed in range(options.seeds):
            settings = resolve_groups(faces, replace(case, seed=seed))
            mapped = mapped_rows(faces, settings)
            exact, equal = (
                summarise(coarse, mapped, None, {}, encoder.image_size, settings)[1]
                for coarse in torch.load(options.cache)
            )
            counts.clear()
            fast = explain(encoder, faces, embedding, settings)
            agreement = correlation(fast.comparisons, exact), correlation(equal, exact)
            sizes = [fast.comparisons[name].mean / exact[name].mean for name in exact]
            results.append((*agreement, fast.fidelity.correlation, np.mean(sizes)))
        maps = VIEWS * sum(map(len, mapped.values()))
        labels = ("r", "r with equal weights", f"self-check on {fast.fidelity.faces}", "fast/exact")
        print(f"{title}: {maps // VIEWS} faces, {fast.settings.probes} probes")
        for label, values in zip(labels, zip(*results, strict=True), strict=True):
            print(f"  {label}: {spread(values)}")
        added = sum(counts) / maps - 1
        print(f"  passes added to each map: {added:.2f}, exact {passes.layer.channels}", flush=True)


if __name__ == "__main__":
    main()
