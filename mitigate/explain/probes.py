"""Correct one face's predicted weights with a few masked passes on that face.

The errors of the prediction are taken as a Gaussian process over the masks. Each probe is the
channel whose true weight would most reduce the variance of the finished map.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mitigate.explain.estimator import shrink
from mitigate.explain.score_cam import enlarge

# Shares of the error's variance, beside 1 for the part that similar masks have in common.
OWN_VARIANCE = 0.07
FACE_VARIANCE = 0.1
LAYOUT_SIDE = 4
TINY = 1e-12


def refine(
    weights: Tensor,
    masks: Tensor,
    activations: Tensor,
    score: Callable[[Tensor], Tensor],
    count: int,
) -> Tensor:
    """`score` gives the true weights of some channels of each face, both as (faces, count)."""
    channels, gains = _choose(masks, activations, count)
    for channel, true, gain in zip(channels.T, score(channels).T, gains.unbind(1), strict=True):
        weights = weights + gain * (true[:, None] - weights.gather(1, channel[:, None]))
    return weights


def _likeness(masks: Tensor) -> Tensor:
    """A Gaussian kernel as wide as a face's masks lie apart: (faces, channels, channels)."""
    lengths = masks.square().sum(dim=2, keepdim=True)
    distances = torch.baddbmm(lengths, masks, masks.mT, alpha=-2).add_(lengths.mT).clamp_min_(0)
    return distances.div_(-distances.mean(dim=(1, 2), keepdim=True).clamp_min(TINY)).exp_()


def _choose(masks: Tensor, activations: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The channels, and how far each one's error moves every weight: (faces, count, channels)."""
    # Errors that follow a mask's broad layout average out least over a group, so count it again.
    cells = torch.eye(masks[0, 0].numel(), device=masks.device).view(-1, *masks.shape[2:])
    blur = functional.adaptive_avg_pool2d(enlarge(cells, 4 * LAYOUT_SIDE), LAYOUT_SIDE).flatten(1)
    flat = masks.flatten(2)
    covariance = _likeness(flat).lerp_(_likeness(flat @ blur), 0.5).add_(FACE_VARIANCE)
    variance = covariance.diagonal(dim1=1, dim2=2).add_(OWN_VARIANCE).clone()
    # A map is stretched to span 0 to 1, so what a channel adds everywhere hardly matters.
    shapes = shrink(activations).flatten(2)
    shapes = shapes - shapes.mean(dim=2, keepdim=True)
    effects = covariance @ (shapes / shapes.abs().amax(dim=(1, 2), keepdim=True).clamp_min(TINY))

    faces = torch.arange(len(masks), device=masks.device)
    channels = faces.new_zeros(len(masks), count)
    factors = masks.new_zeros(len(masks), count, masks.shape[1])
    for step in range(count):
        benefit = (effects.square().sum(dim=2) / variance).scatter_(1, channels[:, :step], -1)
        best = channels[:, step] = benefit.argmax(dim=1)
        explained = (factors[faces, :step, best][:, None] @ factors[:, :step])[:, 0]
        deviation = variance[faces, best, None].sqrt()
        factor = factors[:, step] = (covariance[faces, best] - explained) / deviation
        effects.baddbmm_(factor[..., None], (effects[faces, best] / deviation)[:, None], alpha=-1)
        variance -= factor.square()
    return channels, factors / factors.gather(2, channels[..., None])
