"""Embeddings with their labels, and what turns two of them into a score."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from datamodules.labels import Indices, Labels, Pairs


@dataclass(frozen=True)
class EmbeddedFaces:
    """`embeddings` is (faces, size), float32 or wider, on any device, and not normalised.

    `scorer` is how their model compares them.
    """

    embeddings: Tensor
    identity: Labels | None
    attributes: dict[str, Labels]
    pairs: Pairs | None = None
    synthetic: bool = False
    scorer: MakeScorer = field(default_factory=lambda: Cosine)

    def select(self, rows: Indices) -> EmbeddedFaces:
        """Without the pair list, and with the people numbered anew."""
        return replace(
            self,
            embeddings=self.embeddings[torch.tensor(rows).long()],
            identity=self.identity and self.identity.select(rows).compact(),
            attributes={name: labels.select(rows) for name, labels in self.attributes.items()},
            pairs=None,
        )


class PairScorer(Protocol):
    """Scores the rows of one `EmbeddedFaces` against each other. Higher is more alike.

    Columns and second faces are the probes. Where that matters, a scorer sets `directed = True`.
    """

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Every row against every column: (rows, columns)."""
        ...

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        """`first[i]` against `second[i]`: (pairs,)."""
        ...


MakeScorer = Callable[[EmbeddedFaces], PairScorer]


class Cosine:
    def __init__(self, faces: EmbeddedFaces) -> None:
        self.unit = torch.nn.functional.normalize(faces.embeddings, dim=1)

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        # On a CPU, `unit[rows]` copies number by number, and takes half as long as the product.
        first, second = (self.unit.index_select(0, faces) for faces in (rows, columns))
        if first.is_cpu and first.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            # `@` goes to MKL, which is half as fast as oneDNN on AMD's processors.
            return torch.nn.functional.linear(first.to_mkldnn(), second.to_mkldnn()).to_dense()
        return first @ second.T

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        return (self.unit.index_select(0, first) * self.unit.index_select(0, second)).sum(dim=1)
