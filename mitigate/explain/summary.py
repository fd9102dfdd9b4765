"""Coarse maps of single faces to the maps and tests of groups."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.labels import UNKNOWN, Indices, Labels
from mitigate.explain.explanation import Comparison, GroupMaps
from mitigate.explain.moments import differential, moments, variation
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.significance import Sample, permutation_test


def summarise(
    coarse: Tensor,
    mapped: dict[str, Indices],
    identity: Labels | None,
    mean_faces: dict[str, NDArray[np.uint8]],
    size: int,
    settings: ExplainSettings,
) -> tuple[dict[str, GroupMaps], dict[str, Comparison]]:
    """`coarse` has a row for every face of the table, mapped or not."""
    samples, groups = {}, {}
    for name, rows in mapped.items():
        people = np.full(len(rows), UNKNOWN) if identity is None else identity.codes[rows]
        samples[name] = Sample(coarse[rows], people, moments(coarse[rows], size))
        mean, variance, flat_maps = samples[name].moments
        groups[name] = GroupMaps(
            len(rows),
            None if UNKNOWN in people else len(np.unique(people)),
            flat_maps,
            mean.float().cpu().numpy(),
            variation(variance, settings.variance).float().cpu().numpy(),
            mean_faces.get(name),
        )
    reference = str(settings.reference)
    comparisons = {}
    for name in (name for name in groups if name != reference):
        damv = differential(*(torch.from_numpy(groups[key].amv) for key in (name, reference)))
        if reason := _untestable(name, groups[name]) or _untestable(reference, groups[reference]):
            comparisons[name] = Comparison(damv.numpy(), np.zeros(damv.shape, bool), reason=reason)
        else:
            floor, p_value, regions = permutation_test(samples[name], samples[reference], settings)
            comparisons[name] = Comparison(damv.numpy(), regions, floor, p_value)
    return groups, comparisons


def _untestable(name: str, group: GroupMaps) -> str | None:
    if group.faces < 2:
        return f"{name} has one face, and variation takes two"
    if group.people is None:
        return f"the noise floor shuffles people, and faces of {name} have no identity"
    if group.people < 2:
        return f"the noise floor shuffles people, and {name} has only one"
    return None


def damv_correlation(
    estimated: dict[str, Tensor], exact: dict[str, Tensor], size: int, settings: ExplainSettings
) -> float:
    """Pearson's r over the pixels of D-AM-V, averaged over the groups other than the reference."""

    def damv(coarse: dict[str, Tensor]) -> list[Tensor]:
        amv = {
            name: variation(moments(maps, size).variance, settings.variance)
            for name, maps in coarse.items()
        }
        reference = amv.pop(str(settings.reference))
        return [differential(other, reference).flatten() for other in amv.values()]

    pairs = zip(damv(estimated), damv(exact), strict=True)
    return float(np.mean([float(torch.corrcoef(torch.stack(pair))[0, 1]) for pair in pairs]))
