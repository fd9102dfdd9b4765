"""One pass over a stream that keeps, in bounded memory, what distributions and intervals need."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datamodules.labels import Indices
from mitigate.fairness.grouped import couple_keys
from mitigate.fairness.streams import Block, PairStream
from mitigate.fairness.values import Floats, divide

# Streams up to this size keep every score.
EXACT_SIZE = 1_000_000
# A larger one keeps a histogram. No bin holds more than 1/BINS of a block, nor more than
# 1/TAIL_BINS of the pairs beyond it, so that the error is small relative to low rates too.
BINS, TAIL_BINS = 4096, 256
MERGED_FINENESS = 16
# The resampling sees this many impostors at the top, then as many from each stretch of scores
# that holds THINNING times as many as the one before.
TOP_IMPOSTORS, THINNING = 65_536, 8


@dataclass(frozen=True)
class Distribution:
    """Rising `values`, and in `below` how many scores precede each, with the total at the end.

    No share of scores is off by more than `error`. The moments are exact.
    """

    values: Floats
    below: Indices
    error: float
    mean: float
    std: float

    @property
    def size(self) -> int:
        return int(self.below[-1])

    def accepted(self, thresholds: Floats) -> Floats:
        return divide(self.size - self.below[np.searchsorted(self.values, thresholds)], self.size)

    def quantiles(self, shares: Floats) -> Floats:
        if not self.size:
            return np.empty(0)
        return self.values[np.searchsorted(self.below[1:-1], shares * self.size, side="right")]


@dataclass(frozen=True)
class Sample:
    """Pairs that each stand for `weight` of the stream's. `faces` and `people` are (2, pairs)."""

    score: Floats
    weight: Floats
    faces: Indices
    people: Indices
    siblings: Indices

    @classmethod
    def of_trials(cls, score: Floats, people: Indices) -> Sample:
        """Trials that are all at hand, and whose faces are not known."""
        _, couple, sizes = np.unique(couple_keys(*people), return_inverse=True, return_counts=True)
        return cls(score, np.ones(len(score)), people, people, sizes[couple])

    @cached_property
    def couples(self) -> tuple[Indices, Indices]:
        """Each pair's couple, and each couple's two people, numbered from 0."""
        _, example, couple = np.unique(
            couple_keys(*self.people), return_index=True, return_inverse=True
        )
        people = self.people[:, example]
        return couple, (np.cumsum(np.bincount(people.reshape(-1)) > 0) - 1)[people]


@dataclass(frozen=True)
class Survey:
    """`rate_by_person` has one exact error rate per threshold, with every couple counted once."""

    distribution: Distribution
    sample: Sample
    rate_by_person: Floats


def survey(stream: PairStream, thresholds: Floats, impostor: bool, seed: int) -> Survey:
    rng = np.random.default_rng(seed)
    histogram = _Histogram(exact=stream.size <= EXACT_SIZE)
    whole = TOP_IMPOSTORS if impostor and stream.size > 2 * TOP_IMPOSTORS else EXACT_SIZE
    none = np.empty(0, dtype=np.intp)
    picks: list[tuple[Floats, Floats, Indices, Indices]] = [(np.empty(0), np.empty(0), none, none)]
    errors = np.zeros(len(thresholds))
    for block in stream.blocks():
        ordered = np.sort(block.score).astype(np.float64)
        histogram.add(ordered)
        positions, weight = _pick(block, ordered, whole / stream.size, impostor, rng)
        picks.append((block.score[positions], weight, *block.faces(positions)))
        for index, threshold in enumerate(thresholds.tolist()):
            wrong = np.flatnonzero(block.accepts(threshold) == impostor)
            errors[index] += (1 / stream.siblings(*block.faces(wrong))).sum()
    score, weight, first, second = map(np.concatenate, zip(*picks, strict=True))
    faces = np.stack([first, second])
    sample = Sample(score, weight, faces, stream.person[faces], stream.siblings(first, second))
    return Survey(histogram.distribution(), sample, np.minimum(divide(errors, stream.couples()), 1))


def _pick(
    block: Block, ordered: Floats, share: float, impostor: bool, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Positions and weights. Impostors are thinned more as scores fall, genuine pairs evenly."""
    size = len(ordered)
    if share >= 1:
        return np.arange(size), np.ones(size)
    positions, weights = [], []
    ceiling, step = np.inf, 1.0 if impostor else 1 / share
    while ceiling > -np.inf:
        rank = int(np.ceil(share * step * size))
        floor = float(ordered[-1 - rank]) if impostor and rank < size else -np.inf
        drawn = int(np.ceil(size / step))
        if drawn == size:
            kept = np.flatnonzero((block.score > floor) & (block.score <= ceiling))
        else:
            tried = rng.integers(size, size=drawn)
            scores = block.score[tried]
            kept = tried[(scores > floor) & (scores <= ceiling)]
        positions.append(kept)
        weights.append(np.full(len(kept), size / drawn))
        ceiling, step = floor, step * THINNING
    return np.concatenate(positions), np.concatenate(weights)


class _Histogram:
    """Bins by rank, each at its median score, so the error bound holds on any scale of scores."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.parts: list[tuple[Floats, Indices]] = [(np.empty(0), np.empty(0, dtype=np.int64))]
        self.misplaced = 0
        self.moments: list[tuple[int, float, float]] = []

    def add(self, ordered: Floats) -> None:
        mean = ordered.mean()
        centred = ordered - mean
        self.moments.append((len(ordered), float(mean), float(centred @ centred) / len(ordered)))
        if self.exact:
            self.parts.append((ordered, np.ones(len(ordered), dtype=np.int64)))
            return
        medians, counts = self._bins(len(ordered), 1)
        self.parts.append((ordered[medians], counts))
        if len(self.parts) * BINS > EXACT_SIZE:
            self._merge()

    def distribution(self) -> Distribution:
        self._merge()
        values, counts = self.parts[0]
        below = np.append(0, np.cumsum(counts))
        if not self.moments:
            return Distribution(values, below, 0, np.nan, np.nan)
        sizes, means, variances = np.array(self.moments).T
        mean = np.average(means, weights=sizes)
        std = np.sqrt(np.average(variances + (means - mean) ** 2, weights=sizes))
        # Rounding in the mean would otherwise give tied scores a spread.
        std = 0 if values[0] == values[-1] else std
        return Distribution(values, below, self.misplaced / below[-1], float(mean), float(std))

    def _merge(self) -> None:
        values, counts = map(np.concatenate, zip(*self.parts, strict=True))
        if self.exact:
            self.parts = [(np.sort(values), counts)]
            return
        order = np.argsort(values)
        ends = np.cumsum(counts[order])
        medians, counts = self._bins(int(ends[-1]), MERGED_FINENESS)
        self.parts = [(values[order[np.searchsorted(ends, medians, side="right")]], counts)]

    def _bins(self, size: int, fineness: int) -> tuple[Indices, Indices]:
        """The median rank and the count of each bin."""
        growth = np.log1p(1 / (TAIL_BINS * fineness))
        widest = max(size // (BINS * fineness), 1)
        tail_end = min(widest * TAIL_BINS * fineness, size)
        tail = np.exp(np.arange(0, np.log(tail_end), growth)).astype(np.int64)
        # Not `np.unique`, which hashes integers and is many times as slow as a sort.
        edges = np.sort(np.concatenate([np.arange(0, size, widest), tail, size - tail, [size]]))
        counts = np.diff(edges)
        self.misplaced += int(counts.max()) // 2
        return (edges[:-1] + counts // 2)[counts > 0], counts[counts > 0]
