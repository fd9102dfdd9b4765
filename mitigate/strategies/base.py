"""The interface of a training-time method. Every hook defaults to doing nothing."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, nn

from datamodules.batches import Batch
from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.labels import Indices
from datamodules.sampling import Sampler
from mitigate.configurable import Configurable
from mitigate.models.encoder import Encoder
from mitigate.models.heads import Head, Margin
from mitigate.training.settings import Optimizer

MAIN_STAGE = "main"


@dataclass(frozen=True)
class Needs:
    """Checked before training.

    `mates` is several faces of each person in a batch, and `feedback` two or more held-out people
    of each group. `image_gradient` lets a step's hooks differentiate with respect to its images.
    `main_stage` is for a method that would do nothing, or go wrong, without one.
    `last` puts the strategy after the others: its adapter is outermost, and its stages end the run.
    """

    groups: bool = False
    mates: bool = False
    feedback: bool = False
    main_stage: bool = False
    second_derivative: bool = False
    image_gradient: bool = False
    last: bool = False


@dataclass(frozen=True)
class Task:
    """Other faces to train on, and a head for their people, which the strategy owns."""

    faces: Faces
    head: Head


@dataclass(frozen=True, eq=False)
class Stage:
    """One fit, with a new optimiser, from the weights that the stage before it left.

    Stages of one name see the same batches and random draws. `optimizer` replaces the recipe's.
    """

    name: str
    epochs: int
    rows: Indices | None = None
    sampler: Sampler | None = None
    learning_rate_factor: float = 1.0
    optimizer: Optimizer | None = None
    task: Task | None = None

    @property
    def stream(self) -> int:
        return 0 if self.name == MAIN_STAGE else zlib.crc32(self.name.encode())


@dataclass(frozen=True)
class Setup:
    """`faces` is the training set, and `feedback` the held-out people whom a method may fit on.

    `notes` are printed and reported: add to them what a strategy has chosen from the data.
    """

    faces: Faces
    feedback: Faces
    encoder: Encoder
    head: Head
    batch_size: int
    notes: list[str] = field(default_factory=list)

    @property
    def group_sizes(self) -> Tensor:
        return torch.from_numpy(self.faces.group.counts()).float()

    def reference_code(self, name: str | None) -> int:
        """The group that others are measured against: by default, the largest."""
        return int(self.group_sizes.argmax()) if name is None else self.group_code(name)

    def group_code(self, name: str) -> int:
        names = self.faces.group.names
        for code, known in enumerate(names):
            if known == name:
                return code
        raise InputError(f"the training data has no group '{name}'. It has: {', '.join(names)}.")


@dataclass(frozen=True)
class Epoch:
    """`number` counts from 0 in each stage. `embed` gives unit vectors, the same on every rank.

    `apply` gives any network's outputs for the unmirrored faces, likewise in eval mode.
    `ends_stage` tells `end_epoch` that no other follows, also where `trainer.max_steps` is why.
    """

    number: int
    stage: Stage
    faces: Faces
    feedback: Faces
    encoder: Encoder
    head: Head
    embed: Callable[[Faces], Tensor]
    apply: Callable[[nn.Module, Faces], Tensor]
    ends_stage: bool = False

    @property
    def model(self) -> nn.Module:
        return nn.ModuleList([self.encoder, self.head])


@dataclass(frozen=True)
class Rehearsal:
    """The coming step, to try out. `number` counts the stage's steps, and `seed` is this one's.

    `with loss() as value` runs this rank's share of the batch in float32. Leaving the block
    puts back all buffers: batch-norm statistics, and the strategies' own.
    """

    number: int
    seed: int
    learning_rate: float
    feedback: Faces
    encoder: Encoder
    loss: Callable[[], AbstractContextManager[Tensor]]


@dataclass(frozen=True)
class Step:
    """This rank's share of one batch. `mitigate.distributed.gather` gives the global batch.

    `unit` is the normalised embeddings, `target` each face's cosine to its own class, and
    `cosines` those to every class (possibly bfloat16, and not to be changed in place).
    `features` is what the encoder's neck was given, and `outputs` what adapters put aside.
    `margin` is the head's while margins are asked for, and then the sum of all. `progress` runs
    from 0 to 1 over the stage. `again` runs other images of these faces, in the run's precision.
    """

    batch: Batch
    images: Tensor
    encoder: Encoder
    features: Tensor
    outputs: dict[str, Tensor]
    embeddings: Tensor
    unit: Tensor
    target: Tensor
    cosines: Tensor
    head: Head
    margin: Margin
    progress: float
    again: Callable[[Tensor], Step]

    def margined_target(self) -> Tensor:
        return self.head.apply_margin(self.target, self.margin)

    def identity_losses(self) -> Tensor:
        return self.head.losses(self.cosines, self.margined_target(), self.batch.identity)


class Strategy(Configurable):
    needs: ClassVar[Needs] = Needs()

    def adapt(self, setup: Setup) -> Encoder:
        """Wrap the encoder in an `Adapter`, which is then evaluated, saved and exported."""
        return setup.encoder

    def build(self, setup: Setup) -> None:
        """Create layers and buffers. They are trained, moved and checkpointed with the model."""

    def plan(self, stages: list[Stage], setup: Setup) -> list[Stage]:
        """Add stages, or give one a sampler."""
        return stages

    def acts_in(self, stage: Stage) -> bool:
        """Whether the hooks from `start_epoch` on are called, and the strategy's layers learn."""
        return stage.task is None

    def frozen(self, stage: Stage, setup: Setup) -> list[nn.Module]:
        """Parts of the model that stay as they are in this stage, batch-norm statistics too."""
        return []

    def start_epoch(self, epoch: Epoch) -> None:
        """Called on every rank, once an epoch, and not again when a run resumes within it."""

    def prepare(self, rehearsal: Rehearsal) -> None:
        """Called before each step, for a private look ahead that changes only the strategy."""

    def margin(self, step: Step) -> Margin:
        """Added to the head's margin and to those of other strategies."""
        return Margin()

    def weights(self, step: Step) -> Tensor | float:
        """Multiplies each face's loss."""
        return 1.0

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        """Scalars that are added to the loss, and logged under their names."""
        return {}

    def end_epoch(self, epoch: Epoch) -> None:
        """Called on every rank after an epoch's last step, before it is evaluated and saved."""

    def measurements(self) -> dict[str, float]:
        """Logged after each epoch, as `strategy/<name>/<key>`."""
        return {}
