"""Categorical columns and pair lists, held in arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.integer]

UNKNOWN = -1


@dataclass(frozen=True)
class Labels:
    """One label per row: `names[codes[row]]`, or none where the code is `UNKNOWN`."""

    codes: NDArray[np.int32]
    names: tuple[str, ...]

    @classmethod
    def from_values(cls, values: ArrayLike) -> Self:
        names, codes = np.unique(np.asarray(values, dtype=str), return_inverse=True)
        return cls(codes.astype(np.int32), tuple(names.tolist()))

    def __len__(self) -> int:
        return len(self.codes)

    def select(self, rows: Indices) -> Labels:
        """Keep all names, so that a code means the same in every subset."""
        return Labels(self.codes[rows], self.names)

    def recoded(self, codes: ArrayLike, names: Sequence[str]) -> Labels:
        """`codes` gives each of our names its place in `names`, or `UNKNOWN`."""
        # The spare last entry is where UNKNOWN lands.
        return Labels(np.append(codes, UNKNOWN).astype(np.int32)[self.codes], tuple(names))

    def compact(self) -> Labels:
        """Drop the names that no row has, and renumber the rest."""
        used = np.flatnonzero(self.counts())
        renumbered = np.full(len(self.names), UNKNOWN)
        renumbered[used] = np.arange(len(used))
        return self.recoded(renumbered, [self.names[code] for code in used])

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes[self.codes != UNKNOWN], minlength=len(self.names))


@dataclass(frozen=True)
class Pairs:
    """A benchmark's own comparisons, as rows of its faces."""

    first: Indices
    second: Indices
    genuine: NDArray[np.bool_]
    fold: Indices | None = None

    def __len__(self) -> int:
        return len(self.first)
