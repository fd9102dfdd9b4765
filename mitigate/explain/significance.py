"""Is a D-AM-V more than sampling noise? A permutation test that shuffles people, not images."""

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


class Sample(NamedTuple):
    """One group's coarse maps, the person in each, and their moments."""

    coarse: Tensor
    people: Indices
    moments: Moments


class Significance(NamedTuple):
    floor: float
    p_value: float
    regions: NDArray[np.bool_]


def permutation_test(group: Sample, reference: Sample, settings: ExplainSettings) -> Significance:
    """Test the mean D-AM-V, and each pixel against the largest (Westfall and Young's max-T)."""
    damv = _shuffled_damv(group, reference, settings)
    means = damv.mean(dim=(1, 2))
    p_value = float((means >= means[0] * (1 - TIE)).double().mean())
    # Without a common scale, the pixels that vary most would set the bar for all.
    damv /= damv.square().mean(dim=0).sqrt().clamp_min(torch.finfo(damv.dtype).tiny)
    rank = len(damv) - int(settings.level * len(damv))
    bar = damv.amax(dim=(1, 2)).kthvalue(rank).values
    regions = (damv[0] * (1 - TIE) > bar).cpu().numpy()
    return Significance(float(means.kthvalue(rank).values), p_value, regions)


def _shuffled_damv(group: Sample, reference: Sample, settings: ExplainSettings) -> Tensor:
    """D-AM-V of the real grouping, then of each shuffle: (1 + permutations, size, size)."""
    first, second = (np.unique(side.people, return_inverse=True)[1] for side in (group, reference))
    person = np.concatenate([first, second + first.max() + 1])
    order = np.argsort(person, kind="stable")
    coarse = torch.cat([group.coarse, reference.coarse])[order]
    real = np.arange(person.max() + 1) <= first.max()
    shuffles = np.random.default_rng(settings.seed).permuted(
        np.broadcast_to(real, (settings.permutations, len(real))), axis=1
    )
    # The last row holds everyone, so that the other side of each shuffle is a subtraction.
    members = torch.from_numpy(np.vstack([real, shuffles, np.ones_like(real)])).to(coarse)

    share = len(first) / len(person)
    centre = torch.lerp(reference.moments.mean, group.moments.mean, share).float()
    spread = torch.lerp(reference.moments.variance, group.moments.variance, share)
    spread += share * (1 - share) * (group.moments.mean - reference.moments.mean) ** 2
    sums, likeness = _member_sums(coarse, person[order], members, centre, spread.float())

    faces = torch.from_numpy(np.bincount(person)).to(coarse)
    noise = torch.zeros_like(members[:-1, 0])
    amv = []
    for side, totals in ((members[:-1], sums[:-1]), (1 - members[:-1], sums[-1] - sums[:-1])):
        count = side @ faces
        noise += (count + likeness * (side @ (faces * (faces - 1)))) / count**2
        maps = (count * coarse.shape[1])[:, None, None]
        variance = (totals[:, 1] - totals[:, 0] ** 2 / maps).div_(maps - 1).clamp_min_(0)
        amv.append(variation(variance, settings.variance))
    # Where one group has more images a person, a shuffle evens out the image counts and so has
    # less noise than the real grouping. Unscaled, that would raise false alarms.
    return differential(*amv).mul_((noise[0] / noise).sqrt()[:, None, None])


def _member_sums(
    coarse: Tensor, person: Indices, members: Tensor, centre: Tensor, spread: Tensor
) -> tuple[Tensor, float]:
    """Sum the centred maps and their squares over each row of `members`: (rows, 2, size, size).

    Also gives the correlation of the squares between two faces of a person. `person` is sorted.
    """
    size, views = len(centre), coarse.shape[1]
    sums = coarse.new_zeros(len(members), 2 * size * size)
    face_scatter, person_scatter = coarse.new_zeros(2, dtype=torch.float64)
    faces = np.bincount(person)
    starts = np.concatenate([[0], faces.cumsum()])
    step = faces_per_chunk(coarse, size)
    for first in range(0, len(faces), step):
        last = min(first + step, len(faces))
        people = torch.arange(first, last, device=coarse.device)
        own = coarse.new_zeros(len(people), 2, size, size)
        for start in range(starts[first], starts[last], step):
            rows = slice(start, min(start + step, starts[last]))
            maps = activation_maps(coarse[rows], size).sub_(centre)
            powers = torch.stack([maps.sum(dim=1), maps.square_().sum(dim=1)], dim=1)
            face_scatter += (powers[:, 1] - views * spread).square_().sum()
            whose = people[:, None] == torch.from_numpy(person[rows]).to(people)
            own.flatten(1).addmm_(whose.to(own), powers.flatten(1))
        expected = torch.from_numpy(faces[first:last]).to(own)[:, None, None] * views * spread
        person_scatter += (own[:, 1] - expected).square_().sum()
        sums.addmm_(members[:, first:last], own.flatten(1))
    pairs = int((faces * (faces - 1)).sum())
    likeness = (person_scatter - face_scatter) / pairs / (face_scatter / len(person))
    return sums.view(-1, 2, size, size), float(likeness.nan_to_num(0, 0, 0).clamp(0, 1))
