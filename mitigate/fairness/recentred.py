"""Conti and Clémençon's recentred bootstrap (2024): images are resampled within fixed people.

It says how far the by-person figures would move with other photos of the same people. A photo
drawn twice matches itself, so the draws centre on a V-statistic, and are moved from there onto
the estimate.
"""

import numpy as np
from scipy.sparse import csr_array

from datamodules.labels import Indices
from mitigate.fairness.outcome import FAIR, outcome_metrics
from mitigate.fairness.replicates import Bootstrap
from mitigate.fairness.resampling import first_at_or_below, interpolate
from mitigate.fairness.schema import Recentred
from mitigate.fairness.survey import Sample
from mitigate.fairness.thresholds import Point
from mitigate.fairness.values import Floats, disparity_interval, divide, explain, finite, interval

DRAWS = 200
CHUNK = 2048
# Impostors count from where the pooled FMR is this many times what it is at the lowest threshold.
IMPOSTOR_MARGIN = 4


class ImageBootstrap:
    """Error rates at each edge: (groups, edges, draws). Draw 0 is what the others centre on."""

    def __init__(self, bootstrap: Bootstrap, person: Indices, lowest: float, seed: int) -> None:
        self.bootstrap = bootstrap
        counts = image_counts(person, np.random.default_rng([seed, 3]))
        sizes = bootstrap.impostor.sizes
        pooled = bootstrap.impostor.pooled(
            np.stack([one.accepted(bootstrap.edges) for one in bootstrap.impostor.distributions], 1)
        )
        at_lowest = pooled[bootstrap.anchor(lowest)] + 30 / max(int(sizes.sum()), 1)
        floor = bootstrap.edges[max(int((pooled > IMPOSTOR_MARGIN * at_lowest).sum()) - 1, 0)]
        impostor = [
            _accepted(one.sample, bootstrap.edges, floor, counts)
            for one in bootstrap.impostor.surveys
        ]
        self.fmr, self.fmr_by_person = np.stack(impostor, axis=1)
        self.fnmr_by_person = np.stack(
            [_rejected(one.sample, bootstrap.edges, counts) for one in bootstrap.genuine.surveys]
        )
        people = (one.sample.people.reshape(-1) for one in bootstrap.genuine.surveys)
        self.people = np.array([np.count_nonzero(np.bincount(group)) for group in people])

    def figures(self, point: Point, fmr: Floats, fnmr: Floats) -> dict[str, Recentred]:
        """`fmr` and `fnmr` are the groups' estimates, by person."""
        position = self._refit(point)
        drawn = [
            np.where(
                np.isnan(estimate), np.nan, np.transpose([interpolate(c, position) for c in by])
            )
            for by, estimate in ((self.fmr_by_person, fmr), (self.fnmr_by_person, fnmr))
        ]
        estimates, draws = self._metrics(fmr, fnmr), self._metrics(*drawn)
        return {
            key: _recentre(float(estimates[key]), draws[key], FAIR.get(key)) for key in estimates
        }

    def _metrics(self, fmr: Floats, fnmr: Floats) -> dict[str, Floats]:
        metrics = outcome_metrics(fmr, fnmr)
        pooled = divide(np.nan_to_num(fnmr) @ self.people, self.people.sum())
        keys = ("max_geomean_fmr", "max_geomean_fnmr", "garbe")
        return {"fnmr": pooled} | {key: metrics[key] for key in keys}

    def _refit(self, point: Point) -> Floats:
        anchor, sizes = self.bootstrap.anchor(point.threshold), self.bootstrap.impostor.sizes
        position = np.full(DRAWS + 1, float(anchor))
        # The pairs between groups are not resampled here: the same-group pairs stand in for them.
        if setters := [index for index in point.setters if index < len(sizes)]:
            curves = self.fmr[setters]
            if point.policy == "worst":
                curve = curves.max(axis=0)
            else:
                curve = np.average(curves, axis=0, weights=sizes[setters])
            position[1:] = first_at_or_below(curve[:, 1:], curve[anchor, 0])
        return position


def image_counts(person: Indices, rng: np.random.Generator) -> Floats:
    """How often each face is drawn, (faces, 1 + DRAWS). The first column is all ones."""
    order = np.argsort(person, kind="stable")
    _, starts, sizes = np.unique(person[order], return_index=True, return_counts=True)
    start, size = np.repeat(starts, sizes), np.repeat(sizes, sizes)
    counts = np.ones((len(person), DRAWS + 1), dtype=np.float32)
    for draw in range(1, DRAWS + 1):
        picked = start + (rng.random(len(person)) * size).astype(np.intp)
        counts[:, draw] = np.bincount(order[picked], minlength=len(person))
    return counts


def _binned(
    sample: Sample, rows: Indices, weights: Floats, edges: Floats, counts: Floats
) -> Floats:
    """Sums of each row of `weights` over `rows`, by bin and draw: (weightings, bins, draws)."""
    bins = len(edges) + 1
    sums = np.zeros((len(weights) * bins, counts.shape[1]))
    for part in np.array_split(rows, len(rows) // CHUNK + 1):
        cells = np.searchsorted(edges, sample.score[part], side="right")
        cells = cells[:, None] + bins * np.arange(len(weights))
        starts = np.arange(0, cells.size + 1, len(weights))
        values = weights[:, part].T.astype(np.float32).reshape(-1)
        table = csr_array((values, cells.reshape(-1), starts), shape=(len(part), len(sums)))
        sums += table.T @ (counts[sample.faces[0, part]] * counts[sample.faces[1, part]])
    return sums.reshape(len(weights), bins, -1)


def _accepted(sample: Sample, edges: Floats, floor: float, counts: Floats) -> Floats:
    weights = np.array([sample.weight, sample.weight / sample.siblings])
    sums = _binned(sample, np.flatnonzero(sample.score >= floor), weights, edges, counts)
    return divide(np.cumsum(sums[:, :0:-1], axis=1)[:, ::-1], weights.sum(axis=1)[:, None, None])


def _rejected(sample: Sample, edges: Floats, counts: Floats) -> Floats:
    weight = sample.weight / sample.siblings
    rows = np.arange(len(weight))
    sums = _binned(sample, rows, weight[None], edges, counts)[0]
    # Two of a person's n photos are drawn together (n − 1)/n times on average.
    photos = (1 + np.sqrt(1 + 8 * sample.siblings)) / 2
    cells = np.searchsorted(edges, sample.score, side="right")
    sums[:, 0] = np.bincount(cells, weight * (photos - 1) / photos, len(sums))
    return divide(np.cumsum(sums[:-1], axis=0), weight.sum())


def _recentre(estimate: float, draws: Floats, fair: float | None) -> Recentred:
    result: Recentred = {
        "value": finite(estimate),
        "interval": None,
        "normalised_uncertainty": None,
        "undefined": {},
    }
    if result["value"] and np.isfinite(draws).all() and np.ptp(draws) > 0:
        moved = draws[1:] - draws[0]
        centred = np.maximum(estimate + moved, 0)
        if fair is None:
            result["interval"] = interval(np.minimum(centred, 1), estimate)
        else:
            result["interval"] = disparity_interval(centred, estimate, fair, falls=False)
        result["normalised_uncertainty"] = float(moved.std() / estimate)
    few = "too few errors: some draws of images leave a group with none"
    reasons = {"value": "it needs two groups with errors", "interval": few}
    result["undefined"] = explain(result, reasons | {"normalised_uncertainty": few})
    return result
