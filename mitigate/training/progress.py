"""What a run has done so far. It travels in the checkpoint, so the two never disagree."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from datamodules.datamodule import Position
from mitigate.distributed import sum_over_ranks, world_size
from mitigate.training.folder import Row


@dataclass
class Progress:
    """`history` has a row per finished epoch. `seconds` is training time without evaluation."""

    position: Position = field(default_factory=Position)
    history: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    loss_sums: dict[str, float] = field(default_factory=dict)
    _unread: list[dict[str, Tensor]] = field(default_factory=list)

    def add(self, terms: dict[str, Tensor]) -> None:
        """Count a batch. Its losses stay on the device, since reading one would stall it."""
        self._unread.append({name: term.detach() for name, term in terms.items()})
        self.position.batch += 1

    def mean_losses(self) -> dict[str, float]:
        """Over the epoch so far and over the ranks, all of which must call this."""
        if self._unread:
            names = [name for terms in self._unread for name in terms]
            values = torch.stack([term for terms in self._unread for term in terms.values()])
            for name, total in zip(names, sum_over_ranks(values).tolist(), strict=True):
                self.loss_sums[name] = self.loss_sums.get(name, 0.0) + total / world_size()
            self._unread = []
        return {name: total / self.position.batch for name, total in self.loss_sums.items()}

    def finish_epoch(self, row: Row) -> None:
        self.history.append(row)
        self.loss_sums = {}
        self.position.epoch += 1
        self.position.batch = 0

    def state(self) -> dict[str, Any]:
        self.mean_losses()
        return {name: value for name, value in asdict(self).items() if name != "_unread"}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), position=Position(**state["position"]))
