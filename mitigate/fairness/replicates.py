"""The groups' rates in every draw of people, with the threshold refitted in each.

Draws depend only on the seed and the people's numbers, so those of two models that were scored on
the same faces are paired: subtract them draw by draw.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from mitigate.fairness.accuracy import Accuracies
from mitigate.fairness.grouped import GroupedPairs
from mitigate.fairness.resampling import RateDraws, first_at_or_below, person_weights
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.survey import Distribution, Survey, survey
from mitigate.fairness.thresholds import Point, fit_points, impostor_streams
from mitigate.fairness.values import Floats, divide

# Between neighbouring edges, the odds of a pooled rate change by a factor of exp(GRID_STEP).
GRID_STEP = 0.25
EVEN_BINS = 100


@dataclass(frozen=True)
class Drawn:
    """`rates` is (draws, groups), NaN for a group without the rate. `freedom` is per group."""

    rates: Floats
    freedom: Floats


@dataclass(frozen=True)
class PointDraws:
    """`threshold` and the pooled rates have one value per draw; the rest are (draws, groups).

    Refitting pins to the target the FMR of whichever pairs set the threshold. `fmr_held` and
    `pooled_fmr` keep the threshold instead, and so show what new people would get at it.
    """

    threshold: Floats
    fmr: Drawn
    fnmr: Drawn
    fmr_held: Floats
    fmr_by_person: Floats
    fnmr_by_person: Floats
    own_fnmr: Floats
    pooled_fmr: Floats
    pooled_fnmr: Floats

    def fmr_of(self, point: Point, group: int) -> Floats:
        """The draws behind a group's FMR interval."""
        return (self.fmr_held if point.setters == [group] else self.fmr.rates)[:, group]


@dataclass(frozen=True)
class AttributeDraws:
    """What an audit drew for one attribute. A point has no draws if its threshold is undefined."""

    groups: tuple[str, ...]
    accuracies: Accuracies
    points: list[tuple[Point, PointDraws | None]]


def replicate(
    pairs: GroupedPairs, settings: AuditSettings
) -> list[tuple[Point, PointDraws | None]]:
    """Each operating point with its draws. It has none if its threshold is undefined."""
    points = fit_points(pairs, settings)
    bootstrap = Bootstrap(pairs, points, settings, person_weights(settings.draws, settings.seed))
    return [(point, bootstrap.draw(point)) for point in points]


class Side:
    """The genuine or the impostor pairs of every group."""

    def __init__(
        self, surveys: list[Survey], impostor: bool, edges: Floats, weights: Floats, seed: int
    ) -> None:
        self.surveys, self.impostor, self.edges, self.weights = surveys, impostor, edges, weights
        self.seed = seed
        self.distributions = [one.distribution for one in surveys]
        self.sizes = np.array([one.size for one in self.distributions])
        self.by_pair = [self._draws(group, by_person=False) for group in range(len(surveys))]

    @cached_property
    def by_person(self) -> list[RateDraws | None]:
        return [
            self.by_pair[group] if (one.sample.siblings == 1).all() else self._draws(group, True)
            for group, one in enumerate(self.surveys)
        ]

    def errors(self, draws: RateDraws | None, anchor: int, position: Floats) -> Floats:
        if draws is None:
            return np.full(len(position), np.nan)
        accepted = draws.at(anchor, position)
        return accepted if self.impostor else 1 - accepted

    def rates(self, anchor: int, position: Floats, by_person: bool = False) -> Floats:
        groups = self.by_person if by_person else self.by_pair
        return np.stack([self.errors(draws, anchor, position) for draws in groups], axis=1)

    def freedom(self, anchor: int) -> Floats:
        return np.array([draws.freedom(anchor) if draws else 0.0 for draws in self.by_pair])

    def pooled(self, rates: Floats) -> Floats:
        return divide(np.nan_to_num(rates) @ self.sizes, self.sizes.sum())

    def _draws(self, group: int, by_person: bool) -> RateDraws | None:
        one = self.surveys[group]
        if not one.distribution.size:
            return None
        base = None if by_person else one.distribution.accepted(self.edges)
        salt = (self.seed, 1, group, int(self.impostor))
        return RateDraws(one.sample, self.edges, self.weights, salt, base, by_person)


class Bootstrap:
    """One attribute's draws. A `position` is a threshold, as a fractional index of `edges`."""

    def __init__(
        self, pairs: GroupedPairs, points: list[Point], settings: AuditSettings, weights: Floats
    ) -> None:
        seed, groups = settings.seed, len(pairs.names)
        shared = np.array([point.threshold for point in points])
        genuine = [survey(stream, shared, False, seed) for stream in pairs.genuine]
        streams = impostor_streams(pairs, settings.policy)
        impostor = [survey(stream, shared, True, seed) for stream in streams]
        found = [[one.distribution for one in side] for side in (genuine, impostor)]

        self.draws = weights.shape[1]
        self.even_edges = _even_edges([*found[0], *found[1][:groups]], settings.score_scale)
        exact = np.concatenate([shared, *(point.own_threshold for point in points)])
        # The edge just below a threshold keeps the scores that tie there in a bin of their own.
        edges = [exact, np.nextafter(exact, -np.inf), self.even_edges, *map(_rank_edges, found)]
        self.edges = np.unique(np.concatenate(edges))
        self.edges = self.edges[~np.isnan(self.edges)]
        self.genuine = Side(genuine, False, self.edges, weights, seed)
        self.impostor = Side(impostor[:groups], True, self.edges, weights, seed)
        between = Side(impostor[groups:], True, self.edges, weights, seed)
        self._setters = [*self.impostor.by_pair, *between.by_pair]
        self._setter_scores = found[1]

    def anchor(self, threshold: float) -> int:
        return min(int(np.searchsorted(self.edges, threshold)), len(self.edges) - 1)

    def position(self, thresholds: Floats) -> Floats:
        return np.interp(thresholds, self.edges, np.arange(len(self.edges)))

    def threshold(self, position: Floats) -> Floats:
        return np.interp(position, np.arange(len(self.edges)), self.edges)

    def refit(self, setters: list[int], threshold: float) -> Floats:
        """In each draw, where the pooled impostors of `setters` give the FMR that the data gave."""
        anchor = self.anchor(threshold)
        scores = [self._setter_scores[index] for index in setters]
        total = sum(one.size for one in scores)
        pooled = np.zeros((len(self.edges), self.draws), dtype=np.float32)
        for index, one in zip(setters, scores, strict=True):
            if draws := self._setters[index]:
                pooled += draws.curves(anchor) * (one.size / total)
        achieved = sum(one.accepted(np.array([threshold]))[0] * one.size for one in scores)
        return first_at_or_below(pooled, achieved / total)

    def draw(self, point: Point) -> PointDraws | None:
        if math.isnan(point.threshold):
            return None
        anchor = self.anchor(point.threshold)
        held = position = np.full(self.draws, float(anchor))
        own = [
            None if math.isnan(threshold) else self.refit([group], threshold)
            for group, threshold in enumerate(point.own_threshold)
        ]
        if point.target and point.policy == "worst":
            # A group too small to resolve the target allows no error: its top score is a floor.
            floors = [self._setter_scores[g].values[-1] for g in point.setters if own[g] is None]
            position = np.max([one for one in own if one is not None], axis=0)
            above = np.nextafter(max(floors, default=-np.inf), np.inf)
            position = np.maximum(position, self.position(np.asarray(above)))
        elif point.target:
            position = self.refit(point.setters, point.threshold)

        fmr, fmr_held = self.impostor.rates(anchor, position), self.impostor.rates(anchor, held)
        fnmr = self.genuine.rates(anchor, position)
        own_fnmr = np.full_like(fnmr, np.nan)
        for group, moved in enumerate(own):
            if moved is not None:
                own_anchor = self.anchor(point.own_threshold[group])
                draws = self.genuine.by_pair[group]
                own_fnmr[:, group] = self.genuine.errors(draws, own_anchor, moved)
        return PointDraws(
            self.threshold(position),
            Drawn(fmr, self.impostor.freedom(anchor)),
            Drawn(fnmr, self.genuine.freedom(anchor)),
            fmr_held,
            self.impostor.rates(anchor, position, by_person=True),
            self.genuine.rates(anchor, position, by_person=True),
            own_fnmr,
            self.impostor.pooled(fmr_held),
            self.genuine.pooled(fnmr),
        )


def _even_edges(distributions: list[Distribution], scale: str) -> Floats:
    """Over [0, 1] for probabilities, [−1, 1] for scores within it, and else the scores' range."""
    ends = [one.values[end] for one in distributions if one.size for end in (0, -1)]
    low, high = min(ends, default=-1), max(ends, default=1)
    if scale == "probability":
        low, high = 0, 1
    elif low >= -1 - 1e-5 and high <= 1 + 1e-5:
        low, high = -1, 1
    elif low == high:
        low, high = low - max(abs(low), 1), high + max(abs(high), 1)
    return np.linspace(low, high, EVEN_BINS + 1)


def _rank_edges(distributions: list[Distribution]) -> Floats:
    """Edges that resolve both tails of every group, whatever the scale of the scores."""
    filled = [one for one in distributions if one.size]
    if not filled:
        return np.empty(0)
    reach = math.log(max(one.size for one in filled)) + 1
    shares = expit(np.arange(-reach, reach + GRID_STEP, GRID_STEP))
    merged = np.sort(np.concatenate([one.quantiles(shares) for one in filled]))
    tops = [np.nextafter(one.values[-1], np.inf) for one in filled]
    return np.concatenate([merged[:: len(filled)], merged[-1:], tops])
