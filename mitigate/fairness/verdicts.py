"""Which gaps between groups are shown, with one 5% risk for all of an attribute's comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from mitigate.fairness.replicates import Drawn
from mitigate.fairness.resampling import MIN_PEOPLE
from mitigate.fairness.schema import Comparison, Verdict
from mitigate.fairness.values import CONFIDENCE, TAIL, Floats, divide, explain, finite

# A gap must also point the same way, weighted by person, in this share of the draws.
AGREEMENT = 0.95


@dataclass(frozen=True)
class Contest:
    """One kind of rate at one operating point."""

    rates: Floats
    drawn: Drawn
    by_person: Floats

    def couples(self) -> list[tuple[int, int]]:
        """Every two groups that have the rate, the worse first."""
        order = np.argsort(-self.rates, kind="stable")
        return list(combinations(order[~np.isnan(self.rates[order])].tolist(), 2))

    def freedom(self, worse: int, better: int) -> float:
        return float(min(self.drawn.freedom[[worse, better]]))

    def roots(self, worse: int, better: int) -> Floats:
        # The cube root makes the draws of a small count close to normal (Wilson and Hilferty).
        return np.cbrt(self.drawn.rates[:, [worse, better]].T)


def critical_value(contests: Sequence[Contest]) -> float:
    """The standard score that the largest of all the gaps exceeds by chance in 5% of draws."""
    largest, count = np.zeros(1), 0
    for contest in contests:
        for worse, better in contest.couples():
            if contest.freedom(worse, better):
                gap = np.subtract(*contest.roots(worse, better))
                largest = np.fmax(largest, np.abs(divide(gap - gap.mean(), gap.std())))
                count += 1
    # One comparison alone, and Bonferroni's bound, limit what noise in the draws can do.
    single, bonferroni = -ndtri(TAIL), -ndtri(TAIL / max(count, 1))
    return float(np.clip(np.quantile(largest, CONFIDENCE), single, bonferroni))


def compare(contest: Contest, names: Sequence[str], critical: float) -> list[Comparison]:
    return [_comparison(contest, names, critical, *couple) for couple in contest.couples()]


def _comparison(
    contest: Contest, names: Sequence[str], critical: float, worse: int, better: int
) -> Comparison:
    ratio = float(divide(contest.rates[worse], contest.rates[better]))
    verdict: Verdict = "too few people"
    bounds = None
    if freedom := contest.freedom(worse, better):
        # The draws are already as wide as Student's t at 95%; further out its tails are longer.
        reach = stdtrit(freedom, ndtr(-critical)) * ndtri(TAIL) / -stdtrit(freedom, TAIL)
        low, high = _fieller(contest.roots(worse, better), reach)
        agree = np.mean(contest.by_person[:, worse] > contest.by_person[:, better])
        low = float(np.fmin(low**3, ratio if agree >= AGREEMENT else 1))
        verdict = "shown" if low > 1 else "not distinguishable from noise"
        bounds = [low, finite(np.fmax(high**3, ratio))]
    result: Comparison = {
        "worse": names[worse],
        "better": names[better],
        "ratio": finite(ratio),
        "ratio_interval": bounds,
        "difference": float(contest.rates[worse] - contest.rates[better]),
        "verdict": verdict,
        "undefined": {},
    }
    reasons = {
        "ratio": "the better-served group has no errors",
        "ratio_interval": f"each group needs pairs from at least {MIN_PEOPLE} people",
    }
    result["undefined"] = explain(result, reasons)
    return result


def _fieller(draws: Floats, reach: float) -> tuple[float, float]:
    """The ratios r ≥ 0 for which top − r·bottom is within `reach` standard errors of zero."""
    means = draws.mean(axis=1)
    (top, both), (_, bottom) = np.outer(means, means) - reach**2 * np.cov(draws)
    root = both + math.sqrt(max(both**2 - top * bottom, 0))
    return (top / root if top > 0 else 0), (root / bottom if bottom > 0 else math.inf)
