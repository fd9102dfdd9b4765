"""What a few exact maps say about the estimated D-AM-V.

The D-AM-V of a few faces is mostly sampling noise, which the estimate follows less well than it
does a real difference. So their errors are also carried over to the D-AM-V of all the faces.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mitigate.explain.explanation import Fidelity, GroupMaps
from mitigate.explain.moments import differential
from mitigate.explain.sampling import VIEWS
from mitigate.explain.score_cam import activation_maps
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import damv_correlation

DRAWS = 100
TAIL = 0.05
TINY = 1e-6


class Checked(NamedTuple):
    """Coarse maps of the same faces in three ways: (faces, 1, rows, columns)."""

    estimated: Tensor
    equal_weights: Tensor
    exact: Tensor


def measure_fidelity(
    checked: dict[str, Checked], groups: dict[str, GroupMaps], settings: ExplainSettings
) -> Fidelity:
    reference = str(settings.reference)
    if not settings.checks_fidelity:
        return Fidelity(reason="the check is switched off")
    if reference not in checked or len(checked) < 2:
        return Fidelity(reason="the reference and another group need two faces checked, of four")
    estimated, equal, exact = (
        dict(zip(checked, maps, strict=True)) for maps in zip(*checked.values(), strict=True)
    )
    size, faces = len(groups[reference].amv), sum(map(len, exact.values()))
    correlation = damv_correlation(estimated, exact, size, settings)
    if np.isnan(correlation):
        return Fidelity(faces=faces, reason="D-AM-V is flat on the faces checked")

    random = np.random.default_rng(settings.seed)
    base = _amv_error(checked[reference], groups[reference], settings.variance, random)
    ranges = []
    for name in (name for name in checked if name != reference):
        own = _amv_error(checked[name], groups[name], settings.variance, random)
        difference = torch.from_numpy(groups[name].amv - groups[reference].amv)
        ranges.append(_correlation_range(difference, *map(torch.sub, own, base, strict=True)))
    low, high = np.mean(ranges, axis=0).tolist()
    return Fidelity(correlation, damv_correlation(equal, exact, size, settings), faces, low, high)


def _amv_error(
    checked: Checked, group: GroupMaps, as_variance: bool, random: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """AM-V's mean error, and draws of that mean's noise on these faces and on the whole group."""
    mam, amv, count = torch.from_numpy(group.mam), torch.from_numpy(group.amv), len(checked.exact)
    exact, estimated = (
        activation_maps(coarse[:, 0].cpu(), len(mam)).sub_(mam).square_()
        for coarse in (checked.exact, checked.estimated)
    )
    errors = exact - estimated
    if not as_variance:
        # A difference of variances, over the sum of their roots, is the difference of the roots.
        errors /= (amv + (amv.square() + errors.mean(dim=0)).clamp_min(0).sqrt()).clamp_min(TINY)
    mean = errors.mean(dim=0)
    multipliers = torch.from_numpy(random.standard_normal((DRAWS, count), np.float32))
    spread = torch.tensordot(multipliers, errors - mean, dims=1) / (count - 1) ** 0.5
    return mean, spread / count**0.5, spread / group.faces**0.5


def _correlation_range(
    difference: Tensor, error: Tensor, sample_noise: Tensor, group_noise: Tensor
) -> tuple[float, float]:
    """The sample's error is systematic in so far as it exceeds the sample's noise."""
    noise = sample_noise.square().mean(dim=(1, 2)).quantile(torch.tensor([TAIL, 1 - TAIL]))
    most, least = (1 - noise / error.square().mean().clamp_min(TINY**2)).clamp_min(0).sqrt()

    def correlations(errors: Tensor) -> Tensor:
        exact, estimated = (differential(difference, -shift) for shift in (errors, 0 * error))
        exact -= exact.mean(dim=(1, 2), keepdim=True)
        return torch.cosine_similarity(exact.flatten(1), (estimated - estimated.mean()).view(1, -1))

    # A face and its mirror image err alike at worst, and independently at best.
    worst = correlations(most * error + group_noise)
    best = correlations(least * error + group_noise / VIEWS**0.5)
    return float(worst.quantile(TAIL)), float(best.quantile(1 - TAIL))
