"""Scored pairs: the input of an audit of scores."""

from dataclasses import dataclass, replace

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
    fold: without it, an audit deals each group's pairs of each kind into ten, at random.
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

    def label_columns(self) -> list[NDArray]:
        """Every column but the scores."""
        labels = [*self.attributes.values(), self.identities or ()]
        codes = [side.codes for sides in labels for side in sides]
        return [self.genuine, *codes, *([] if self.fold is None else [self.fold])]

    def shuffled(self, seed: int) -> ScoredPairs:
        """In a seeded random order, which does not depend on the order that they came in."""
        rows = np.lexsort([*self.label_columns(), self.score])
        np.random.default_rng([seed, 4]).shuffle(rows)
        return self.select(rows)

    def select(self, rows: Indices) -> ScoredPairs:
        def select(sides: Sides) -> Sides:
            return sides[0].select(rows), sides[1].select(rows)

        return replace(
            self,
            score=np.asarray(self.score)[rows],
            genuine=np.asarray(self.genuine, dtype=bool)[rows],
            attributes={name: select(sides) for name, sides in self.attributes.items()},
            identities=self.identities and select(self.identities),
            fold=None if self.fold is None else np.asarray(self.fold)[rows],
        )
