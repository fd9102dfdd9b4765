"""An image-to-image module before a frozen network, after Kotwal and Marcel's DeFT (IJCB 2024).

It follows the outline in their survey: several encoder heads, mixed by soft weights that are
inferred from the image. The layers, the residual form and the loss are ours.
"""

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from mitigate.models.adapter import Adapter
from mitigate.models.encoder import Encoder, Side
from mitigate.models.small_cnn import layer
from mitigate.strategies.added_layers import AddedLayers
from mitigate.strategies.base import Needs, Setup, Stage, Step
from mitigate.strategies.group_classifiers import group_loss

GATE_WIDTH = 16


class Transformation(nn.Module):
    """Adds a mixture of the heads' outputs to an image. It starts as the identity."""

    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            layer(3, GATE_WIDTH, stride=2),
            layer(GATE_WIDTH, 2 * GATE_WIDTH, stride=2),
            layer(2 * GATE_WIDTH, 4 * GATE_WIDTH, stride=2),
            layer(4 * GATE_WIDTH, 4 * GATE_WIDTH, stride=2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(4 * GATE_WIDTH, heads),
        )
        self.heads = nn.ModuleList(_head(width) for _ in range(heads))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The new images, and the logits of the heads' weights."""
        logits = self.gate(images).to(images.dtype)
        shares = logits.softmax(1)[:, :, None, None, None].unbind(1)
        changes = (share * head(images) for share, head in zip(shares, self.heads, strict=True))
        return sum(changes, images), logits


class Transformed(Adapter):
    kind = "deft"

    def __init__(self, base: Encoder, heads: int, width: int) -> None:
        super().__init__(base, heads=heads, width=width)
        self.transformation = Transformation(heads, width)

    def guided_trunk(self, images: Tensor, side: Side) -> Tensor:
        # It rests only before its own stage, where it is still the identity and can be skipped.
        if self.transformation.training or not self.training:
            images, side.outputs["deft_gate"] = self.transformation(images)
        return self.base.guided_trunk(images, side)


class Deft(AddedLayers):
    """One head for each group."""

    needs = Needs(groups=True, last=True)
    stage_name = Transformed.kind

    width: PositiveInt = 16
    group_weight: NonNegativeFloat = 0.1

    def adapt(self, setup: Setup) -> Encoder:
        if not self.epochs:
            return setup.encoder
        return Transformed(setup.encoder, len(setup.group_sizes), self.width)

    def plan(self, stages: list[Stage], setup: Setup) -> list[Stage]:
        self.earlier = {stage.name for stage in stages}
        return super().plan(stages, setup)

    def frozen(self, stage: Stage, setup: Setup) -> list[nn.Module]:
        if not self.epochs:
            return []
        adapter = Transformed.within(setup.encoder)
        if stage.name in self.earlier:
            return [adapter.transformation]
        return [adapter.base, setup.head] if self.acts_in(stage) else []

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        loss = group_loss(step.outputs["deft_gate"], step.batch.group)
        return {"gate": self.group_weight * loss}


def _head(width: int) -> nn.Module:
    last = nn.Conv2d(width, 3, 3, padding=1)
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    middle = nn.Conv2d(width, width, 3, padding=2, dilation=2)
    return nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), middle, nn.ReLU(), last)
