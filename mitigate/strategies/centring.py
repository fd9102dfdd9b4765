"""The centre from which the strangers of every group look equally alike.

A network centres its embeddings on the training faces, and so on the largest group. The others lie
off centre, where any two faces have a higher cosine.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

# The mean of the top e × FMR of the scores lies near the threshold for that FMR, and is smoother.
TAIL_PER_FMR = torch.e
# The price of a move, whose unit is the groups' distances from their middle. Groups that lie
# together gain little from any centre, and one far from all of them would cost accuracy.
RIDGE = 1e-4


def even_centre(groups: Sequence[tuple[Tensor, Tensor]], fmr: float) -> Tensor:
    """Each group is its embeddings and their people."""
    means = torch.stack([embeddings.mean(0) for embeddings, _ in groups])
    middle = means.mean(0)
    directions = means - middle
    move = middle.new_zeros(len(directions), requires_grad=True)
    optimizer = torch.optim.LBFGS([move], tolerance_change=1e-12, line_search_fn="strong_wolfe")

    def unevenness() -> Tensor:
        optimizer.zero_grad()
        centre = middle + move @ directions
        tails = torch.stack([_tail(faces - centre, people, fmr) for faces, people in groups])
        loss = tails.var(correction=0) + RIDGE * move.square().sum()
        loss.backward()
        return loss

    optimizer.step(unevenness)
    return middle + move.detach() @ directions


def _tail(embeddings: Tensor, people: Tensor, fmr: float) -> Tensor:
    unit = functional.normalize(embeddings, dim=1)
    scores = (unit @ unit.T)[(people[:, None] != people).triu()]
    return scores.topk(int(TAIL_PER_FMR * fmr * len(scores)) + 1, sorted=False).values.mean()
