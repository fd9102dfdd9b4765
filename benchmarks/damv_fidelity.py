"""How well the fast D-AM-V agrees with the exact one, and at how many forward passes.

python -m benchmarks.damv_fidelity MODEL FACES_DIR CACHE.pt

CACHE.pt keeps every true weight that was computed, so none is computed twice.
No face that the estimator was fitted on is scored.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.damv_models import load
from benchmarks.timing import DEVICE
from datamodules.faces import Benchmark
from datamodules.labels import Indices
from mitigate.explain.fast import FastScoreCam
from mitigate.explain.fidelity import Checked, measure_fidelity
from mitigate.explain.run import map_faces, prepare_passes
from mitigate.explain.sampling import VIEWS, make_plan, mapped_rows, resolve_groups
from mitigate.explain.score_cam import Seen, every_mask, masked_scores, weighted_sum
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import damv_correlation, summarise
from mitigate.scoring.embed import EmbedSettings, evaluating

CASES = {
    "100 a group, `mitigate explain`": ExplainSettings(images_per_group=100, probes=None),
    "100 a group, each epoch's default": ExplainSettings(images_per_group=100),
    "all faces, each epoch's default": ExplainSettings(),
    "all faces, probes=0": ExplainSettings(probes=0),
}
LARGER_CHECK = 25
REFERENCE_SEED = 1000

SOURCES = argparse.ArgumentParser(add_help=False)
for source in ("model", "faces", "cache"):
    SOURCES.add_argument(source, type=Path)

Groups = dict[str, Indices]


def joined(groups: Groups) -> Indices:
    return np.sort(np.concatenate(list(groups.values())))


class Bench:
    """Holds the embedding pass of the faces in `pool`, and the true weights that are known."""

    def __init__(self, model: Path, root: Path, cache: Path, per_group: int | None = None) -> None:
        encoder, faces = load(model, root)
        passes = prepare_passes(
            encoder, EmbedSettings(encoder.image_size, DEVICE), ExplainSettings()
        )
        self.passes, self.faces, self.cache = passes, faces, cache
        unknown = torch.full((len(faces), VIEWS, passes.layer.channels), torch.nan)
        self.known = (torch.load(cache) if cache.exists() else unknown).to(DEVICE)
        self.pool = mapped_rows(
            faces, resolve_groups(faces, ExplainSettings(images_per_group=per_group))
        )
        self.rows, batches = torch.from_numpy(joined(self.pool)), []

        def keep(seen: Seen) -> Tensor:
            batches.append([values.unflatten(0, (-1, VIEWS)) for values in seen])
            return seen.activations.sum(dim=1)

        pooled, every = faces.select(self.rows.numpy()), {"": np.arange(len(self.rows))}
        self.equal = torch.zeros(len(faces), VIEWS, *passes.layer.grid, device=DEVICE)
        self.equal[self.rows] = map_faces(passes, Benchmark(pooled), every, keep).coarse
        self.seen = list(map(torch.cat, zip(*batches, strict=True)))

    def maps(self, groups: Groups, fast: FastScoreCam | None = None) -> Tensor:
        """Coarse maps of the faces in `groups`: the estimate of `fast`, or else exact."""
        coarse = torch.zeros_like(self.equal)
        with evaluating(self.passes.encoder, self.passes.settings):
            for rows in torch.from_numpy(joined(groups)).split(self.passes.settings.batch_size):
                held = torch.searchsorted(self.rows, rows)
                seen = Seen(*(values[held].flatten(0, 1) for values in self.seen))
                score = partial(self._score, rows, seen)
                weights = fast.weights(seen, score) if fast else score(every_mask(seen))
                coarse[rows] = weighted_sum(weights, seen.activations).unflatten(0, (-1, VIEWS))
        return coarse

    def _score(self, rows: Tensor, seen: Seen, chosen: Tensor) -> Tensor:
        own, passes = self.known[rows].flatten(), self.passes
        if len(new := chosen[own[chosen].isnan()]):
            own[new] = masked_scores(passes.masked, seen, new, passes.batch_size)
            self.known[rows] = own.view(len(rows), VIEWS, -1)
            torch.save(self.known.cpu(), self.cache)
        return own[chosen]

    def correlation(
        self, first: Tensor, second: Tensor, groups: Groups, settings: ExplainSettings
    ) -> float:
        sides = ({name: maps[rows] for name, rows in groups.items()} for maps in (first, second))
        return damv_correlation(*sides, self.passes.settings.image_size, settings)


def measure(bench: Bench, settings: ExplainSettings, exact: Tensor) -> dict[str, float]:
    faces, channels = bench.faces, bench.passes.layer.channels
    every, most = mapped_rows(faces, replace(settings, images_per_group=None)), settings.most_images

    def among(rows: Indices, invert: bool = False) -> Groups:
        return {name: own[np.isin(own, rows, invert=invert)][:most] for name, own in every.items()}

    sample = among(joined(among(bench.rows.numpy())), invert=True) if most else every
    plan = make_plan(sample, settings, channels)
    scored = among(bench.rows.numpy()) if most else among(plan.fitted, invert=True)
    estimate = bench.maps(scored, FastScoreCam.fit(bench.passes, faces, plan, settings.seed))
    (groups, found), (_, true) = (
        summarise(coarse, scored, faces.identity, {}, bench.passes.settings.image_size, settings)
        for coarse in (estimate, exact)
    )
    checked = len(joined(plan.checked))
    spent = len(plan.fitted) * (1 + plan.fit_masks) + checked * (1 + channels)
    results = {
        "faces scored": len(joined(scored)),
        "probes": plan.probes,
        "passes added to each map": plan.probes + spent / VIEWS / len(joined(sample)),
        "r": bench.correlation(estimate, exact, scored, settings),
        "r with equal weights": bench.correlation(bench.equal, exact, scored, settings),
        "mean, fast / exact": np.mean([found[name].mean / true[name].mean for name in true]),
        "floor, fast / exact": np.mean([found[name].floor / true[name].floor for name in true]),
        "exact mean / floor": np.mean([each.mean / each.floor for each in true.values()]),
    }
    ways = estimate, bench.equal, exact
    for count in (checked // len(scored), LARGER_CHECK):
        maps = {
            name: Checked(*(coarse[rows[:count], :1] for coarse in ways))
            for name, rows in scored.items()
        }
        fidelity = measure_fidelity(maps, groups, settings)
        title = f"self-check on {fidelity.faces}"
        results |= {title: fidelity.correlation, f"{title}, low": fidelity.low}
        results[f"{title}, high"] = fidelity.high
        results[f"{title}, holds r"] = fidelity.low <= results["r"] <= fidelity.high
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[SOURCES])
    parser.add_argument("--per-group", type=int, help="score only these faces of each group")
    parser.add_argument("--reference-probes", type=int, help="take this estimate as exact")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    bench = Bench(options.model, options.faces, options.cache, options.per_group)
    passes, faces, reference = bench.passes, bench.faces, None
    if options.reference_probes:
        plan = make_plan(bench.pool, ExplainSettings(seed=REFERENCE_SEED), passes.layer.channels)
        plan = replace(plan, probes=options.reference_probes)
        reference = FastScoreCam.fit(passes, faces, plan, REFERENCE_SEED)
    exact = bench.maps(bench.pool, reference)

    for title, case in CASES.items():
        if options.per_group and not case.images_per_group:
            continue
        seeded = (resolve_groups(faces, replace(case, seed=seed)) for seed in range(options.seeds))
        results = [measure(bench, each, exact) for each in seeded]
        print(title)
        for label in results[0]:
            values = [result[label] for result in results]
            print(f"  {label}: {np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")


if __name__ == "__main__":
    main()
