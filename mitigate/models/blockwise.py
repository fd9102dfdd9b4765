"""A head's two large operations, in blocks that stay in cache and are computed again, not kept.

Both backward passes are differentiable in turn, which meta-gradients need.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# So many values stay in a CPU's cache from one operation to the next.
CACHED_VALUES = 2**19


def blocks(matrix: Tensor) -> list[slice]:
    """Runs of rows. A GPU takes all at once, as each further kernel has its price."""
    rows = max(CACHED_VALUES // matrix.shape[1], 1) if matrix.is_cpu else len(matrix)
    return [slice(start, start + rows) for start in range(0, len(matrix), rows)]


def margined_logits(cosines: Tensor, target: Tensor, identity: Tensor, scale: float) -> Tensor:
    """In the precision of `target`, which replaces each face's cosine to its own class."""
    logits = scale * cosines.to(target.dtype)
    return logits.scatter_(1, identity[:, None], scale * target[:, None])


class ClassCosines(torch.autograd.Function):
    """Of unit vectors to every centre. Autocast rounds the products only."""

    @staticmethod
    def forward(ctx: Any, unit: Tensor, centres: Tensor) -> Tensor:
        ctx.save_for_backward(unit, centres)
        dtype = functional.linear(unit, centres[:1]).dtype
        rounded, cosines = unit.to(dtype), unit.new_empty(len(unit), len(centres), dtype=dtype)
        for rows in blocks(centres):
            cosines[:, rows] = functional.linear(rounded, functional.normalize(centres[rows]))
        return cosines

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        unit, centres = ctx.saved_tensors
        rounded, of_unit = unit.to(gradient.dtype), torch.zeros_like(unit)
        of_centres = torch.empty_like(centres) if ctx.needs_input_grad[1] else None
        for rows in blocks(centres):
            inverse = centres[rows].norm(dim=1, keepdim=True).reciprocal()
            direction, part = centres[rows] * inverse, gradient[:, rows]
            of_unit += part @ direction.to(gradient.dtype)
            if of_centres is not None:
                pull = (part.T @ rounded).to(centres.dtype)
                along = (pull * direction).sum(1, keepdim=True)
                of_centres[rows] = pull.addcmul(direction, along, value=-1) * inverse
        return of_unit, of_centres


class MarginLosses(torch.autograd.Function):
    """The cross-entropy of each face's `margined_logits`."""

    @staticmethod
    def forward(
        ctx: Any, cosines: Tensor, target: Tensor, identity: Tensor, scale: float
    ) -> Tensor:
        ctx.save_for_backward(cosines, target, identity)
        ctx.scale, losses = scale, torch.empty_like(target)
        for rows in blocks(cosines):
            logits = margined_logits(cosines[rows], target[rows], identity[rows], scale)
            losses[rows] = functional.cross_entropy(logits, identity[rows], reduction="none")
        return losses

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        cosines, target, identity = ctx.saved_tensors
        of_cosines, of_target = torch.empty_like(cosines), torch.empty_like(target)
        for rows in blocks(cosines):
            own, slope = identity[rows, None], ctx.scale * gradient[rows, None]
            logits = margined_logits(cosines[rows], target[rows], identity[rows], ctx.scale)
            chances = logits.softmax(1)
            of_target[rows] = (slope * (chances.gather(1, own) - 1)).squeeze(1)
            of_cosines[rows] = (slope * chances).scatter_(1, own, 0)
        return of_cosines, of_target, None, None
