"""A score-calibration regulariser for fine-tuning, after Kotwal and Marcel (WACV Workshops 2024).

One term holds each group's genuine and impostor scores to a preset distribution, and one draws
the groups together. Describing a distribution by its mean and deviation is our choice.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from datamodules.sampling import Sampler
from mitigate.distributed import gather
from mitigate.strategies.base import Epoch, Needs, Setup, Stage, Step, Strategy

STAGE = "score_calibration"
PRESET_FACES = 2048


class ScoreCalibration(Strategy):
    needs = Needs(groups=True, mates=True)

    epochs: NonNegativeInt = 3
    preset_weight: NonNegativeFloat = 10.0
    alignment_weight: NonNegativeFloat = 10.0
    images_per_identity: Annotated[int, Field(ge=2)] = 4
    learning_rate_factor: PositiveFloat = 0.02

    def build(self, setup: Setup) -> None:
        self.groups = len(setup.group_sizes)
        self.sampler = Sampler(balance=1, images_per_identity=self.images_per_identity)
        self.preset = nn.Buffer(torch.zeros(2, 2))

    def plan(self, stages: list[Stage], setup: Setup) -> list[Stage]:
        return [*stages, Stage(STAGE, self.epochs, None, self.sampler, self.learning_rate_factor)]

    def acts_in(self, stage: Stage) -> bool:
        return stage.name == STAGE

    def start_epoch(self, epoch: Epoch) -> None:
        """The preset is the mean over groups of what the starting model gives."""
        if epoch.number:
            return
        size = min(len(epoch.faces), PRESET_FACES)
        size -= size % self.images_per_identity
        rows = np.unique(self.sampler.draw(epoch.faces, size, np.random.default_rng(0))[0])
        faces = epoch.faces.select(rows)
        assert faces.identity is not None
        unit = epoch.embed(faces)
        labels = (faces.identity.codes, faces.group.codes, rows)
        identity, group, index = (torch.tensor(x, device=unit.device).long() for x in labels)
        self.preset.copy_(_mean(*score_moments(unit, identity, group, index, self.groups)))

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        columns = (step.unit, step.batch.identity, step.batch.group, step.batch.index)
        unit, identity, group, index = map(gather, columns)
        moments, present = score_moments(unit, identity, group, index, self.groups)
        from_preset = (present * (moments - self.preset).square()).sum()
        from_others = (present * (moments - _mean(moments, present)).square()).sum()
        return {
            "preset": self.preset_weight * from_preset,
            "alignment": self.alignment_weight * from_others,
        }


def score_moments(
    unit: Tensor, identity: Tensor, group: Tensor, index: Tensor, groups: int
) -> tuple[Tensor, Tensor]:
    """(group, genuine or impostor, mean or deviation), and which cells have two or more pairs."""
    scores = unit @ unit.T
    same_person = identity[:, None] == identity
    # An image drawn twice is no genuine pair.
    comparable = (group[:, None] == group) & (index[:, None] != index)
    kinds = torch.stack([comparable & same_person, comparable & ~same_person]).to(scores.dtype)
    members = functional.one_hot(group, groups).to(scores.dtype)
    count, total, squares = (
        (terms.sum(2) @ members).T for terms in (kinds, kinds * scores, kinds * scores.square())
    )
    mean = total / count.clamp_min(1)
    deviation = (squares / count.clamp_min(1) - mean.square()).clamp_min(1e-8).sqrt()
    # Each pair was counted in both orders.
    return torch.stack([mean, deviation], dim=2), (count >= 4)[..., None]


def _mean(moments: Tensor, present: Tensor) -> Tensor:
    return (present * moments).sum(0) / present.sum(0).clamp_min(1)
