"""What the report plots: DET curves, histograms, and metrics against the threshold."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from mitigate.fairness.outcome import blended_metrics
from mitigate.fairness.replicates import Bootstrap
from mitigate.fairness.schema import Curves, DetCurve, Histograms, Sweep
from mitigate.fairness.survey import Distribution
from mitigate.fairness.values import Floats, finite_list

HISTOGRAM_BINS, SWEEP_STEPS, DET_STEPS = 80, 80, 100
# Plots leave out this share of each group's scores at either end, so outliers do not squash them.
OUTLIERS = 1e-4


def trace_curves(bootstrap: Bootstrap, names: Sequence[str], fmr_weight: float) -> Curves | None:
    genuine, impostor = bootstrap.genuine.distributions, bootstrap.impostor.distributions
    ends = np.array([OUTLIERS, 1 - OUTLIERS])
    reach = np.concatenate([one.quantiles(ends) for one in (*genuine, *impostor)])
    if not len(reach):
        return None
    low, high = reach.min(), reach.max()
    if high - low < 1e-9 * max(abs(low), 1):
        low, high = bootstrap.even_edges[0] - 1e-3, bootstrap.even_edges[-1] + 1e-3
    edges = np.linspace(low, high, HISTOGRAM_BINS + 1)
    histograms: Histograms = {
        "edges": edges.tolist(),
        "genuine": {name: _shares(one, edges) for name, one in zip(names, genuine, strict=True)},
        "impostor": {name: _shares(one, edges) for name, one in zip(names, impostor, strict=True)},
    }
    det = {
        name: _det(mated, others)
        for name, mated, others in zip(names, genuine, impostor, strict=True)
        if mated.size and others.size
    }
    # The sweep covers the thresholds in use: from an FMR of 30% to the highest impostor.
    used = np.concatenate([one.quantiles(np.array([0.7, 1])) for one in impostor])
    if len(used) and used.min() < used.max():
        low, high = used.min(), used.max()
    sweep = _sweep(bootstrap, names, np.linspace(low, high, SWEEP_STEPS), fmr_weight)
    return {"det": det, "histograms": histograms, "sweep": sweep}


def _shares(scores: Distribution, edges: Floats) -> list[float]:
    """The outer bins take the outliers."""
    if not scores.size:
        return [0.0] * HISTOGRAM_BINS
    return np.abs(np.diff(scores.accepted(edges[1:-1]), prepend=1, append=0)).tolist()


def _det(genuine: Distribution, impostor: Distribution) -> DetCurve:
    def spread(scores: Distribution) -> Floats:
        reach = np.log(2 * scores.size)
        return scores.quantiles(expit(np.linspace(-reach, reach, DET_STEPS)))

    thresholds = np.union1d(spread(genuine), np.nextafter(spread(impostor), np.inf))
    return {
        "threshold": thresholds.tolist(),
        "fmr": impostor.accepted(thresholds).tolist(),
        "fnmr": (1 - genuine.accepted(thresholds)).tolist(),
    }


def _sweep(bootstrap: Bootstrap, names: Sequence[str], thresholds: Floats, weight: float) -> Sweep:
    fmr, tmr = (
        np.stack([one.accepted(thresholds) for one in side.distributions], axis=1)
        for side in (bootstrap.impostor, bootstrap.genuine)
    )
    fnmr = 1 - tmr
    metrics = blended_metrics(fmr, fnmr, weight)
    return {
        "threshold": thresholds.tolist(),
        "pooled_fmr": finite_list(bootstrap.impostor.pooled(fmr)),
        "pooled_fnmr": finite_list(bootstrap.genuine.pooled(fnmr)),
        "fmr": dict(zip(names, map(finite_list, fmr.T), strict=True)),
        "fnmr": dict(zip(names, map(finite_list, fnmr.T), strict=True)),
        "fairness": {key: finite_list(values) for key, values in metrics.items()},
    }
