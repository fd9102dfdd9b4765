"""Progressive Cross Transformer, after Li et al. (2021), from its abstract and a description.

A second branch learns the group. After each stage, attention across the branches estimates the
part of either that the other explains, and subtracts it. The sizes of all new layers are ours.
"""

import math

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from mitigate.models.adapter import Adapter
from mitigate.models.encoder import Encoder, Side
from mitigate.models.small_cnn import layer
from mitigate.models.stages import Carrier, StageEnd, convolutional_stages
from mitigate.strategies.base import Needs, Setup, Stage, Step
from mitigate.strategies.graded import Graded
from mitigate.strategies.group_classifiers import group_loss

STAGES = 4
HEADS = 2
KEY_SIZE = 16
# Keys and values are pooled to this side at most: 56 × 56 places would need ten million weights.
KEY_GRID = 8


class CrossAttention(nn.Module):
    """Its own maps give the queries and the values, and the other branch's the keys."""

    def __init__(self, channels: int, other_channels: int, side: int) -> None:
        super().__init__()
        self.pool = nn.AvgPool2d(math.ceil(side / KEY_GRID), ceil_mode=True)
        self.query, self.key = (
            nn.Sequential(nn.GroupNorm(1, size), nn.Conv2d(size, HEADS * KEY_SIZE, 1))
            for size in (channels, other_channels)
        )
        self.value = nn.Conv2d(channels, HEADS * math.ceil(channels / HEADS), 1, bias=False)
        # So the network starts as the plain backbone, whose weights may be trained already.
        nn.init.zeros_(self.value.weight)

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        """Written out, because fused attention lacks the second derivative that others may need."""
        query, key, value = (
            maps.flatten(2).unflatten(1, (HEADS, -1))
            for maps in (self.query(own), self.key(self.pool(other)), self.value(self.pool(own)))
        )
        attention = (query.mT @ key / math.sqrt(KEY_SIZE)).softmax(-1)
        explained = (value @ attention.mT).flatten(1, 2)[:, : own.shape[1]]
        return explained.unflatten(2, own.shape[2:])


class Exchange(nn.Module):
    """One stage of the group branch, and the two attentions that follow the backbone's."""

    def __init__(
        self, end: StageEnd, inputs: int, outputs: int, stride: int, branch: Carrier[Tensor]
    ) -> None:
        super().__init__()
        self.branch, self.side = branch, end.side
        self.group_stage = nn.Sequential(layer(inputs, outputs, stride), layer(outputs, outputs, 1))
        self.in_identity = CrossAttention(end.channels, outputs, end.side)
        self.in_group = CrossAttention(outputs, end.channels, end.side)

    def after(self, _layer: nn.Module, _inputs: object, identity: Tensor) -> Tensor:
        group = self.group_stage(self.branch.value)
        if group.shape[2] != self.side:
            # Backbones round an odd side in different ways.
            group = functional.interpolate(group, self.side)
        self.branch.value = group - self.in_group(group, identity)
        return identity - self.in_identity(identity, group)


class CrossTransformer(Adapter):
    kind = "pct"

    def __init__(self, base: Encoder, groups: int, width: int) -> None:
        super().__init__(base, groups=groups, width=width)
        self.branch: Carrier[Tensor] = Carrier()
        self.exchanges = nn.ModuleList()
        last_of_each_size = {end.side: end for end in convolutional_stages(base, "pct")}
        channels, side = 3, base.image_size
        for index, end in enumerate(list(last_of_each_size.values())[-STAGES:]):
            outputs, stride = width * 2**index, max(round(side / end.side), 1)
            self.exchanges.append(exchange := Exchange(end, channels, outputs, stride, self.branch))
            end.layer.register_forward_hook(exchange.after)
            channels, side = outputs, end.side
        self.classifier = nn.Linear(channels, groups)

    def guided_trunk(self, images: Tensor, side: Side) -> Tensor:
        with self.branch.holding(images):
            features = self.base.guided_trunk(images, side)
            assert self.branch.value is not None
            side.outputs["pct/logits"] = self.classifier(self.branch.value.mean((2, 3)))
        return features


class Pct(Graded):
    """`strength` weights the group branch's loss; at 0 there is no such branch."""

    needs = Needs(groups=True, main_stage=True)

    width: PositiveInt = 16

    def adapt(self, setup: Setup) -> Encoder:
        if not self.strength:
            return setup.encoder
        return CrossTransformer(setup.encoder, len(setup.group_sizes), self.width)

    def frozen(self, stage: Stage, setup: Setup) -> list[nn.Module]:
        if not self.strength or self.acts_in(stage):
            return []
        adapter = CrossTransformer.within(setup.encoder)
        return [adapter.exchanges, adapter.classifier]

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        loss = group_loss(step.outputs["pct/logits"], step.batch.group)
        return {"group": self.strength * loss}
