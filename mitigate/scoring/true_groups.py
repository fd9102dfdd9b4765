"""The second reading of a model that acts on a face's group: told the truth, not guessing it."""

from typing import NamedTuple

import torch
from torch import nn

from datamodules.faces import Benchmark
from datamodules.labels import UNKNOWN
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.scoring.embedded import EmbeddedFaces


class Reading(NamedTuple):
    """Embedded faces, and what their audit must say of them."""

    faces: EmbeddedFaces
    notes: list[str]


def readings(
    encoder: nn.Module,
    benchmark: Benchmark,
    settings: EmbedSettings,
    embedded: EmbeddedFaces | None = None,
) -> list[Reading]:
    """With the encoder told nothing and then, if it can be, told the true groups.

    `embedded` is the first of these passes, where it has been made already.
    """
    embedded = embedded or embed(encoder, benchmark, settings)
    if not (known := _known_groups(encoder)):
        return [Reading(embedded, [])]
    note = "This model acts on each face's group, which it predicts here."
    if (told := embed_with_true_groups(encoder, benchmark, settings)) is None:
        note += f" There is no audit with true groups: not every face is one of {', '.join(known)}."
        return [Reading(embedded, [note])]
    note += " The audit with true groups shows what its mistakes cost."
    return [Reading(embedded, [note]), Reading(told, [])]


def embed_with_true_groups(
    encoder: nn.Module, benchmark: Benchmark, settings: EmbedSettings
) -> EmbeddedFaces | None:
    """None unless some attribute puts every face in a group that the encoder knows."""
    known = _known_groups(encoder)
    place = {name.casefold(): code for code, name in enumerate(known)}
    for labels in benchmark.faces.attributes.values():
        told = labels.recoded([place.get(name.casefold(), UNKNOWN) for name in labels.names], known)
        if (told.codes != UNKNOWN).all():
            return embed(encoder, benchmark, settings, groups=torch.tensor(told.codes).long())
    return None


def _known_groups(encoder: nn.Module) -> tuple[str, ...]:
    return getattr(encoder, "known_groups", ())
