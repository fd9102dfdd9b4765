"""How far one group's rate may stray when its people are drawn anew. See docs/uncertainty.md."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mitigate.fairness.survey import Sample
from mitigate.fairness.values import Floats, divide

# The people with most pairs, this many, share one estimate of how much people differ.
HEAVIEST = 60
# One person's m genuine pairs share photos, and so count as m to this power.
SHARED_PHOTOS = 0.6
# The allowance for an unseen couple is halved once this many couples have been seen to err.
STRAY_FADE = 3


@dataclass(frozen=True)
class Spread:
    """
    variance, freedom: of the rate, with Satterthwaite's degrees of freedom.
    couples: how many couples of equal size would carry as much information as the real ones.
    stray_accepted, stray_rejected: the share of pairs that one more, unseen couple would sway.
    """

    variance: float
    freedom: float
    couples: float
    stray_accepted: float
    stray_rejected: float


def measure_spread(sample: Sample, accepted: NDArray[np.bool_], by_person: bool) -> Spread:
    couple, (first, second) = sample.couples
    weight = sample.weight / sample.siblings if by_person else sample.weight
    total = weight.sum()
    size = np.bincount(couple, weight) / total
    hits = np.bincount(couple, weight * accepted) / total
    rate = hits.sum()
    residual = hits - rate * size
    two = first != second
    people = int(max(first.max(), second.max())) + 1

    def per_person(of_first: NDArray, of_second: NDArray) -> NDArray:
        return np.bincount(first, of_first, people) + np.bincount(second, of_second, people)

    # Pairs covary if they share a person. Sums by person count a couple of two people twice.
    squares = residual**2
    by_people = per_person(residual, residual * two)
    variance = max(by_people @ by_people - squares @ two, squares.sum())

    share = per_person(size, size) / 2
    own = per_person(residual, residual) / 2
    pairs = np.bincount(couple, sample.weight) ** np.where(two, 1, SHARED_PHOTOS)
    leverage = np.minimum(per_person(size, size * two), 0.9)
    order = np.argsort(-share, kind="stable")
    heavy, light = order[:HEAVIEST], order[HEAVIEST:]
    trials = per_person(pairs, pairs * two)[heavy]
    modelled, freedom = _among_heaviest(
        rate, rate + own[heavy] / share[heavy], share[heavy], trials
    )
    observed = (own**2 / (1 - leverage))[light].sum()
    if modelled + observed > 0:
        doubt = modelled**2 / freedom + observed**2 / max(len(light), 1)
        freedom = (modelled + observed) ** 2 / doubt
    # `own` gives each of two people half a pair, so its variance is up to four times too small.
    variance = (modelled + observed) * np.fmin(divide(variance, own @ own), 4)

    couples = float(total if by_person else total**2 / (sample.weight @ sample.siblings))
    return Spread(
        float(variance),
        float(min(freedom, people - 1)),
        couples,
        _stray(hits, 1 / couples),
        _stray(size - hits, 1 / couples),
    )


def _among_heaviest(
    rate: float, rates: Floats, share: Floats, trials: Floats
) -> tuple[float, float]:
    """What these people add to the variance of `rate`, and the degrees of freedom of that figure.

    One who supplies many of the pairs pulls the rate onto their own, which hides their residual.
    So all get the variance of a beta-binomial, whose correlation is estimated from all of them.
    """
    weight = np.sqrt(share) / np.sqrt(share).sum()
    mean, effective = weight @ rates, 1 / (weight @ weight)
    freedom = max(effective - 1, 1)
    # Both as shares of one trial's variance: how much the rates differ, and would by chance alone.
    differ = weight @ (rates - mean) ** 2 * effective / freedom / max(mean * (1 - mean), 1e-12)
    chance = weight @ (1 / trials)
    correlation = np.clip((differ - chance) / max(1 - chance, 1e-9), 0, 1)
    inflation = share**2 @ (correlation + (1 - correlation) / trials)
    return float(max(rate * (1 - rate), 0) * inflation), float(freedom)


def _stray(shares: Floats, whole_couple: float) -> float:
    """A whole couple's pairs where none was seen, and ever nearer the usual clump as more are."""
    seen = shares[shares > 1e-15]
    if not len(seen):
        return whole_couple
    trust = len(seen) / (len(seen) + 1)
    clump = (seen @ seen / seen.sum()) ** trust * whole_couple ** (1 - trust)
    return float(clump / (1 + len(seen) / STRAY_FADE))
