"""The one table that every reader of a data set produces."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from datamodules.labels import Indices, Labels, Pairs


class ImageSource(Protocol):
    """Encoded images by number. Picklable, and safe to share with forked loader workers."""

    def read(self, number: int) -> bytes: ...

    def name(self, number: int) -> str:
        """Where the image is, for error messages."""
        ...


@dataclass(frozen=True)
class Faces:
    """One row a face. Training uses the first attribute as the group."""

    source: ImageSource
    numbers: Indices
    identity: Labels | None
    attributes: dict[str, Labels]
    landmarks: NDArray[np.float32] | None = None
    synthetic: bool = False

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def group(self) -> Labels:
        return next(iter(self.attributes.values()))

    def select(self, rows: Indices) -> Faces:
        return replace(
            self,
            numbers=self.numbers[rows],
            identity=None if self.identity is None else self.identity.select(rows),
            attributes={name: labels.select(rows) for name, labels in self.attributes.items()},
            landmarks=None if self.landmarks is None else self.landmarks[rows],
        )


@dataclass(frozen=True)
class Benchmark:
    """Faces to evaluate on, with the publisher's pair list where there is one."""

    faces: Faces
    pairs: Pairs | None = None
