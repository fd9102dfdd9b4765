"""One attribute's pairs, sorted by group: what every measure starts from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from datamodules.labels import UNKNOWN, Indices, Labels
from mitigate.fairness.streams import Block, PairStream
from mitigate.fairness.values import Floats


@dataclass(frozen=True)
class PairList:
    """Pairs in memory. `people` is (2, pairs); where nobody is named, each pair is its own person.

    A pair has no image numbers, so its faces are its row, and its row plus the list's length.
    """

    score: Floats
    genuine: NDArray[np.bool_]
    people: Indices
    fold: Indices | None = None

    def stream(self, rows: Indices) -> PairStream:
        """`rows` must rise."""

        def faces(positions: Indices) -> tuple[Indices, Indices]:
            return rows[positions], rows[positions] + len(self.score)

        def blocks() -> Iterator[Block]:
            if len(rows):
                yield Block(self.score[rows], faces)

        @cache
        def counts() -> Indices:
            keys = couple_keys(*self.people[:, rows])
            _, couple, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            return sizes[couple]

        def siblings(first: Indices, _: Indices) -> Indices:
            return counts()[np.searchsorted(rows, first)]

        return PairStream(
            len(rows), blocks, self.people.reshape(-1), siblings, lambda: (1 / counts()).sum()
        )


@dataclass(frozen=True)
class GroupedPairs:
    """Lists follow `names`.

    between: the impostor pairs of two groups, keyed by their indices, the lower first.
    listed, listed_rows: the pairs that ten-fold accuracy uses, and each group's rows of them.
    genuine_per_person: for each group, every member's number of genuine pairs, if people are named.
    all_pairs: the streams hold every pair of a set of faces, and name those faces.
    """

    names: tuple[str, ...]
    genuine: list[PairStream]
    impostor: list[PairStream]
    between: dict[tuple[int, int], PairStream]
    listed: PairList
    listed_rows: list[Indices]
    genuine_per_person: list[Indices] | None
    all_pairs: bool = False
    notes: tuple[str, ...] = ()

    @cached_property
    def genuine_counts(self) -> Indices:
        return np.array([stream.size for stream in self.genuine], dtype=np.int64)

    @cached_property
    def impostor_counts(self) -> Indices:
        return np.array([stream.size for stream in self.impostor], dtype=np.int64)


def couple_keys(first: Indices, second: Indices) -> Indices:
    """One number for each unordered couple."""
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)


def rows_by_code(codes: Indices, count: int) -> list[Indices]:
    """The rows of each code from 0 to `count` − 1, in order. `count` must fit in 15 bits."""
    # NumPy sorts 16-bit integers by radix, in linear time.
    order = np.argsort(codes.astype(np.int16), kind="stable")
    ends = np.cumsum(np.bincount(codes - UNKNOWN, minlength=count + 1))
    return [order[start:end] for start, end in pairwise(ends)]


def group_listed(listed: PairList, sides: Labels, named: bool) -> GroupedPairs:
    """`sides` labels the first faces of all pairs, then the second."""
    count = len(sides.names)
    first, second = sides.codes.reshape(2, -1)
    low, high = np.minimum(first, second), np.maximum(first, second)
    cells = rows_by_code(np.where(low == UNKNOWN, UNKNOWN, low * count + high), count**2)
    within = cells[:: count + 1]
    genuine = [rows[listed.genuine[rows]] for rows in within]
    between = {
        divmod(cell, count): listed.stream(impostors)
        for cell, rows in enumerate(cells)
        if cell % (count + 1) and len(impostors := rows[~listed.genuine[rows]])
    }
    notes = []
    if unlabelled := np.count_nonzero(low == UNKNOWN):
        notes.append(f"Pairs left out because a face has no group: {unlabelled:,}.")
    if split := np.count_nonzero(listed.genuine & (low != high) & (low != UNKNOWN)):
        notes.append(f"Genuine pairs left out because their faces' groups differ: {split:,}.")
    return GroupedPairs(
        sides.names,
        [listed.stream(rows) for rows in genuine],
        [listed.stream(rows[~listed.genuine[rows]]) for rows in within],
        between,
        listed,
        within,
        [_genuine_per_person(listed, rows) for rows in within] if named else None,
        notes=tuple(notes),
    )


def _genuine_per_person(listed: PairList, rows: Indices) -> Indices:
    members = np.bincount(listed.people[:, rows].reshape(-1))
    owners = listed.people[0, rows[listed.genuine[rows]]]
    return np.bincount(owners, minlength=len(members))[members > 0]
