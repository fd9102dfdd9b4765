"""Embed a benchmark and explain it in the same pass."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batches import Batch, load_batches, network_input
from datamodules.faces import Benchmark, Faces
from datamodules.labels import Indices
from mitigate.distributed import gather_objects, rank, world_size
from mitigate.explain.estimator import WeightModel
from mitigate.explain.explanation import Explanation, Fidelity
from mitigate.explain.layers import Layer, find_layer
from mitigate.explain.mean_faces import MeanFaces
from mitigate.explain.sampling import VIEWS, make_plan, resolve_groups
from mitigate.explain.score_cam import VARIANTS, exact_maps, masked_scores, weighted_sum
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import fidelity, summarise
from mitigate.scoring.embed import EmbedSettings, embed, evaluating
from mitigate.scoring.embedded import EmbeddedFaces


def check_explainable(encoder: nn.Module, faces: Faces, settings: ExplainSettings) -> None:
    """Raise `InputError` for a wrong attribute, reference or layer. Needs `encoder.image_size`."""
    resolve_groups(faces, settings)
    device = next(encoder.parameters(), torch.empty(0)).device
    find_layer(encoder, settings.layer, EmbedSettings(encoder.image_size, device))


def embed_and_explain(
    encoder: nn.Module,
    benchmark: Benchmark,
    embed_settings: EmbedSettings,
    settings: ExplainSettings,
) -> tuple[EmbeddedFaces, Explanation]:
    """Every rank must call this, and gets the same result."""
    faces, size, batch_size = benchmark.faces, embed_settings.image_size, embed_settings.batch_size
    layer: Layer = find_layer(encoder, settings.layer, embed_settings)
    settings = replace(resolve_groups(faces, settings), layer=layer.name)
    plan = make_plan(faces, settings, layer.channels)

    def visit(rows: Indices, work: Callable[..., tuple[Tensor, ...]], step: int) -> list[Tensor]:
        batches = np.split(rows, range(step, len(rows), step))
        own = [batches[i] for i in np.array_split(range(len(batches)), world_size())[rank()]]
        parts = []
        with evaluating(encoder, embed_settings):
            for batch in load_batches(faces, own, size):
                images = network_input(batch.image.to(embed_settings.device))
                parts.append([value.cpu() for value in work(batch, images)])
        every = [part for shard in gather_objects(parts) for part in shard]
        return [torch.cat(column).to(embed_settings.device) for column in zip(*every, strict=True)]

    def probe(batch: Batch, images: Tensor) -> tuple[Tensor, ...]:
        embeddings, activations = layer.forward(encoder, images)
        generator = torch.Generator().manual_seed(int(batch.index[0]))
        channels = torch.randint(layer.channels, (len(images), 8), generator=generator)
        channels = channels.to(images.device)
        scores = masked_scores(encoder, images, embeddings, activations, channels, batch_size)
        return activations.take_along_dim(channels[:, :, None, None], 1), scores

    def check(batch: Batch, images: Tensor) -> tuple[Tensor, ...]:
        embeddings, activations = layer.forward(encoder, images)
        exact = exact_maps(encoder, images, embeddings, activations, batch_size)
        estimated = weighted_sum(model.predict(activations), activations)
        return estimated[:, None], activations.sum(dim=1)[:, None], exact[:, None]

    agreement = Fidelity(1.0)
    if settings.method == "fast":
        count = max(32, int(settings.fit_cost * VIEWS * len(plan.spare) / 9))
        model = WeightModel.fit(*visit(plan.spare[:count], probe, batch_size))
        checked = {name: rows for name, rows in plan.checked.items() if len(rows) > 1}
        agreement = Fidelity(reason="too few faces were checked")
        if settings.reference in checked and len(checked) > 1:
            stacks = visit(np.concatenate(list(checked.values())), check, 4)
            agreement = fidelity(*stacks, checked, size, settings)

    wanted = torch.zeros(len(faces), dtype=torch.bool)
    wanted[np.concatenate(list(plan.mapped.values()))] = True
    mean_faces = MeanFaces(faces, plan.mapped, size)
    parts = []

    def observe(batch: Batch, images: Tensor, embeddings: Tensor, mirrored: bool) -> None:
        if not mirrored:
            mean_faces.add(batch)
        keep = wanted[batch.index]
        if not keep.any():
            return
        activations = latest[0][keep]
        if settings.method == "fast":
            maps = weighted_sum(model.predict(activations), activations)
        else:
            variant = VARIANTS[settings.variant]
            maps = exact_maps(
                encoder, images[keep], embeddings[keep], activations, batch_size, variant
            )
        maps = maps.flip(2) if mirrored and settings.flip_back else maps
        parts.append((batch.index[keep], int(mirrored), maps.cpu()))

    with layer.recording() as latest:
        embedded = embed(encoder, benchmark, embed_settings, observe)
    parts = [part for shard in gather_objects(parts) for part in shard]
    coarse = torch.zeros(len(faces), VIEWS, *parts[0][2].shape[1:])
    for rows, view, maps in parts:
        coarse[rows, view] = maps
    groups, comparisons = summarise(
        coarse.to(embed_settings.device),
        plan.mapped,
        faces.identity,
        mean_faces.merged(),
        size,
        settings,
    )
    return embedded, Explanation(settings, groups, comparisons, agreement, faces.synthetic)
