"""Pairs that are read block by block, so that they need not fit in memory together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from datamodules.labels import Indices
from mitigate.fairness.values import Floats


@dataclass(frozen=True)
class Block:
    """`score` is flat. `faces` gives both faces of the pairs at some of its positions."""

    score: Floats
    faces: Callable[[Indices], tuple[Indices, Indices]]

    def accepts(self, threshold: float) -> NDArray[np.bool_]:
        # Rounding to the nearest float32 would undo the step that puts a threshold above a tie.
        with np.errstate(over="ignore"):
            rounded = self.score.dtype.type(threshold)
        return self.score >= rounded if float(rounded) >= threshold else self.score > rounded


@dataclass(frozen=True)
class PairStream:
    """`blocks` yields the same `size` scores at every call.

    person: the person of each face.
    siblings: for pairs of faces, how many of the stream's pairs show the same people as each.
    couples: counts its distinct couples of people. A genuine pair's couple is one person twice.
    """

    size: int
    blocks: Callable[[], Iterator[Block]]
    person: Indices
    siblings: Callable[[Indices, Indices], Indices]
    couples: Callable[[], float]

    def count_accepted(self, thresholds: Floats) -> Indices:
        counts = np.zeros(len(thresholds), dtype=np.int64)
        for block in self.blocks():
            counts += [np.count_nonzero(block.accepts(value)) for value in thresholds.tolist()]
        return counts

    def largest(self, count: int) -> Floats:
        """The highest `count` scores, rising. Holds at most twice as many, and one block."""
        kept: list[Floats] = []
        held, floor = 0, -np.inf
        for block in self.blocks():
            # What ties with the floor cannot change the values that are returned.
            kept.append(block.score.compress(block.score > floor))
            held += len(kept[-1])
            if held >= 2 * count:
                top = _pop_largest(kept, count)
                kept, held, floor = [top], count, float(top[0])
        return np.sort(_pop_largest(kept, min(count, held))) if held else np.empty(0)


def _pop_largest(parts: list[Floats], count: int) -> Floats:
    """The least of them comes first. Empties `parts`, to free their memory early."""
    scores = np.concatenate(parts)
    parts.clear()
    scores.partition(len(scores) - count)
    return scores[len(scores) - count :].copy()


def unrelated(size: int, blocks: Callable[[], Iterator[Block]], person: Indices) -> PairStream:
    """For pairs that get no rate by person: each counts as a couple of its own."""
    return PairStream(size, blocks, person, lambda first, _: np.ones_like(first), lambda: size)


def joined(streams: Sequence[PairStream]) -> PairStream:
    """Streams over one set of faces, as one."""
    return unrelated(
        sum(stream.size for stream in streams),
        lambda: chain.from_iterable(stream.blocks() for stream in streams),
        streams[0].person,
    )
