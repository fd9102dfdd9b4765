"""How far one group's rate may stray when its people are drawn anew. See docs/uncertainty.md."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mitigate.fairness.survey import Sample
from mitigate.fairness.values import Floats, divide

# People share an estimate of their variance with this many others of about their number of pairs.
PEERS = 30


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

    def per_person(of_first: Floats, of_second: Floats) -> Floats:
        return np.bincount(first, of_first, people) + np.bincount(second, of_second, people)

    # Pairs covary if they share a person. Sums by person count a couple of two people twice.
    squares = residual**2
    by_people = per_person(residual, residual * two) ** 2
    variance = max(by_people.sum() - squares @ two, squares.sum())

    # A person who supplies many of the pairs pulls the rate onto their own, hiding their residual.
    share = per_person(size, size) / 2
    own = (per_person(residual, residual) / 2) ** 2
    leverage = np.minimum(per_person(size, size * two), 0.9)
    pooled, freedom = _among_peers(own, share)
    if own.any():
        variance *= max(pooled, (own / (1 - leverage)).sum()) / own.sum()

    couples = total if by_person else total**2 / (sample.weight @ sample.siblings)
    return Spread(
        float(variance),
        min(freedom, people - 1),
        float(couples),
        _stray(hits, 1 / couples),
        _stray(size - hits, 1 / couples),
    )


def _among_peers(squares: Floats, share: Floats) -> tuple[float, float]:
    """The variance if each person's rate varied as much as their peers' do, and its freedom."""
    order = np.argsort(-share, kind="stable")
    starts = np.arange(0, max(len(order) - PEERS, 0) + 1, PEERS)
    peers = np.diff(starts, append=len(order))
    variances = np.add.reduceat((squares / share**2)[order], starts) / np.maximum(peers - 1, 1)
    parts = variances * np.add.reduceat(share[order] ** 2, starts)
    freedom = divide(parts.sum() ** 2, (parts**2 / np.maximum(peers - 1, 1)).sum())
    return float(parts.sum()), float(np.nan_to_num(freedom, nan=np.inf))


def _stray(shares: Floats, whole_couple: float) -> float:
    """A whole couple's pairs where none was seen, and ever nearer the usual clump as more are."""
    seen = shares[shares > 1e-15]
    if not len(seen):
        return whole_couple
    trust = len(seen) / (len(seen) + 1)
    return float((seen @ seen / seen.sum()) ** trust * whole_couple ** (1 - trust))
