"""Whatever `model=` may name, opened for evaluation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from datamodules.errors import InputError
from datamodules.files import one_path
from mitigate.hardware import default_device
from mitigate.models.encoder import Encoder, EncoderSpec
from mitigate.models.loading import load_encoder
from mitigate.models.onnx_encoder import OnnxEncoder
from mitigate.models.onnx_metadata import PixelFormat
from mitigate.scoring.embed import EmbedSettings

MOST_AUTOMATIC_WORKERS = 8


class OpenModel(NamedTuple):
    """`encoder` is in eval mode, on the CPU. It is an `Encoder` unless it came from ONNX."""

    encoder: nn.Module
    image_size: int


def open_model(
    model: str | Path, image_size: int | None = None, pixels: PixelFormat | None = None
) -> OpenModel:
    """Open a run folder, a checkpoint, insightface's weights, `timm/NAME` or an `.onnx` file.

    `image_size` is for models that do not fix their own. `pixels` is for ONNX files.
    """
    path = one_path(model)
    if image_size is not None and (type(image_size) is not int or image_size < 1):
        raise InputError(f"image_size is '{image_size}': give a number of pixels.")
    encoder: Encoder | OnnxEncoder
    if path.suffix.lower() == ".onnx":
        encoder = OnnxEncoder(path, pixels, image_size)
        encoder.check_inference_mode()
    elif pixels is not None:
        raise InputError(f"the onnx settings apply only to an .onnx file, and {model} is none.")
    elif path.parent == Path("timm") and not path.exists():
        encoder = _pretrained_features(path.name, image_size)
    elif not path.exists():
        raise InputError(
            f"{model} does not exist: give a run folder, a file of weights, FILE.onnx or timm/NAME."
        )
    else:
        encoder = load_encoder(path)
        if image_size not in (None, encoder.image_size):
            raise InputError(f"{model} takes {encoder.image_size} pixels: leave image_size out.")
    return OpenModel(encoder.eval(), encoder.image_size)


def embed_settings(settings: Mapping[str, Any], image_size: int) -> EmbedSettings:
    """From a command's `device`, `batch_size` and `workers`. Null picks for this machine."""
    batch_size, workers = settings["batch_size"], settings["workers"]
    if workers is None:
        workers = min((os.process_cpu_count() or 1) // 4, MOST_AUTOMATIC_WORKERS)
    if type(batch_size) is not int or type(workers) is not int or batch_size < 1 or workers < 0:
        raise InputError("batch_size must be a whole number from 1, and workers one from 0.")
    return EmbedSettings(image_size, choose_device(settings["device"]), batch_size, workers)


def choose_device(name: str | None) -> torch.device:
    try:
        return default_device() if name is None else torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"device '{name}' is not usable here: try device=cpu.") from error


def _pretrained_features(name: str, image_size: int | None) -> Encoder:
    import timm  # takes seconds to import

    from mitigate.models.timm_encoder import TimmEncoder

    if image_size is None and name in timm.list_pretrained() + timm.list_models():
        defaults = timm.models.get_pretrained_cfg(name)
        image_size = defaults.input_size[-1] if defaults else None
    encoder = TimmEncoder(EncoderSpec(name, image_size or EncoderSpec.image_size), pretrained=True)
    # The neck that training adds starts out random, so the embedding is the pooled features.
    encoder.add_module("projection", nn.Identity())
    encoder.add_module("norm", nn.Identity())
    return encoder
