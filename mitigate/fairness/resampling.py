"""Draws of one group's rate, at any threshold, by weighting its people at random."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit, ndtri, stdtrit

from datamodules.labels import Indices
from mitigate.fairness.spread import Spread, measure_spread
from mitigate.fairness.survey import Sample
from mitigate.fairness.values import TAIL, Floats

# Person p takes row p % WEIGHT_ROWS. Bundles of people are as independent as people are, and the
# cost of a draw stops growing with the data.
WEIGHT_ROWS = 4096
# A smaller group says too little about how people differ: each couple then counts as one trial.
MIN_PEOPLE = 10
MAX_LOGIT_STD = 2.0
# A sparse product is the faster one where fewer than one cell in this many is filled.
SPARSE = 10


def person_weights(draws: int, seed: int) -> Floats:
    """The Bayesian bootstrap's weights, (WEIGHT_ROWS, draws). They depend on nothing else."""
    rng = np.random.default_rng([seed, 0])
    return rng.standard_exponential((WEIGHT_ROWS, draws), dtype=np.float32) + np.float32(1e-12)


def interpolate(curves: Floats, position: Floats) -> Floats:
    """Column d of `curves` (edges, draws) at the fractional edge `position[d]`."""
    low = np.minimum(position.astype(np.intp), len(curves) - 2)
    columns = np.arange(len(position))
    before, after = curves[low, columns], curves[low + 1, columns]
    return before + (position - low) * (after - before)


def first_at_or_below(curves: Floats, level: float) -> Floats:
    """The fractional edge at which each falling column of `curves` first reaches `level`."""
    reached = curves <= level + 1e-6 * abs(level)
    high = np.maximum(np.where(reached.any(axis=0), reached.argmax(axis=0), len(curves) - 1), 1)
    columns = np.arange(curves.shape[1])
    before, after = curves[high - 1, columns], curves[high, columns]
    return high - np.clip((level - after) / np.maximum(before - after, 1e-30), 0, 1)


@dataclass(frozen=True)
class _Tuning:
    spread: Spread
    scale: float


class RateDraws:
    """The share of one group's pairs of one kind that each draw accepts at each of `edges`.

    Draws are scaled, in logits, to the spread measured at an `anchor`: the edge of the estimate.
    `base` is the share that the data itself accepts, if known better than the sample knows it.
    """

    def __init__(
        self,
        sample: Sample,
        edges: Floats,
        weights: Floats,
        salt: Sequence[int],
        base: Floats | None = None,
        by_person: bool = False,
    ) -> None:
        self.sample, self.edges, self.salt, self.by_person = sample, edges, salt, by_person
        self.people = int(sample.couples[1].max()) + 1
        self.tunings: dict[int, _Tuning] = {}
        rng = np.random.default_rng(salt)
        self.strays = [_mid_p_strays(weights.shape[1], rng) for _ in range(2)]

        weight = sample.weight / sample.siblings if by_person else sample.weight
        bins = np.searchsorted(edges, sample.score, side="right")
        observed = _logits(np.bincount(bins, weight, len(edges) + 1))
        self.base = (observed if base is None else logit(base)).astype(np.float32)
        drawn = _weighted_bins(bins, len(edges) + 1, sample.people, weight, weights)
        varies = np.isfinite(observed)
        deviation = np.zeros((len(edges), weights.shape[1]), dtype=np.float32)
        deviation[varies] = _logits(drawn)[varies] - observed[varies, None].astype(np.float32)
        self.drift = deviation.mean(axis=1)
        self.deviation = deviation - self.drift[:, None]

    def freedom(self, anchor: int) -> float:
        """Zero for a group too small to be compared."""
        return self._tuning(anchor).spread.freedom if self.people >= MIN_PEOPLE else 0

    def curves(self, anchor: int) -> Floats:
        """(edges, draws)."""
        scale = np.float32(self._tuning(anchor).scale)
        odds = -scale * self.deviation
        odds -= (self.base + self.drift * (scale > 0))[:, None]
        # Several times as fast as `expit`, which has no vectorised float32 loop.
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(odds, out=odds))

    def at(self, anchor: int, position: Floats) -> Floats:
        """Each draw's share at its own fractional edge, allowing for errors that nobody made."""
        tuning = self._tuning(anchor)
        low = np.minimum(position.astype(np.intp), len(self.edges) - 2)
        rows = np.stack([low, low + 1])
        deviation = np.take_along_axis(self.deviation, rows, axis=0).astype(np.float64)
        logits = self.base[rows] + self.drift[rows] * (tuning.scale > 0) + tuning.scale * deviation
        rate = interpolate(expit(logits), position - low)

        if self.people < MIN_PEOPLE:
            rng = np.random.default_rng([*self.salt, 1])
            trials = tuning.spread.couples
            hits, others = rng.standard_gamma(np.clip([rate, 1 - rate], 0, 1) * trials)
            rate = hits / (hits + others)
        gained = -np.expm1(-self.strays[0] * tuning.spread.stray_accepted)
        lost = -np.expm1(-self.strays[1] * tuning.spread.stray_rejected)
        return np.clip(rate + (1 - rate) * gained - rate * lost, 0, 1)

    def _tuning(self, anchor: int) -> _Tuning:
        if anchor not in self.tunings:
            accepted = self.sample.score >= np.float64(self.edges[anchor])
            spread = measure_spread(self.sample, accepted, self.by_person)
            self.tunings[anchor] = _Tuning(spread, self._scale(anchor, spread))
        return self.tunings[anchor]

    def _scale(self, anchor: int, spread: Spread) -> float:
        if self.people < MIN_PEOPLE:
            return 0
        drawn, base = float(self.deviation[anchor].std()), float(self.base[anchor])
        if drawn < 1e-5 or not np.isfinite(base):
            return 1
        wanted = np.sqrt(spread.variance) / (expit(base) * expit(-base))
        wanted *= stdtrit(spread.freedom, TAIL) / ndtri(TAIL)
        return float(min(wanted, MAX_LOGIT_STD) / drawn)


def _weighted_bins(
    bins: Indices, count: int, people: Indices, weight: Floats, weights: Floats
) -> Floats:
    """(bins, draws). Each of a pair's people carries half of it, so all draws are one product."""
    rows, halves = people % WEIGHT_ROWS, np.tile(weight / 2, 2)
    used = np.bincount(rows.reshape(-1), minlength=WEIGHT_ROWS) > 0
    if len(halves) < count * used.sum() / SPARSE:
        places = np.tile(bins, 2), rows.reshape(-1)
        return csr_array((halves.astype(np.float32), places), (count, WEIGHT_ROWS)) @ weights
    cells = bins * used.sum() + (np.cumsum(used) - 1)[rows]
    table = np.bincount(cells.reshape(-1), halves, count * used.sum()).reshape(count, -1)
    return table.astype(np.float32) @ weights[used]


def _logits(bins: np.ndarray) -> Floats:
    """Of the share above each edge between the bins. Summing from both ends keeps both tails."""
    with np.errstate(divide="ignore"):
        return np.log(np.cumsum(bins[:0:-1], axis=0)[::-1]) - np.log(np.cumsum(bins[:-1], axis=0))


def _mid_p_strays(draws: int, rng: np.random.Generator) -> Floats:
    """An exponential count in half the draws: the mid-p interval, and for no errors 3/n."""
    tail = np.maximum(np.arange(draws), 0.5) / draws
    return rng.permutation(np.maximum(-np.log(2 * tail), 0))
