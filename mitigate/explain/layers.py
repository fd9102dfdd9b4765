"""Find the layer to explain, and read its output as a stack of maps."""

import difflib
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from datamodules.errors import InputError
from mitigate.explain.score_cam import Seen
from mitigate.models.encoder import Encoder
from mitigate.scoring.embed import EmbedSettings, evaluating
from mitigate.scoring.embedded import Cosine


@dataclass(frozen=True)
class Layer:
    name: str
    module: nn.Module
    channels: int
    grid: tuple[int, int]

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Yields a list that holds the maps of the latest pass."""
        latest: list[Tensor] = []

        def keep(_module: nn.Module, _inputs: object, output: Tensor) -> None:
            # A copy, since the next layer may work in place.
            latest[:] = [as_maps(output).to(torch.float32, copy=True)]

        with self.module.register_forward_hook(keep):
            yield latest

    def see(self, encoder: nn.Module, images: Tensor) -> Seen:
        with self.recording() as latest:
            return Seen(images, encoder(images).float(), latest[0])


def as_maps(output: Tensor) -> Tensor:
    """Channels first, from a CNN's maps, Swin's channels-last maps or a ViT's tokens."""
    if output.ndim == 3:
        side = math.isqrt(output.shape[1])
        # Class and register tokens come first, and have no place in the image.
        output = output[:, -side * side :].unflatten(1, (side, side))
        return output.permute(0, 3, 1, 2)
    channels_last = output.shape[1] == output.shape[2] != output.shape[3]
    return output.permute(0, 3, 1, 2) if channels_last else output


def find_layer(encoder: nn.Module, name: str | None, settings: EmbedSettings) -> Layer:
    """By default a CNN's last feature map, or the tokens that enter a ViT's last attention."""
    if isinstance(encoder, Encoder) and encoder.scorer is not Cosine:
        raise InputError(
            "this model does not compare faces by the cosine of one embedding, on which "
            "Score-CAM's weights rest: it has no D-AM-V."
        )
    outputs = _spatial_outputs(encoder, settings, trunk_only=name is None)
    if not outputs:
        raise InputError(
            "this model has no layer whose feature map can be read. D-AM-V needs a PyTorch "
            "network, such as a run folder or insightface's weights; an ONNX file will not do."
        )
    default = list(outputs)[-1]
    if outputs[default].ndim == 3:
        # After the last attention, a class token no longer depends on the patch tokens.
        default = next((key for key in reversed(outputs) if key.endswith(".norm1")), default)
    name = default if name is None else name
    if name not in outputs:
        close = difflib.get_close_matches(name, outputs) or list(outputs)[-3:]
        raise InputError(
            f"layer '{name}' is not a layer of this model that runs once and gives a feature map. "
            f"Leave it out for the default, or try {', '.join(close)}."
        )
    _, channels, rows, columns = as_maps(outputs[name]).shape
    return Layer(name, encoder.get_submodule(name), channels, (rows, columns))


def _spatial_outputs(
    encoder: nn.Module, settings: EmbedSettings, trunk_only: bool
) -> dict[str, Tensor]:
    """Empty stand-ins for the outputs that have a layout in the image, in the order they appear."""
    seen: dict[str, list[Tensor]] = {}

    def note(name: str, _module: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim in (3, 4) and len(output) == 1:
            seen.setdefault(name, []).append(output.to("meta"))

    modules = [(name, module) for name, module in encoder.named_modules() if name]
    if not modules:
        return {}
    blank = torch.zeros(1, 3, settings.image_size, settings.image_size, device=settings.device)
    with evaluating(encoder, settings), ExitStack() as hooks:
        for name, module in modules:
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        (encoder.trunk if trunk_only and isinstance(encoder, Encoder) else encoder)(blank)
    return {
        name: outputs[0]
        for name, outputs in seen.items()
        if len(outputs) == 1 and min(as_maps(outputs[0]).shape[2:]) > 1
    }
