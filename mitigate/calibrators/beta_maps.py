"""Beta maps (Kull et al. 2017), many fitted at once: logit p = a·ln u − b·ln(1 − u) + c."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from datamodules.labels import UNKNOWN

NEWTON_STEPS, HALVINGS = 100, 30
EDGE = 1e-7
# A fit reads histograms, so its cost does not grow with the pairs. Each bin stands at its pairs'
# mean, which leaves an error of the order of its width squared.
FEWEST_BINS, MOST_BINS, BINS_IN_ALL = 256, 4096, 16384


class BetaMaps(NamedTuple):
    """One row a subset, then the global one. A subset that is not its `own` has the global map.

    maps: (a, b, c), with a, b ≥ 0 so that a map never falls.
    counts: the impostor and the genuine pairs.
    """

    maps: Tensor
    counts: Tensor
    own: Tensor


@dataclass(frozen=True)
class _Histograms:
    """`counts` is (subsets, 2, bins), impostors first. `terms` is (subsets, 3, 2 × bins)."""

    counts: Tensor
    terms: Tensor

    def __getitem__(self, rows: Tensor | slice) -> _Histograms:
        return _Histograms(self.counts[rows], self.terms[rows])

    def separable(self) -> Tensor:
        """Then the likelihood has no maximum: an ever steeper map fits ever better."""
        rising, filled = self.terms[:, 0].view_as(self.counts), self.counts > 0
        lowest = rising[:, 1].where(filled[:, 1], torch.inf).amin(1)
        return lowest >= rising[:, 0].where(filled[:, 0], -torch.inf).amax(1)


def beta_terms(cosines: Tensor) -> tuple[Tensor, Tensor]:
    """What a and b multiply, with u the cosine mapped to (0, 1)."""
    share = ((cosines + 1) / 2).clamp(EDGE, 1 - EDGE)
    return share.log(), -(-share).log1p()


def fit_maps(
    cosines: Tensor, genuine: Tensor, sides: Tensor | None = None, count: int = 0, fewest: int = 1
) -> BetaMaps:
    """By maximum likelihood. `sides` is (1 or 2, pairs): a pair is in the subset of each side.

    A subset needs the `fewest` pairs of each kind, and some overlap between the kinds.
    """
    sides = torch.full_like(genuine, UNKNOWN, dtype=torch.long)[None] if sides is None else sides
    tables = _histograms(cosines.cpu().double(), genuine.cpu(), sides.cpu(), count)
    counts, separable = tables.counts.sum(2), tables.separable()
    targets = torch.tensor([0.0, 1.0], dtype=torch.float64)
    # Platt's targets keep the slope finite.
    soft = (1 + targets * counts[-1]) / (counts[-1] + 2)
    start = counts.new_zeros(1, 3)
    maps = _never_falling(tables[-1:], soft if separable[-1] else targets, start).repeat(
        count + 1, 1
    )
    own = (counts.amin(1) >= fewest) & ~separable
    own[-1] = False
    # From a steep start, where probabilities saturate, Newton's steps are erratic.
    maps[own] = _never_falling(tables[own], targets, maps[own] / 2)
    return BetaMaps(*(one.to(cosines.device) for one in (maps, counts, own)))


def _histograms(cosines: Tensor, genuine: Tensor, sides: Tensor, count: int) -> _Histograms:
    bins = min(max(BINS_IN_ALL // max(count, 1), FEWEST_BINS), MOST_BINS)
    low, high = cosines.aminmax()
    place = (
        (cosines - low) * ((bins - 0.5) / (high - low).clamp(min=EDGE))
    ).long() + bins * genuine
    values, size = (None, *beta_terms(cosines)), 2 * bins

    def summed(subset: Tensor) -> Tensor:
        cell = subset.where(subset != UNKNOWN, count) * size + place
        return torch.stack([cell.bincount(one, (count + 1) * size).double() for one in values])

    sums = summed(sides[0]).view(3, count + 1, size)
    everything = sums.sum(1)
    for side in sides[1:]:
        sums += summed(side.where(side != sides[0], UNKNOWN)).view_as(sums)
    sums[:, -1] = everything
    counts, rising, falling = sums
    terms = torch.stack([rising, falling, counts], dim=1) / counts.clamp(min=1)[:, None]
    return _Histograms(counts.view(-1, 2, bins), terms)


def _never_falling(tables: _Histograms, targets: Tensor, start: Tensor) -> Tensor:
    """As the `betacal` package does: a negative a, or else b, is set to 0 and the rest refitted."""
    targets = targets.repeat_interleave(tables.counts.shape[2])
    maps, free = start.clone(), torch.ones_like(start)
    rows = torch.arange(len(start))
    while len(rows):
        part, kept = tables[rows], free[rows]
        terms, counts = part.terms * kept[..., None], part.counts.flatten(1)
        maps[rows] = kept * _logistic_regressions(terms, counts, targets, start[rows])
        rows = (maps[:, :2] < 0).any(1).nonzero()[:, 0]
        free[rows, (maps[rows, 0] >= 0).long()] = 0
        # Without its slope, the first start's intercept alone would saturate every probability.
        start = torch.zeros_like(start)
    return maps


def _logistic_regressions(terms: Tensor, counts: Tensor, targets: Tensor, start: Tensor) -> Tensor:
    """Newton's method, with a step halved until it gains. One that has converged drops out."""

    def measure(weights: Tensor, terms: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        logits = (weights[:, None] @ terms)[:, 0]
        return logits, (shares * ((1 - targets) * logits - functional.logsigmoid(logits))).sum(1)

    found, rows, weights = start.clone(), torch.arange(len(start)), start
    shares = counts / counts.sum(1, keepdim=True)
    logits, loss = measure(weights, terms, shares)
    for _ in range(NEWTON_STEPS):
        chance = logits.sigmoid()
        curvature = (terms * (shares * chance * (1 - chance))[:, None]) @ terms.mT
        slope = (terms * (shares * (targets - chance))[:, None]).sum(2, keepdim=True)
        step = (torch.linalg.pinv(curvature, hermitian=True) @ slope)[..., 0]
        logits, trial = measure(weights + step, terms, shares)
        for _ in range(HALVINGS):
            if not (worse := trial > loss + 1e-14).any():
                break
            step[worse] /= 2
            logits[worse], trial[worse] = measure(
                (weights + step)[worse], terms[worse], shares[worse]
            )
        found[rows] = weights = torch.where((trial < loss)[:, None], weights + step, weights)
        if not (going := loss - trial > 1e-9 * loss).any():
            break
        loss = trial
        if not going.all():
            rows, weights, terms, shares, logits, loss = (
                one[going] for one in (rows, weights, terms, shares, logits, loss)
            )
    return found
