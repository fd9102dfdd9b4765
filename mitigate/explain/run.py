"""Embed a benchmark and explain it in the same pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from datamodules.batches import Batch
from datamodules.faces import Benchmark, Faces
from datamodules.labels import Indices
from mitigate.distributed import sum_over_ranks
from mitigate.explain.explanation import Explanation, Fidelity
from mitigate.explain.fast import FastScoreCam
from mitigate.explain.fidelity import measure_fidelity
from mitigate.explain.layers import find_layer
from mitigate.explain.mean_faces import MeanFaces
from mitigate.explain.passes import Passes
from mitigate.explain.sampling import VIEWS, make_plan, mapped_rows, resolve_groups
from mitigate.explain.score_cam import VARIANTS, Seen, exact_maps
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import summarise
from mitigate.hardware import has_native_bfloat16
from mitigate.models.encoder import Encoder
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.scoring.embedded import EmbeddedFaces


class FaceMaps(NamedTuple):
    """`coarse` is (faces, views, rows, columns), and zero for the faces that were not mapped."""

    embedded: EmbeddedFaces
    coarse: Tensor
    mean_faces: dict[str, NDArray[np.uint8]]


def check_explainable(encoder: Encoder, faces: Faces, settings: ExplainSettings) -> None:
    """Raise `InputError` for a wrong attribute, reference or layer."""
    resolve_groups(faces, settings)
    device = next(encoder.parameters()).device
    find_layer(encoder, settings.layer, EmbedSettings(encoder.image_size, device))


def explain(
    encoder: nn.Module, faces: Faces, embed_settings: EmbedSettings, settings: ExplainSettings
) -> Explanation:
    """Explain a finished model, reading only the faces that are mapped."""
    settings = resolve_groups(faces, settings)
    rows = np.sort(np.concatenate(list(mapped_rows(faces, settings).values())))
    encoder = encoder.to(embed_settings.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return embed_and_explain(encoder, Benchmark(faces.select(rows)), embed_settings, settings)[1]


def embed_and_explain(
    encoder: nn.Module,
    benchmark: Benchmark,
    embed_settings: EmbedSettings,
    settings: ExplainSettings,
) -> tuple[EmbeddedFaces, Explanation]:
    """Every rank must call this, and gets the same result on any number of them."""
    faces = benchmark.faces
    passes = prepare_passes(encoder, embed_settings, settings)
    settings = replace(resolve_groups(faces, settings), layer=passes.layer.name)
    mapped = mapped_rows(faces, settings)
    score_cam: Callable[[Seen], Tensor]
    if settings.method == "exact":
        batch_size, variant = passes.batch_size, VARIANTS[settings.variant]
        score_cam = partial(exact_maps, passes.masked, batch_size=batch_size, variant=variant)
    else:
        plan = make_plan(mapped, settings, passes.layer.channels)
        fast = FastScoreCam.fit(passes, faces, plan, settings.seed)
        score_cam, settings = fast.maps, replace(settings, probes=plan.probes)

    embedded, coarse, mean_faces = map_faces(passes, benchmark, mapped, score_cam)
    if settings.flip_back:
        coarse[:, 1] = coarse[:, 1].flip(-1)
    size = embed_settings.image_size
    with torch.autocast(coarse.device.type, enabled=False):
        groups, comparisons = summarise(coarse, mapped, faces.identity, mean_faces, size, settings)
        fidelity = Fidelity(correlation=1.0, low=1.0, high=1.0)
        if settings.method == "fast":
            fidelity = measure_fidelity(fast.check(faces, plan.checked, coarse), groups, settings)
    return embedded, Explanation(settings, groups, comparisons, fidelity, faces.synthetic)


def prepare_passes(
    encoder: nn.Module, embed_settings: EmbedSettings, settings: ExplainSettings
) -> Passes:
    layer = find_layer(encoder, settings.layer, embed_settings)
    # The other variants take a softmax of raw outputs, which magnifies bfloat16's rounding.
    may_round = settings.variant == "cosine" and not settings.float32
    bfloat16 = may_round and has_native_bfloat16(embed_settings.device)
    return Passes(encoder, layer, embed_settings, bfloat16)


def map_faces(
    passes: Passes,
    benchmark: Benchmark,
    mapped: dict[str, Indices],
    score_cam: Callable[[Seen], Tensor],
) -> FaceMaps:
    """Run the embedding pass, and keep a coarse map of both views of each `mapped` face.

    `score_cam` gets each face followed by its mirror image.
    """
    faces = benchmark.faces
    wanted = torch.zeros(len(faces), dtype=torch.bool)
    wanted[np.concatenate(list(mapped.values())).tolist()] = True
    mean_faces = MeanFaces(faces, mapped, passes.settings.image_size)
    coarse = torch.zeros(len(faces), VIEWS, *passes.layer.grid, device=passes.settings.device)

    views: list[Seen] = []

    def observe(batch: Batch, images: Tensor, embeddings: Tensor, mirrored: bool) -> None:
        views.append(Seen(images, embeddings, latest[0]))
        if not mirrored:
            mean_faces.add(batch)
            return
        if (keep := wanted[batch.index]).any():
            both = (torch.stack(pair, dim=1) for pair in zip(*views, strict=True))
            seen = Seen(*((x if keep.all() else x[keep]).flatten(0, 1) for x in both))
            coarse[batch.index[keep]] = score_cam(seen).unflatten(0, (-1, VIEWS))
        views.clear()

    with passes.layer.recording() as latest:
        embedded = embed(passes.encoder, benchmark, passes.settings, observe)
    # One rank wrote each row and the others hold zeros there, so the sum is exact.
    return FaceMaps(embedded, sum_over_ranks(coarse), mean_faces.merged())
