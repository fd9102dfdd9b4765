"""AGENDA (Dhar et al. 2020): a layer learns to keep identity and leave adversaries guessing.

The schedule follows the re-implementation in tiagosalvador/faircal, counted in steps.
"""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from mitigate.calibrators.base import Shape
from mitigate.calibrators.learned import (
    HEAD_LEARNING_RATE,
    Batch,
    Centres,
    Descent,
    LearnedTransform,
    TrainingSet,
    group_detector,
    identity_layer,
    identity_loss,
    standardised,
)
from mitigate.strategies.group_classifiers import confusion, with_fixed_weights


class Agenda(LearnedTransform):
    """In each round the layer learns, and then the adversaries that are below `accuracy_cap`.

    Every `restart_every` rounds they are replaced by new ones, trained for `restart_steps`.
    """

    learning_rate: PositiveFloat = 2.5e-5
    strength: NonNegativeFloat = 10.0
    scale: PositiveFloat = 16.0
    adversaries: PositiveInt = 1
    steps_per_round: PositiveInt = 5
    restart_every: PositiveInt = 10
    restart_steps: PositiveInt = 25
    accuracy_cap: Annotated[float, Field(gt=0, le=1)] = 0.9

    def build(self, shape: Shape) -> None:
        size = shape.embedding_size
        self.network = nn.Sequential(identity_layer(size), nn.PReLU(size, init=1))

    def penalty(self, confusions: Tensor) -> Tensor:
        """From how far each adversary is from guessing."""
        return confusions.mean()

    def learners(self, round_number: int) -> Sequence[int]:
        return range(self.adversaries)

    def learn(self, data: TrainingSet, steps: int) -> list[str]:
        centres = Centres(data)
        descent = self.descent(data, steps, centres)
        for number, taken in enumerate(range(0, steps, self.steps_per_round)):
            if number % self.restart_every == 0:
                adversaries = [_Adversary(data) for _ in range(self.adversaries)]
                self._teach(adversaries, data, self.restart_steps)
            for _ in range(min(self.steps_per_round, steps - taken)):
                batch = data.draw()
                mapped = standardised(self.transform(batch.unit))
                guesses = [with_fixed_weights(one.detector, mapped) for one in adversaries]
                kept = identity_loss(self.scale * centres(mapped, batch.person), batch.person)
                leaked = self.penalty(torch.stack([confusion(guess) for guess in guesses]))
                descent.step(kept + self.strength * leaked)
            due = [adversaries[index] for index in self.learners(number)]
            weak = [one for one in due if one.accuracy(mapped, batch) < self.accuracy_cap]
            self._teach(weak, data, self.steps_per_round)
        return []

    def _teach(self, adversaries: list[_Adversary], data: TrainingSet, steps: int) -> None:
        for _ in range(steps if adversaries else 0):
            batch = data.draw()
            with torch.no_grad():
                mapped = standardised(self.transform(batch.unit))
            for one in adversaries:
                one.descent.step(functional.cross_entropy(one.detector(mapped), batch.group))


class _Adversary:
    def __init__(self, data: TrainingSet) -> None:
        self.detector = group_detector(data)
        self.descent = Descent([(self.detector, HEAD_LEARNING_RATE)])

    @torch.no_grad()
    def accuracy(self, mapped: Tensor, batch: Batch) -> float:
        return float((self.detector(mapped).argmax(1) == batch.group).float().mean())
