"""What the methods share that train a small network on frozen embeddings.

Their papers train from random weights on millions of faces. On a calibration set that would lose
what the model knows, so every network here starts as the identity, and every person's centre as
the mean of their faces.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.holdout import some_rows_of
from mitigate.calibrators.base import GROUP, EmbeddingTransform, Needs, group_codes
from mitigate.fairness.attributes import find_group
from mitigate.scoring.embedded import EmbeddedFaces

# They bound a fit's time and memory, however many faces there are.
MOST_PEOPLE, MOST_PHOTOS = 10_000, 32
# A smaller group gets a smaller share of each batch, or its few people would be learnt by heart.
FEWEST_PEOPLE = 30
# Adam moves each weight alike, so a step's effect on an embedding grows with its size.
LEARNING_RATE_SIZE = 512
HEAD_LEARNING_RATE, DETECTOR_WIDTH = 1e-3, 128


@dataclass(frozen=True)
class Batch:
    rows: Tensor
    unit: Tensor
    person: Tensor
    group: Tensor


class TrainingSet:
    """Unit embeddings, drawn so that the groups count alike. Group codes are those of `names`.

    photos: of each person. people: in each group.
    """

    def __init__(self, faces: EmbeddedFaces, batch_size: int) -> None:
        faces, self.batch_size = _bounded(faces), batch_size
        assert faces.identity is not None
        self.unit = functional.normalize(faces.embeddings)
        self.person = torch.tensor(faces.identity.codes, device=self.unit.device).long()
        self.group, self.names = group_codes(faces), faces.attributes[GROUP].names
        self.photos = self.person.bincount()
        members = torch.stack([self.group, self.person]).unique(dim=1)
        self.people = members[0].bincount(minlength=len(self.names))
        if self.people.count_nonzero() < 2:
            raise InputError(
                "this calibrator learns from the differences between groups, and the faces that "
                f"it is fitted on are all {self.names[int(self.group[0])]}. Add another group."
            )
        share = self.people.clamp_max(FEWEST_PEOPLE)[self.group]
        self.weights = share / self.group.bincount()[self.group]

    def draw(self, among: Tensor | None = None) -> Batch:
        weights = self.weights if among is None else self.weights * among
        return self.take(torch.multinomial(weights, self.batch_size, replacement=True))

    def take(self, rows: Tensor) -> Batch:
        return Batch(rows, self.unit[rows], self.person[rows], self.group[rows])

    def some(self, among: Tensor, most: int = 2000) -> Batch:
        """Distinct faces, few enough to compare them all."""
        rows = among.nonzero()[:, 0]
        return self.take(rows[torch.randperm(len(rows), device=rows.device)[:most]])

    def code_of(self, name: str, setting: str) -> int:
        code = find_group(name, self.names)
        if code is None:
            raise InputError(f"{setting} names '{name}'. The groups are {', '.join(self.names)}.")
        return code


class Centres(nn.Module):
    """A direction for each person. These are templates, so they must never be saved."""

    def __init__(self, data: TrainingSet) -> None:
        super().__init__()
        sums = data.unit.new_zeros(len(data.photos), data.unit.shape[1])
        self.weight = nn.Parameter(standardised(sums.index_add_(0, data.person, data.unit)))

    def forward(self, mapped: Tensor, person: Tensor) -> Tensor:
        """The cosines of each face to the centres of these people: (faces, people)."""
        centres = functional.embedding(person, self.weight)
        return functional.normalize(mapped) @ functional.normalize(centres).T


class Descent:
    """Adam on several parts, each at its own rate. The rates fall to zero over `steps`."""

    def __init__(self, rates: Iterable[tuple[nn.Module, float]], steps: float = math.inf) -> None:
        groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates]
        self.adam = torch.optim.Adam(groups, fused=True)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.adam, lambda done: 1 - done / steps)

    def step(self, loss: Tensor) -> None:
        self.adam.zero_grad()
        loss.backward()
        self.adam.step()
        self.schedule.step()


class LearnedTransform(EmbeddingTransform):
    """A subclass makes `network` in `build`, and trains it in `learn`.

    It takes `steps` steps, or fewer where those would pass over the faces more than `most_epochs`
    times. `learning_rate` is for 512 values, and is scaled inversely for other sizes.
    """

    steps: PositiveInt = 400
    most_epochs: PositiveInt = 50
    batch_size: Annotated[int, Field(ge=2)] = 256
    learning_rate: PositiveFloat = 1e-4

    @property
    def needs(self) -> Needs:
        return Needs(identities=True, groups_at_fit=True)

    def learn(self, data: TrainingSet, steps: int) -> list[str]:
        raise NotImplementedError

    def transform(self, unit: Tensor) -> Tensor:
        return self.get_submodule("network")(unit * math.sqrt(unit.shape[1]))

    def descent(self, data: TrainingSet, steps: int, *heads: nn.Module) -> Descent:
        rate = self.learning_rate * LEARNING_RATE_SIZE / data.unit.shape[1]
        return Descent([(self, rate), *((head, HEAD_LEARNING_RATE) for head in heads)], steps)

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        data = TrainingSet(faces, self.batch_size)
        steps = min(self.steps, math.ceil(self.most_epochs * len(data.unit) / self.batch_size))
        notes = self.learn(data, steps)
        if not self.transform(data.unit[: self.batch_size]).isfinite().all():
            raise InputError("the calibrator's training diverged: lower its learning_rate.")
        if len(data.photos) == MOST_PEOPLE:
            notes.append(f"It learnt from {MOST_PEOPLE:,} people, drawn evenly from the groups.")
        counts = zip(data.names, data.people.tolist(), strict=True)
        if small := [name for name, people in counts if people < FEWEST_PEOPLE]:
            notes.append(
                f"Groups of under {FEWEST_PEOPLE} people, which count for less in its training: "
                f"{', '.join(small)}."
            )
        return notes


def standardised(embeddings: Tensor) -> Tensor:
    """Only the direction, which is all that the cosine sees, in values of about 1."""
    return functional.normalize(embeddings) * math.sqrt(embeddings.shape[1])


def identity_layer(size: int) -> nn.Linear:
    layer = nn.Linear(size, size)
    nn.init.eye_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def group_detector(data: TrainingSet) -> nn.Module:
    """It reads `standardised` embeddings."""
    hidden = nn.Linear(data.unit.shape[1], DETECTOR_WIDTH)
    return nn.Sequential(hidden, nn.SELU(), nn.Linear(DETECTOR_WIDTH, len(data.names))).to(
        data.unit
    )


def identity_loss(logits: Tensor, person: Tensor) -> Tensor:
    """Cross-entropy over the batch's own people, whose centres are the columns, in order."""
    own = torch.arange(len(person), device=person.device)
    repeated = (person[:, None] == person) & (own[:, None] != own)
    return functional.cross_entropy(logits.masked_fill(repeated, -math.inf), own)


def _bounded(faces: EmbeddedFaces) -> EmbeddedFaces:
    """Groups take turns to give a person, and each gives those with several photos first."""
    assert faces.identity is not None
    photos = faces.identity.counts()
    group = faces.attributes[GROUP].codes[np.unique(faces.identity.codes, return_index=True)[1]]
    order = np.lexsort((torch.rand(len(photos)).numpy(), photos < 2, group))
    turn = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    people = order[np.argsort(turn, kind="stable")[:MOST_PEOPLE]]
    return faces.select(some_rows_of(faces.identity, people, MOST_PHOTOS))
