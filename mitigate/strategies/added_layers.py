"""What methods share that add layers to a trained network, and train those in a last stage."""

from typing import ClassVar

from pydantic import NonNegativeInt, PositiveFloat

from datamodules.sampling import Sampler
from mitigate.strategies.base import Setup, Stage, Strategy
from mitigate.training.settings import Optimizer


class AddedLayers(Strategy):
    """The recipe's optimiser was not chosen for new layers, so the stage has its own AdamW."""

    stage_name: ClassVar[str]
    epochs: NonNegativeInt = 3
    learning_rate: PositiveFloat = 1e-3

    def sampler(self) -> Sampler | None:
        return None

    def plan(self, stages: list[Stage], setup: Setup) -> list[Stage]:
        adam = Optimizer("adamw", self.learning_rate, weight_decay=0)
        own = Stage(self.stage_name, self.epochs, sampler=self.sampler(), optimizer=adam)
        return [*stages, own]

    def acts_in(self, stage: Stage) -> bool:
        return stage.name == self.stage_name
