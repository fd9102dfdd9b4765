"""What an ONNX model is to be given, and what an exported one says of itself."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from pydantic import PositiveInt, TypeAdapter

from datamodules.errors import InputError

KEY, FORMAT = "mitigate", 1


@dataclass(frozen=True)
class PixelFormat:
    """The network is given (pixel − mean) / std, for pixels from 0 to 255.

    The defaults are ours and insightface's. `mean` and `std` hold one value, or three in the order
    of `channels`.
    """

    channels: str = "rgb"
    mean: float | Sequence[float] = 127.5
    std: float | Sequence[float] = 127.5

    def __post_init__(self) -> None:
        if self.channels not in ("rgb", "bgr"):
            raise InputError(f"onnx.channels is '{self.channels}': choose rgb or bgr.")
        for name, values in (("mean", np.ravel(self.mean)), ("std", np.ravel(self.std))):
            if values.dtype.kind not in "if" or len(values) not in (1, 3):
                raise InputError(f"onnx.{name} needs one number, or three: one for each channel.")
        if not np.all(np.ravel(self.std) > 0):
            raise InputError("onnx.std must be above 0. For unscaled pixels, give mean 0, std 1.")
        if np.any(np.ravel(self.std) < 1):
            raise InputError(
                "onnx.std is below 1, as for torchvision's pixels from 0 to 1. Here they run to "
                "255: multiply onnx.mean and onnx.std by 255."
            )

    def __str__(self) -> str:
        return f"{self.channels.upper()} as (pixel − {self.mean}) / {self.std}"


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """sums_mirror: the graph itself adds the embeddings of a face and of its mirror image."""

    format: int = FORMAT
    backbone: str
    image_size: PositiveInt
    pixels: PixelFormat
    sums_mirror: bool
    calibrator: str | None

    def entries(self) -> dict[str, str]:
        return {KEY: json.dumps(asdict(self))}


def read_metadata(entries: Mapping[str, str], path: Path) -> Metadata | None:
    """None for a file that we did not export."""
    if KEY not in entries:
        return None
    try:
        stored = json.loads(entries[KEY])
        if stored["format"] <= FORMAT:
            return TypeAdapter(Metadata).validate_python(stored)
    except (ValueError, KeyError, TypeError, InputError) as error:
        raise InputError(f"the '{KEY}' metadata of {path} is damaged: export it again.") from error
    raise InputError(f"{path} was written by a later release of mitigate: upgrade to read it.")
