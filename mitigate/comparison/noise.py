"""Means and paired changes, with the noise of both people and seeds. See docs/compare.md.

Arrays are (seeds, 1 + draws), the estimates first. Draw d weights the people alike in every run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri, stdtrit

from mitigate.comparison.measures import FAIR, Measure
from mitigate.fairness.schema import Interval
from mitigate.fairness.values import TAIL, Floats, disparity_interval, finite, finite_list, interval

# The share of the risk that goes to a change's own seeds. It keeps one erratic method from hiding
# every other's effect.
OWN_RISK = 0.2

Verdict = Literal[
    "better",
    "worse",
    "not distinguishable from noise",
    "seed noise unknown",
    "too few people",
    "too few errors",
]


@dataclass(frozen=True)
class Mean:
    value: float
    interval: Interval | None


@dataclass(frozen=True)
class Change:
    """A difference from the baseline, or for a ratio a factor. Intervals hold for all methods.

    beyond_people: the change exceeds the 95% noise of people alone, which is not yet a verdict.
    """

    value: float
    interval: Interval | None
    verdict: Verdict
    beyond_people: bool = False


@dataclass(frozen=True)
class _Noise:
    """Variances of a mean over seeds.

    Each seed errs on other people. That part is in both `people` and `seeds`, and is `shared`.
    """

    people: float
    seeds: float = 0
    shared: float = 0
    freedom: int = 0

    def seed_margin(self, tail: float) -> float:
        return -stdtrit(self.freedom, tail) * math.sqrt(self.seeds) if self.freedom else 0

    def added(self, seed_margin: float, tail: float) -> float:
        """What the seeds add, in quadrature, to the margin for people."""
        return math.sqrt(max(seed_margin**2 - ndtri(tail) ** 2 * self.shared, 0))


def mean_over_seeds(measure: Measure, values: Floats, fair_end: float | None = None) -> Mean | None:
    """None if a seed lacks the figure. A disparity's interval reaches at least `fair_end`."""
    if not np.isfinite(values[:, 0]).all():
        return None
    mean = values.mean(axis=0)
    value = float(mean[0])
    if measure.key in FAIR:
        fair, falls = FAIR[measure.key], measure.higher_is_better
        bounds = disparity_interval(mean[1:], value, fair, falls)
        if bounds and fair_end is not None:
            bounds[falls] = (max if falls else min)(bounds[falls] or 0, fair_end)
    else:
        bounds = interval(mean[1:], value)
    if bounds is None:
        return Mean(value, None)
    noise = _noise([values[:, np.isfinite(mean)]])
    added = noise.added(noise.seed_margin(TAIL), TAIL)
    below, above = (math.inf if end is None else math.hypot(end - value, added) for end in bounds)
    floor, ceiling = measure.limits
    low, high = max(value - below, floor), min(value + above, ceiling)
    return Mean(value, [min(low, value), finite(max(high, value))])


def change_from_baseline(
    measure: Measure,
    method: Floats,
    baseline: Floats,
    *,
    paired: bool,
    tested: int,
    peers: Sequence[Floats] = (),
) -> Change | None:
    """`paired` rows have the same seeds. `tested` methods share the risk.

    `peers` are other methods on those seeds: they help to say how far seeds move the figure.
    """
    if not all(np.isfinite(one[:, 0]).all() for one in (method, baseline)):
        return None
    if not all(np.isfinite(one).all() for one in (method, baseline)):
        means = method[:, 0].mean(), baseline[:, 0].mean()
        value = np.divide(*means) if measure.is_ratio else np.subtract(*means)
        return Change(float(value), None, "too few errors")
    peers = [one[:, :1] for one in peers if np.isfinite(one[:, 0]).all()]
    if measure.is_ratio:
        method, baseline, *peers = map(_log_of_mean, (method, baseline, *peers))
    noise = _noise([method - baseline] if paired else [method, -baseline])
    value = method[:, 0].mean() - baseline[:, 0].mean()

    tail = TAIL / tested if noise.freedom else TAIL
    seed_margin = noise.seed_margin(tail)
    if peers and noise.freedom:
        changes = np.array([one[:, 0] - baseline[:, 0] for one in (method, *peers)])
        pooled = _pooled_margin(changes, tail * (1 - OWN_RISK))
        seed_margin = min(pooled, noise.seed_margin(tail * OWN_RISK))
    people = math.sqrt(noise.people)
    margin = math.hypot(ndtri(tail) * people, noise.added(seed_margin, tail))

    verdict: Verdict = "not distinguishable from noise" if noise.freedom else "seed noise unknown"
    if noise.freedom and abs(value) > margin > 0:
        verdict = "better" if (value > 0) == measure.higher_is_better else "worse"
    figures = _in_its_unit(measure, value + np.array([0, -margin, margin]))
    # Runs that agree in every draw, as with no error at all, leave nothing to measure noise by.
    bounds = finite_list(figures[1:]) if margin else None
    beyond_people = bool(abs(value) > -ndtri(TAIL) * people)
    return Change(float(figures[0]), bounds, verdict, beyond_people)


def _noise(parts: Sequence[Floats]) -> _Noise:
    """Of the sum of the parts' means. The parts' seeds are unrelated."""
    draws = np.sum([part[:, 1:].mean(axis=0) for part in parts], axis=0)
    if not draws.size:
        return _Noise(0)
    if not (freedom := min(map(len, parts)) - 1):
        return _Noise(draws.var())
    seeds = sum(part[:, 0].var(ddof=1) / len(part) for part in parts)
    shared = sum(_interaction(part[:, 1:]) / len(part) for part in parts)
    return _Noise(draws.var(), float(seeds), shared, freedom)


def _pooled_margin(changes: Floats, tail: float) -> float:
    """Of the first of (methods, seeds) changes. If it varies more than the pool, that counts."""
    methods, seeds = changes.shape
    variances = changes.var(axis=1, ddof=1) / seeds
    # Satterthwaite's, for changes that share a baseline and so correlate by a half. An ANOVA's
    # would be larger, and would flag too much when the baseline is the erratic one.
    freedom = (seeds - 1) * 4 * methods / (methods + 3)
    return -stdtrit(freedom, tail) * math.sqrt(max(variances.mean(), variances[0]))


def _interaction(table: Floats) -> float:
    """The mean square that is left once the means of rows and of columns are taken out."""
    centred = table - table.mean(axis=1, keepdims=True)
    return float(centred.var(axis=0, ddof=1).sum() / max(table.shape[1] - 1, 1))


def _log_of_mean(values: Floats) -> Floats:
    """Each seed's share in the logarithm of the mean: their mean is that logarithm."""
    mean = values.mean(axis=0)
    return np.log(mean) + values / mean - 1


def _in_its_unit(measure: Measure, change: Floats) -> Floats:
    """A ratio's change is computed as a logarithm, and given as a factor."""
    # With two seeds and many methods, Student's t can reach past the largest float.
    with np.errstate(over="ignore"):
        return np.exp(change) if measure.is_ratio else change
