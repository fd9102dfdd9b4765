"""Build an encoder by name, or load one from a run folder or a file of weights."""

import pickle
import warnings
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from datamodules.errors import InputError
from datamodules.files import one_path
from mitigate.models.adapter import rebuild
from mitigate.models.encoder import Encoder, EncoderSpec
from mitigate.models.iresnet import BLOCKS, IResNet
from mitigate.models.small_cnn import SmallCnn
from mitigate.training.folder import RunFolder

CHECKPOINT_FORMAT = 1


def build_encoder(spec: EncoderSpec, pretrained: bool = False) -> Encoder:
    return reduce(rebuild, spec.adapters, _backbone(replace(spec, adapters=()), pretrained))


def _backbone(spec: EncoderSpec, pretrained: bool) -> Encoder:
    if spec.name not in (*BLOCKS, "small_cnn"):
        from mitigate.models.timm_encoder import TimmEncoder  # timm takes seconds to import

        return TimmEncoder(spec, pretrained)
    if pretrained:
        raise InputError(f"{spec.name} has no weights to download: give a file with weights=FILE.")
    return IResNet(spec) if spec.name in BLOCKS else SmallCnn(spec)


def checkpoint_file(path: Path) -> Path:
    """A folder stands for its run's last checkpoint."""
    file = RunFolder(path).checkpoint if one_path(path).is_dir() else path
    if path.is_dir() and not file.is_file():
        runs = (inner for inner in sorted(path.iterdir()) if RunFolder(inner).checkpoint.is_file())
        if found := next(chain(runs, sorted(path.glob("*.onnx"))), None):
            raise InputError(f"{path} is not a run folder. Name one model in it, such as {found}.")
    if not file.is_file():
        raise InputError(f"{file} does not exist: give a run folder or a file of weights.")
    return file


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read tensors and plain values only."""
    file = checkpoint_file(path)
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*looks like a TorchScript archive")
            stored = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, SafetensorError) as error:
        raise InputError(
            f"{file} is damaged, or holds more than tensors and plain data. If it is a whole "
            "pickled model or TorchScript, export it to ONNX."
        ) from error
    if not isinstance(stored, dict):
        raise InputError(f"{file} holds no named weights.")
    if "mitigate" in stored and stored["mitigate"]["format"] > CHECKPOINT_FORMAT:
        raise InputError(f"{file} was written by a later release of mitigate: upgrade to read it.")
    return stored


def load_encoder(path: Path, spec: EncoderSpec | None = None) -> Encoder:
    """A run's encoder or insightface's IResNet, in eval mode. `spec` overrides the stored one."""
    stored = read_checkpoint(path)
    if "mitigate" in stored:
        weights = _under("encoder.", stored["state_dict"])
        own = EncoderSpec(**stored["mitigate"]["encoder"])
        if spec is not None and own.adapters != spec.adapters:
            kinds = " and ".join(adapter.kind for adapter in own.adapters)
            raise InputError(f"{kinds} changed the network in {path}: start from a plain backbone.")
        spec = spec or own
    else:
        weights = _under("module.", stored) or stored
        spec = spec or _iresnet_spec(weights, path)
    encoder = build_encoder(spec)
    try:
        encoder.load_state_dict(weights)
    except RuntimeError as error:
        first_fault = str(error).splitlines()[1].strip()[:200]
        raise InputError(
            f"the weights in {path} do not fit the backbone {spec.name} at {spec.image_size} "
            f"pixels: {first_fault}"
        ) from error
    return encoder.eval()


def _under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def _iresnet_spec(weights: dict[str, Tensor], path: Path) -> EncoderSpec:
    blocks = tuple(
        len({key.split(".")[0] for key in _under(f"layer{stage}.", weights)})
        for stage in range(1, 5)
    )
    for name, expected in BLOCKS.items():
        if blocks == expected and "fc.weight" in weights:
            return EncoderSpec(name, embedding_size=len(weights["fc.weight"]))
    raise InputError(
        f"{path} is neither a mitigate checkpoint nor insightface's IResNet-18, 34, 50 or 100. "
        "For another network, export it to ONNX."
    )
