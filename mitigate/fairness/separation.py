"""How well one group's genuine and impostor scores separate: EER, AUC and d′."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mitigate.fairness.replicates import Bootstrap
from mitigate.fairness.resampling import MIN_PEOPLE, first_at_or_below
from mitigate.fairness.survey import Distribution
from mitigate.fairness.values import Floats, divide


@dataclass(frozen=True)
class Shape:
    """One kind of score: the share accepted at each edge (edges first), and the moments."""

    accepted: Floats
    mean: Floats
    std: Floats


@dataclass(frozen=True)
class Separation:
    """An estimate, or one value for each draw."""

    eer: Floats
    eer_threshold: Floats
    auc: Floats
    genuine: Shape
    impostor: Shape

    @property
    def d_prime(self) -> Floats:
        return d_prime(self.genuine, self.impostor)


def d_prime(one: Shape, other: Shape) -> Floats:
    spread = np.sqrt((one.std**2 + other.std**2) / 2)
    return np.where(spread > 0, divide(np.abs(one.mean - other.mean), spread), np.nan)


def area_under_roc(true_accepts: Floats, false_accepts: Floats) -> Floats:
    """By trapezoids, so a tie counts a half. Both fall from 1 along the first axis."""
    ends = [(0, 1), *[(0, 0)] * (true_accepts.ndim - 1)]
    area = -np.trapezoid(np.pad(true_accepts, ends), np.pad(false_accepts, ends), axis=0)
    return np.clip(np.asarray(area), 0, 1)


def equal_error(genuine: Distribution, impostor: Distribution) -> tuple[float, float, float]:
    """The EER, its threshold and the AUC."""
    values = np.union1d(genuine.values, impostor.values)
    tmr, fmr = genuine.accepted(values), impostor.accepted(values)
    # Entry i stands for the midpoint below values[i]. Rounding lets equal gaps tie; the last wins.
    gap = np.abs(fmr + tmr - 1).round(14)
    best = len(gap) - 1 - int(gap[::-1].argmin())
    threshold = (values[best] + values[max(best - 1, 0)]) / 2
    return (fmr[best] + 1 - tmr[best]) / 2, threshold, float(area_under_roc(tmr, fmr))


def separate(bootstrap: Bootstrap, group: int) -> tuple[Separation, Separation] | None:
    """The estimate and its draws, if the group has both kinds of pair."""
    genuine, impostor = bootstrap.genuine.by_pair[group], bootstrap.impostor.by_pair[group]
    if genuine is None or impostor is None:
        return None
    edges = bootstrap.edges
    scores = bootstrap.genuine.distributions[group], bootstrap.impostor.distributions[group]
    eer, threshold, auc = map(np.asarray, equal_error(*scores))
    exact = [
        Shape(one.accepted(edges), np.asarray(one.mean), np.asarray(one.std)) for one in scores
    ]

    anchor = bootstrap.anchor(float(threshold))
    tmr, fmr = (np.minimum.accumulate(one.curves(anchor)) for one in (genuine, impostor))
    position = first_at_or_below(tmr + fmr, 1)
    eer_draws = (impostor.at(anchor, position) + 1 - genuine.at(anchor, position)) / 2
    if min(genuine.people, impostor.people) < MIN_PEOPLE:
        auc_draws = np.full(bootstrap.draws, np.nan)
    elif 1e-12 < auc < 1 - 1e-12:
        # The draws see only `edges`; what that costs the estimate is given back to them.
        areas = area_under_roc(tmr, fmr), area_under_roc(exact[0].accepted, exact[1].accepted)
        drawn, coarse = (logit(np.clip(np.float64(area), 1e-9, 1 - 1e-9)) for area in areas)
        auc_draws = expit(drawn - coarse + logit(auc))
    else:
        auc_draws = np.clip(1 - 2 * eer_draws if auc > 0.5 else 2 - 2 * eer_draws, 0, 1)
    shapes = [_drawn_shape(*both, edges) for both in zip((tmr, fmr), exact, strict=True)]
    return (
        Separation(eer, threshold, auc, *exact),
        Separation(eer_draws, bootstrap.threshold(position), auc_draws, *shapes),
    )


def _drawn_shape(accepted: Floats, exact: Shape, edges: Floats) -> Shape:
    """Each draw's moments are the exact ones, moved as far as the draw moves the binned ones."""
    offset = (edges + np.append(edges[1:], edges[-1])) / 2 - exact.mean
    moved = -np.diff(accepted - exact.accepted[:, None], axis=0, append=0)
    shift = offset @ moved
    variance = exact.std**2 + offset**2 @ moved - shift**2
    return Shape(accepted, exact.mean + shift, np.sqrt(np.maximum(variance, 0)))
