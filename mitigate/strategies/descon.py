"""DeSCon (arXiv 2608.12971): supervised contrast beside the head's loss, weighted by group.

Follows equations 2 to 4 of the paper.
"""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mitigate.strategies.base import Needs, Setup, Step
from mitigate.strategies.contrast import BatchPairs, batch_pairs, contrastive_losses
from mitigate.strategies.graded import Graded
from mitigate.strategies.reweight import equalising_weights


class Descon(Graded):
    """`negatives` are all strangers, those of the face's group, or the `hardest` of those."""

    needs = Needs(groups=True, mates=True)

    negatives: Literal["all", "group", "hard"] = "hard"
    hardest: PositiveInt = 10
    reweight: bool = True

    def build(self, setup: Setup) -> None:
        self.group_weights = nn.Buffer(equalising_weights(setup.group_sizes, float(self.reweight)))

    def weights(self, step: Step) -> Tensor:
        return self.group_weights[step.batch.group]

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        pairs = batch_pairs(step)
        rivals = pairs.mates | self._negatives(pairs)
        losses = contrastive_losses(step.head.scale * pairs.cosines, pairs.mates, rivals)
        return {"contrast": self.strength * (self.group_weights[pairs.group] * losses).mean()}

    def _negatives(self, pairs: BatchPairs) -> Tensor:
        chosen = pairs.strangers if self.negatives == "all" else pairs.strangers & pairs.same_group
        if self.negatives != "hard":
            return chosen
        cosines = pairs.cosines.detach().masked_fill(~chosen, -torch.inf)
        nearest = cosines.topk(min(self.hardest, len(cosines))).indices
        return chosen & torch.zeros_like(chosen).scatter(1, nearest, True)
