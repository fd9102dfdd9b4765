"""Scored pairs: the input of an audit of scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datamodules.labels import Indices, Labels

# The labels of each pair's first and second face. The two may have different `names`.
Sides = tuple[Labels, Labels]


@dataclass(frozen=True)
class ScoredPairs:
    """One row per comparison. A higher `score` is more alike.

    attributes: where a file has one group per pair, give the same `Labels` for both sides.
    identities: without them, intervals resample pairs, and the audit says so.
    fold: without it, each group's pairs of each kind are cut into ten runs, in order.
    negated_distances: `score` is minus a distance, so a given threshold is a distance too.
    source: what error messages call the data, such as the file's name.
    """

    score: NDArray[np.floating]
    genuine: NDArray[np.bool_]
    attributes: dict[str, Sides]
    identities: Sides | None = None
    fold: Indices | None = None
    negated_distances: bool = False
    source: str = "the scores"

    def __len__(self) -> int:
        return len(self.score)
