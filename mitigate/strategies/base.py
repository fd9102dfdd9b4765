"""The interface of a training-time method. Every hook defaults to doing nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from datamodules.batches import Batch
from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.labels import Indices
from datamodules.sampling import Sampler
from mitigate.configurable import Configurable
from mitigate.models.encoder import Encoder
from mitigate.models.heads import Head, Margin

MAIN_STAGE = "main"


@dataclass(frozen=True)
class Needs:
    """Checked before training. `mates` is several faces of each person in a batch."""

    groups: bool = False
    mates: bool = False


@dataclass(frozen=True, eq=False)
class Stage:
    """One fit, with a new optimiser, from the weights that the stage before it left."""

    name: str
    epochs: int
    rows: Indices | None = None
    sampler: Sampler | None = None
    learning_rate_factor: float = 1.0


@dataclass(frozen=True)
class Setup:
    """`faces` is the training set, without the held-out people.

    `notes` are printed and reported: add to them what a strategy has chosen from the data.
    """

    faces: Faces
    encoder: Encoder
    head: Head
    notes: list[str] = field(default_factory=list)

    @property
    def group_sizes(self) -> Tensor:
        return torch.from_numpy(self.faces.group.counts()).float()

    def group_code(self, name: str) -> int:
        names = self.faces.group.names
        for code, known in enumerate(names):
            if known == name:
                return code
        raise InputError(f"the training data has no group '{name}'. It has: {', '.join(names)}.")


@dataclass(frozen=True)
class Epoch:
    """`number` counts from 0 in each stage. `embed` gives unit vectors, the same on every rank."""

    number: int
    faces: Faces
    embed: Callable[[Faces], Tensor]


@dataclass(frozen=True)
class Step:
    """This rank's share of one batch. `mitigate.distributed.gather` gives the global batch.

    `unit` is the normalised embeddings, `target` each face's cosine to its own class, and
    `cosines` those to every class (possibly bfloat16, and not to be changed in place).
    `progress` runs from 0 to 1 over the stage.
    """

    batch: Batch
    unit: Tensor
    target: Tensor
    cosines: Tensor
    head: Head
    head_margin: Margin
    progress: float


class Strategy(Configurable):
    needs: ClassVar[Needs] = Needs()

    def build(self, setup: Setup) -> None:
        """Create layers and buffers. They are trained, moved and checkpointed with the model."""

    def plan(self, stages: list[Stage], setup: Setup) -> list[Stage]:
        """Add stages, or give one a sampler."""
        return stages

    def acts_in(self, stage: Stage) -> bool:
        """Whether the hooks below are called in this stage."""
        return True

    def start_epoch(self, epoch: Epoch) -> None:
        """Called on every rank, once an epoch, and not again when a run resumes within it."""

    def margin(self, step: Step) -> Margin:
        """Added to the head's margin and to those of other strategies."""
        return Margin()

    def weights(self, step: Step) -> Tensor | float:
        """Multiplies each face's loss."""
        return 1.0

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        """Scalars that are added to the loss, and logged under their names."""
        return {}
