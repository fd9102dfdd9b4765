"""Loss reweighting: at strength 1, every group has the same share of the loss."""

from pydantic import NonNegativeFloat
from torch import Tensor, nn

from mitigate.strategies.base import Needs, Setup, Step, Strategy


class Reweight(Strategy):
    needs = Needs(groups=True)

    strength: NonNegativeFloat = 1.0

    def build(self, setup: Setup) -> None:
        sizes = setup.group_sizes
        weights = sizes.clamp_min(1) ** -self.strength
        # A mean weight of 1 leaves the learning rate as it was.
        self.group_weights = nn.Buffer(weights * (sizes.sum() / (weights * sizes).sum()))

    def weights(self, step: Step) -> Tensor:
        return self.group_weights[step.batch.group]
