"""MAM, AM-V and D-AM-V (Fu and Damer 2022) from coarse maps: (faces, views, rows, columns)."""

from typing import NamedTuple

import torch
from torch import Tensor

from mitigate.explain.score_cam import activation_maps

# Full-size maps exist for this many pixels at a time: within cache on a CPU, few launches on a GPU.
CPU_CHUNK_PIXELS = 2**20
GPU_CHUNK_PIXELS = 2**25


class Moments(NamedTuple):
    """Float64, (size, size). `variance` divides by N − 1, and is NaN below two faces."""

    mean: Tensor
    variance: Tensor
    flat_maps: int


def faces_per_chunk(coarse: Tensor, size: int) -> int:
    pixels = CPU_CHUNK_PIXELS if coarse.is_cpu else GPU_CHUNK_PIXELS
    return max(1, pixels // (coarse.shape[1] * size * size))


def moments(coarse: Tensor, size: int) -> Moments:
    """Merge the chunks' moments as Chan et al. (1979) do."""
    mean = torch.zeros(size, size, dtype=torch.float64, device=coarse.device)
    squares, flat, count = torch.zeros_like(mean), mean.new_zeros(()), 0
    for chunk in coarse.split(faces_per_chunk(coarse, size)):
        maps = activation_maps(chunk, size).flatten(0, 1)
        flat += (maps.amax(dim=(1, 2)) == 0).sum()
        chunk_mean = maps.mean(dim=0)
        shift, share = chunk_mean - mean, len(maps) / (count + len(maps))
        squares += maps.sub_(chunk_mean).square_().sum(dim=0) + shift**2 * count * share
        mean += shift * share
        count += len(maps)
    variance = squares / (count - 1) if len(coarse) > 1 else torch.full_like(mean, torch.nan)
    return Moments(mean, variance, int(flat))


def variation(variance: Tensor, as_variance: bool) -> Tensor:
    """AM-V. The paper writes a variance, while its code and plots show the standard deviation."""
    return variance if as_variance else variance.sqrt()


def differential(amv: Tensor, reference_amv: Tensor) -> Tensor:
    """D-AM-V. The absolute value comes before the mirroring."""
    difference = (amv - reference_amv).abs_()
    return difference.flip(-1).add_(difference).div_(2)
