"""Reach into a convolutional backbone between its stages, for adapters that act there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from datamodules.errors import InputError
from mitigate.models.encoder import Encoder
from mitigate.scoring.embed import eval_mode
from mitigate.scoring.embedded import Cosine


@dataclass(frozen=True)
class StageEnd:
    """`layer` gives maps of (faces, channels, side, side). A forward hook on it can change them."""

    layer: nn.Module
    channels: int
    side: int


class Carrier[T]:
    """Takes a value past the backbone's own `forward`, to the layers inside, for one pass."""

    def __init__(self) -> None:
        self.value: T | None = None

    @contextmanager
    def holding(self, value: T) -> Iterator[None]:
        self.value = value
        try:
            yield
        finally:
            self.value = None


def blank_features(encoder: Encoder) -> Tensor:
    """The trunk's output for one grey face. It leaves the encoder as it was."""
    with eval_mode(encoder), torch.no_grad():
        return encoder.trunk(torch.zeros(1, 3, encoder.image_size, encoder.image_size))


def convolutional_stages(encoder: Encoder, method: str) -> list[StageEnd]:
    if encoder.scorer is not Cosine:
        raise InputError(f"{method} acts inside one backbone, and this model has several.")
    seen: list[tuple[nn.Module, object]] = []
    with ExitStack() as hooks:
        for end in (ends := encoder.stage_ends()):
            hooks.enter_context(end.register_forward_hook(lambda m, _, out: seen.append((m, out))))
        blank_features(encoder)
    stages = [
        StageEnd(layer, maps.shape[1], maps.shape[2])
        for layer, maps in seen
        if isinstance(maps, Tensor) and maps.ndim == 4 and maps.shape[2] == maps.shape[3]
    ]
    if not stages or [stage.layer for stage in stages] != ends:
        raise InputError(
            f"{method} acts on the feature maps of a convolutional network's stages, and "
            f"{encoder.spec.name} offers none. Choose an IResNet, small_cnn or a timm CNN."
        )
    return stages
