"""Margin softmax heads: ArcFace (Deng 2019), CosFace (Wang 2018) and AdaFace (Kim 2022).

All share the target cosine cos(θ + angle) − cosine, and differ in how they set the two margins.
"""

import math
from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from mitigate.configurable import Configurable
from mitigate.distributed import gather
from mitigate.models.blockwise import ClassCosines, MarginLosses, margined_logits

CENTRE_STD = 0.01


@dataclass(frozen=True)
class Margin:
    """Per face or for all: radians added to the target's angle, and a cut from its cosine."""

    angle: Tensor | float = 0.0
    cosine: Tensor | float = 0.0

    def __add__(self, other: Margin) -> Margin:
        return Margin(self.angle + other.angle, self.cosine + other.cosine)


class Head(Configurable):
    scale: PositiveFloat = 64.0
    margin: NonNegativeFloat

    def build(self, embedding_size: int, classes: int) -> None:
        self.centres = nn.Parameter(CENTRE_STD * torch.randn(classes, embedding_size))

    def own_kind(self, amount: Tensor | float) -> Margin:
        """`amount` as the kind of margin that this head uses."""
        return Margin(cosine=amount)

    def base_margin(self, embeddings: Tensor) -> Margin:
        return self.own_kind(self.margin)

    def cosines(self, unit: Tensor) -> Tensor:
        """Against every class. This product is the only part that autocast may round."""
        return ClassCosines.apply(unit, self.centres)

    def unit_centres(self, classes: Tensor) -> Tensor:
        # A dense gradient is as large as all the centres, and a CPU is slow to clear that.
        chosen = functional.embedding(classes, self.centres, sparse=self.centres.is_cpu)
        return functional.normalize(chosen, dim=-1)

    def apply_margin(self, target: Tensor, margin: Margin) -> Tensor:
        angle = margin.angle + torch.zeros_like(target)
        # The floor bounds the slope of the root, which is infinite where |cos θ| = 1.
        sine = (1 - target.square()).clamp_min(1e-7).sqrt()
        turned = target * angle.cos() - sine * angle.sin()
        # Beyond π the cosine would rise again and reward a worse angle.
        past_pi = (angle > 0) & (target <= -angle.cos())
        return torch.where(past_pi, target - angle * angle.sin(), turned) - margin.cosine

    def logits(self, cosines: Tensor, margined_target: Tensor, identity: Tensor) -> Tensor:
        return margined_logits(cosines, margined_target, identity, self.scale)

    def losses(self, cosines: Tensor, margined_target: Tensor, identity: Tensor) -> Tensor:
        """Cross-entropy per face."""
        return MarginLosses.apply(cosines, margined_target, identity, self.scale)


class CosFace(Head):
    margin: NonNegativeFloat = 0.35


class ArcFace(Head):
    margin: NonNegativeFloat = 0.5

    def own_kind(self, amount: Tensor | float) -> Margin:
        return Margin(angle=amount)


class AdaFace(Head):
    """The embedding's norm stands for image quality, and shifts the margin between both kinds."""

    margin: NonNegativeFloat = 0.4
    concentration: NonNegativeFloat = 0.333
    momentum: PositiveFloat = 0.01

    def build(self, embedding_size: int, classes: int) -> None:
        super().build(embedding_size, classes)
        self.norm_mean = nn.Buffer(torch.tensor(20.0))
        self.norm_std = nn.Buffer(torch.tensor(100.0))

    def base_margin(self, embeddings: Tensor) -> Margin:
        norms = embeddings.detach().norm(dim=1).clamp(0.001, 100)
        if self.training:
            std, mean = torch.std_mean(gather(norms))
            self.norm_mean.lerp_(mean, self.momentum)
            self.norm_std.lerp_(std, self.momentum)
        standard = (norms - self.norm_mean) / (self.norm_std + 0.001)
        quality = (self.concentration * standard).clamp(-1, 1)
        return Margin(-self.margin * quality, self.margin * (1 + quality))

    def apply_margin(self, target: Tensor, margin: Margin) -> Tensor:
        angle = target.clamp(-1 + 1e-7, 1 - 1e-7).acos() + margin.angle
        return angle.clamp(0.001, math.pi - 0.001).cos() - margin.cosine
