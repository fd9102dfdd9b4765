"""Gradient Attention Balance Network, after Huang et al. (CVPR Workshops 2023).

The encoder learns to look at the same places in every group, and to do without those that it looks
at most. Built from the abstract and a description, without the paper's confidence balance loss.
"""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from mitigate.strategies.base import Needs, Setup, Step
from mitigate.strategies.graded import Graded
from mitigate.strategies.group_classifiers import confusion, group_loss, with_fixed_weights

DISCRIMINATOR_WIDTHS = (1, 16, 32, 64)


class Gabn(Graded):
    """`patch_size` is the side of an erased square, as a share of the image's."""

    needs = Needs(groups=True, second_derivative=True, image_gradient=True)

    confusion_weight: NonNegativeFloat = 0.1
    erased_weight: NonNegativeFloat = 1.0
    patches: Annotated[int, Field(ge=1, le=64)] = 6
    patch_size: Annotated[float, Field(gt=0, lt=1)] = 0.1

    def build(self, setup: Setup) -> None:
        self.discriminator = discriminator(setup.encoder.image_size, len(setup.group_sizes))
        for layer in setup.encoder.modules() if self.strength else ():
            # timm's fused attention has no second derivative.
            if hasattr(layer, "fused_attn"):
                layer.fused_attn = False  # type: ignore[assignment]

    def weights(self, step: Step) -> float:
        """Whole and erased faces share the loss. Adding them would double SGD's steps."""
        return 1 / (1 + self.strength * self.erased_weight)

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        maps = gradient_attention(step)
        side = max(round(self.patch_size * maps.shape[-1]), 1)
        hidden = patches_at_peaks(maps.detach(), self.patches, side)
        erased = step.again(step.images.masked_fill(hidden, 0))
        confused = confusion(with_fixed_weights(self.discriminator, maps))
        strength = self.strength * self.weights(step)
        return {
            "discriminator": group_loss(self.discriminator(maps.detach()), step.batch.group),
            "confusion": strength * self.confusion_weight * confused,
            "erased": strength * self.erased_weight * erased.identity_losses().mean(),
        }


def discriminator(side: int, groups: int) -> nn.Module:
    """It reads the whole last map, not its average, since the place is what matters."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(DISCRIMINATOR_WIDTHS):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
        layers.extend([convolution, nn.GroupNorm(4, outputs), nn.LeakyReLU(0.2)])
        side = (side + 1) // 2
    # Without the norm, SGD at the encoder's rate would overshoot on so many inputs.
    layers.extend([nn.Flatten(), nn.Linear(outputs * side**2, outputs), nn.LayerNorm(outputs)])
    return layers.extend([nn.LeakyReLU(0.2), nn.Linear(outputs, groups)])


def gradient_attention(step: Step) -> Tensor:
    """How much each pixel moves a face's lead over the mean class: (faces, 1, size, size), 0 to 1.

    The maps keep their graph, or a loss on them would train nothing.
    """
    centres = functional.normalize(step.head.centres.detach(), dim=1)
    # One product with the mean centre spares a pass over all classes in each derivative.
    lead = step.unit * (centres.index_select(0, step.batch.identity) - centres.mean(0))
    # The head's scale cancels below, and keeps a float16 gradient from vanishing.
    (slopes,) = torch.autograd.grad(step.head.scale * lead.sum(), step.images, create_graph=True)
    maps = slopes.abs().amax(1, keepdim=True)
    return maps / maps.amax((2, 3), keepdim=True).clamp_min(1e-12)


def patches_at_peaks(maps: Tensor, patches: int, side: int) -> Tensor:
    """True within a square round each of a map's highest pixels."""
    size = maps.shape[-1]
    peaks = maps.flatten(1).topk(patches).indices[..., None]
    line = torch.arange(size, device=maps.device) + side // 2
    rows, columns = ((line >= at) & (line < at + side) for at in (peaks // size, peaks % size))
    return (rows[..., :, None] & columns[..., None, :]).any(1, keepdim=True)
