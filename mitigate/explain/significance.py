"""Is a D-AM-V more than sampling noise? A permutation test that shuffles people, not images.

Only people who bring equally many faces swap places. Otherwise a shuffle would even out the sizes
of the groups, have less noise than the real grouping, and raise false alarms.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.labels import Indices
from mitigate.explain.moments import Moments, differential, faces_per_chunk, variation
from mitigate.explain.score_cam import activation_maps
from mitigate.explain.settings import ExplainSettings

# A shuffle that repeats the real grouping must count as a tie, whatever float32 makes of it.
TIE = 1e-4
# People with the same quota make up shares of their two groups that differ by at most this factor.
MOST_IMBALANCE = 4


class Sample(NamedTuple):
    """One group's coarse maps, in random order, the person in each, and their moments."""

    coarse: Tensor
    people: Indices
    moments: Moments


class Significance(NamedTuple):
    floor: float
    p_value: float
    regions: NDArray[np.bool_]


def permutation_test(group: Sample, reference: Sample, settings: ExplainSettings) -> Significance:
    """Test the mean D-AM-V, and each pixel against the largest (Westfall and Young's max-T)."""
    amv = (variation(side.moments.variance, settings.variance) for side in (group, reference))
    whole = differential(*amv).float()
    shuffled = _shuffled_damv(group, reference, settings)
    rank = len(shuffled) - int(settings.level * len(shuffled))

    # Faces beyond a quota are not shuffled, so whatever they add to D-AM-V counts as noise.
    means = shuffled.mean(dim=(1, 2))
    means += (whole.mean() - means[0]).clamp_min(0)
    p_value = float((means >= whole.mean() * (1 - TIE)).double().mean())

    # Without a common scale, the pixels that vary most would set the bar for all.
    scale = shuffled.square().mean(dim=0).sqrt().clamp_min(torch.finfo(whole.dtype).tiny)
    observed = torch.minimum(whole, shuffled[0]) / scale
    bar = shuffled.div_(scale).amax(dim=(1, 2)).kthvalue(rank).values
    regions = (observed * (1 - TIE) > bar).cpu().numpy()
    return Significance(float(means.kthvalue(rank).values), p_value, regions)


def quotas(faces: Indices, inside: NDArray[np.bool_]) -> Indices:
    """How many of their `faces` each person brings: fewer, where that finds them partners."""

    def balanced(people: NDArray[np.bool_]) -> bool:
        low, high = sorted([people[inside].mean(), people[~inside].mean()])
        return bool(high <= MOST_IMBALANCE * low)

    quota = np.zeros_like(faces)
    for count in np.unique(faces)[::-1]:
        waiting = (quota == 0) & (faces >= count)
        if balanced(waiting) and balanced(faces < count):
            quota[waiting] = count
    return quota


def _shuffled_damv(group: Sample, reference: Sample, settings: ExplainSettings) -> Tensor:
    """D-AM-V of the real grouping, then of each shuffle: (1 + permutations, size, size)."""
    first, second = (np.unique(side.people, return_inverse=True)[1] for side in (group, reference))
    person = np.concatenate([first, second + first.max() + 1])
    inside = np.arange(person.max() + 1) <= first.max()
    quota = quotas(np.bincount(person), inside)
    order = np.argsort(person, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(person[order], person[order])
    kept = order[place < quota[person[order]]]

    random = np.random.default_rng(settings.seed)
    members = np.tile(inside, (settings.permutations + 2, 1))
    for count in np.unique(quota):
        members[1:-1, quota == count] = random.permuted(members[1:-1, quota == count], axis=1)
    # The last row holds everyone, so that the other side of each shuffle is a subtraction.
    members[-1] = True
    coarse = torch.cat([group.coarse, reference.coarse])[kept]
    sums = _member_sums(coarse, person[kept], members, reference.moments.mean.float())

    def amv(totals: Tensor, faces: int) -> Tensor:
        maps = faces * coarse.shape[1]
        squares = torch.addcmul(totals[:, 1], totals[:, 0], totals[:, 0], value=-1 / maps)
        return variation(squares.div_(maps - 1).clamp_min_(0), settings.variance)

    own = amv(sums[:-1], int(quota[inside].sum()))
    return differential(own, amv(sums[:-1].neg_().add_(sums[-1]), int(quota[~inside].sum())))


def _member_sums(
    coarse: Tensor, person: Indices, members: NDArray[np.bool_], centre: Tensor
) -> Tensor:
    """Sum the centred maps and their squares over each row of `members`: (rows, 2, size, size).

    `person` is sorted.
    """
    size, rows = len(centre), torch.from_numpy(members).to(coarse.device)
    sums = coarse.new_zeros(len(rows), 2 * size * size)
    starts = np.searchsorted(person, range(rows.shape[1] + 1))
    step = faces_per_chunk(coarse, size)
    for first in range(0, rows.shape[1], step):
        last = min(first + step, rows.shape[1])
        people = torch.arange(first, last, device=coarse.device)
        own = coarse.new_zeros(len(people), sums.shape[1])
        for start in range(starts[first], starts[last], step):
            faces = slice(start, min(start + step, starts[last]))
            maps = activation_maps(coarse[faces], size).sub_(centre)
            powers = torch.cat([maps.sum(dim=1), maps.square_().sum(dim=1)], dim=1)
            # A product, since `index_add_` sums in no fixed order on a GPU.
            whose = people[:, None] == torch.from_numpy(person[faces]).to(people)
            own.addmm_(whose.to(own), powers.flatten(1))
        sums.addmm_(rows[:, first:last].to(own), own)
    return sums.view(-1, 2, size, size)
