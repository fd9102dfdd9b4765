"""FSCL and FSCL+ (Park et al., CVPR 2022): contrast with strangers of the same group only.

Follows the loss in sungho-CoolG/FSCL, with people as its classes. A face's positives are its
mates in a P×K batch, not a second view of it, and the term is added to the head's loss.
"""

from pydantic import PositiveFloat
from torch import Tensor

from mitigate.strategies.base import Needs, Step
from mitigate.strategies.contrast import BatchPairs, batch_pairs, contrastive_losses
from mitigate.strategies.graded import Graded


class Fscl(Graded):
    needs = Needs(groups=True, mates=True)

    temperature: PositiveFloat = 0.1
    plus: bool = True

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        pairs = batch_pairs(step)
        # The shift cancels, except for a face without strangers, whose loss it keeps above 0.
        logits = (pairs.cosines - 1) / self.temperature
        positives, anchors = _equal_cells(pairs) if self.plus else (pairs.mates, pairs.mates.any(1))
        losses = contrastive_losses(logits, positives, pairs.strangers & pairs.same_group)
        return {"contrast": self.strength * (anchors * losses).sum() / anchors.sum().clamp_min(1)}


def _equal_cells(pairs: BatchPairs) -> tuple[Tensor, Tensor]:
    """Weights of positives and of anchors, by which each (person, group) cell counts alike.

    The authors' classes occur in every group, so that equal cells make equal groups. People
    do not, and the groups take a second division.
    """
    mates, same_group = (mask.to(pairs.cosines.dtype) for mask in (pairs.mates, pairs.same_group))
    mates_in_group_of = mates @ same_group
    anchors = pairs.mates.any(1) / (mates_in_group_of.diagonal() + 1)
    cells_in_group = same_group @ anchors
    return (
        mates / mates_in_group_of.clamp_min(1),
        anchors / cells_in_group.where(cells_in_group > 0, 1),
    )
