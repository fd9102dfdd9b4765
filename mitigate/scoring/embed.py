"""The embedding pass that every evaluation shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from datamodules.batches import Batch, load_batches, network_input
from datamodules.errors import InputError
from datamodules.faces import Benchmark
from mitigate.distributed import gather_objects, own_batches
from mitigate.scoring.embedded import Cosine, EmbeddedFaces

# Called after each forward pass with the batch, the network's input and output, and whether the
# input was mirrored.
Observer = Callable[[Batch, Tensor, Tensor, bool], None]
# Beyond this, an IResNet's maps leave a CPU's cache, and a face takes up to twice as long.
CPU_BATCH_PIXELS = 2**17


@dataclass(frozen=True)
class EmbedSettings:
    """
    bfloat16: applies inside the network only, and is for monitoring, not for final figures.
    progress: show a bar, on a terminal.
    """

    image_size: int
    device: torch.device
    batch_size: int = 64
    workers: int = 0
    bfloat16: bool = False
    progress: bool = False

    @property
    def faces_at_once(self) -> int:
        if self.device.type != "cpu":
            return self.batch_size
        return min(max(CPU_BATCH_PIXELS // self.image_size**2, 2), self.batch_size)


@contextmanager
def eval_mode(encoder: nn.Module) -> Iterator[None]:
    """Each submodule gets its own mode back, as some stay frozen."""
    modes = [(module, module.training) for module in encoder.modules()]
    encoder.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def evaluating(encoder: nn.Module, settings: EmbedSettings) -> Iterator[None]:
    with (
        eval_mode(encoder),
        torch.no_grad(),
        torch.autocast(settings.device.type, torch.bfloat16, enabled=settings.bfloat16),
        # cuDNN would otherwise round float32 convolutions to ten bits.
        torch.backends.cudnn.flags(enabled=True, allow_tf32=settings.bfloat16),
    ):
        yield


def embed(
    encoder: nn.Module,
    benchmark: Benchmark,
    settings: EmbedSettings,
    observer: Observer | None = None,
    groups: Tensor | None = None,
    mirror: bool = True,
) -> EmbeddedFaces:
    """Sum the embeddings of each face and its mirror image. Every rank gets all the rows.

    `groups` gives the encoder each face's place in its `known_groups`.
    """
    faces = benchmark.faces
    mirror = mirror and not getattr(encoder, "sums_mirror", False)
    own = own_batches(np.arange(len(faces)), settings.faces_at_once)
    parts = []
    hidden = None if settings.progress else True
    bar = tqdm(total=sum(map(len, own)), unit=" faces", leave=False, delay=1, disable=hidden)
    with evaluating(encoder, settings), bar:
        for batch in load_batches(faces, own, settings.image_size, settings.workers):
            images = network_input(batch.image.to(settings.device, non_blocking=True))
            views = []
            given = () if groups is None else (groups[batch.index].to(settings.device),)
            for mirrored in (False, True) if mirror else (False,):
                inputs = images.flip(3) if mirrored else images
                views.append(encoder(inputs, *given).float())
                if observer is not None:
                    observer(batch, inputs, views[-1], mirrored)
            parts.append(torch.stack(views).sum(0))
            bar.update(len(images))
    shards = gather_objects(torch.cat(parts).cpu() if parts else None)
    embeddings = torch.cat([shard for shard in shards if shard is not None])
    if len(broken := (~embeddings.isfinite().all(dim=1)).nonzero()):
        name = faces.source.name(int(faces.numbers[int(broken[0])]))
        raise InputError(f"the model gives NaN or infinity for {len(broken)} faces, first {name}.")
    return EmbeddedFaces(
        embeddings.to(settings.device),
        faces.identity,
        faces.attributes,
        benchmark.pairs,
        faces.synthetic,
        getattr(encoder, "scorer", Cosine),
    )
