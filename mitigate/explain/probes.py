"""Correct one face's predicted weights with a few masked passes on that face.

The errors of the prediction are taken as a Gaussian process over the masks. Each probe is the
channel whose true weight would most reduce the variance of the finished map.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from mitigate.explain.estimator import shrink

# Shares of the error's variance, beside 1 for the part that similar masks have in common.
OWN_VARIANCE = 0.1
FACE_VARIANCE = 0.1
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


def _choose(masks: Tensor, activations: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The channels, and how far each one's error moves every weight: (faces, count, channels)."""
    flat = masks.flatten(2)
    distances = torch.cdist(flat, flat).square_()
    width = distances.mean(dim=(1, 2), keepdim=True).clamp_min(TINY)
    covariance = distances.div_(-width).exp_().add_(FACE_VARIANCE)
    variance = covariance.diagonal(dim1=1, dim2=2).add_(OWN_VARIANCE).clone()
    # A map is stretched to span 0 to 1, so what a channel adds everywhere hardly matters.
    shapes = shrink(activations).flatten(2)
    shapes = shapes - shapes.mean(dim=2, keepdim=True)
    effects = covariance @ (shapes / shapes.abs().amax(dim=(1, 2), keepdim=True).clamp_min(TINY))

    faces = torch.arange(len(masks), device=masks.device)
    channels = faces.new_zeros(len(masks), count)
    factors = flat.new_zeros(len(masks), count, masks.shape[1])
    for step in range(count):
        benefit = (effects.square().sum(dim=2) / variance).scatter_(1, channels[:, :step], -1)
        best = channels[:, step] = benefit.argmax(dim=1)
        explained = (factors[faces, :step, best][:, None] @ factors[:, :step])[:, 0]
        deviation = variance[faces, best, None].sqrt()
        factor = factors[:, step] = (covariance[faces, best] - explained) / deviation
        effects.baddbmm_(factor[..., None], (effects[faces, best] / deviation)[:, None], alpha=-1)
        variance -= factor.square()
    return channels, factors / factors.gather(2, channels[..., None])
