"""An ONNX file as an encoder, run by onnxruntime."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.errors import InputError
from mitigate.models.onnx_metadata import PixelFormat, read_metadata

DEFAULT_IMAGE_SIZE = 112
# SphereFace's crop. ArcFace's is the same with 8 more pixels on the left and on the right.
NARROW_CROP = [112, 96]
# Of an embedding's length. Dynamic quantisation moves it by about 0.01, batch statistics by 1.
MOST_CHANGE_WITH_BATCH = 0.3
INPUT_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}


class OnnxEncoder(nn.Module):
    """Takes what every encoder takes: RGB in [-1, 1], (batch, 3, size, size).

    `pixels` is for files that do not record their own.
    """

    def __init__(
        self,
        path: Path,
        pixels: PixelFormat | None = None,
        image_size: int | None = None,
        providers: Sequence[str] = ("CUDAExecutionProvider", "CPUExecutionProvider"),
    ) -> None:
        import onnxruntime

        super().__init__()
        if not path.is_file():
            raise InputError(f"{path} does not exist: give an ONNX file.")
        options = onnxruntime.SessionOptions()
        # onnxruntime would count the machine's cores, not those that this job was given.
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4
        available = onnxruntime.get_available_providers()
        providers = [provider for provider in providers if provider in available]
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"onnxruntime cannot load {path}: {error}") from error
        self.path = path
        self.metadata = read_metadata(self.session.get_modelmeta().custom_metadata_map, path)
        self.pixels, self.sums_mirror = pixels or PixelFormat(), False
        if self.metadata is not None:
            if pixels not in (None, self.metadata.pixels):
                raise InputError(f"{path} takes {self.metadata.pixels}: leave out onnx settings.")
            self.pixels, self.sums_mirror = self.metadata.pixels, self.metadata.sums_mirror
            image_size = image_size or self.metadata.image_size
        self._read_input(image_size)

    @property
    def calibrator(self) -> str | None:
        """The name of the one that was folded in."""
        return self.metadata.calibrator if self.metadata else None

    def notes(self) -> list[str]:
        """For an audit."""
        columns = "the middle 96 columns of each face, in " if self.trimmed else ""
        given = f"The ONNX model was given {columns}{self.pixels}"
        if self.metadata is None:
            return [
                f"{given}. If it was trained otherwise, every figure here is off: set "
                "onnx.channels, onnx.mean and onnx.std."
            ]
        folded = (
            f"It holds the calibrator {self.calibrator}. The figures are optimistic if that was "
            "fitted on these people, which the file does not record."
        )
        return [f"{given}, as it records.", *[folded] * (self.calibrator is not None)]

    def check_inference_mode(self) -> None:
        """A network that was exported in training mode runs, and gives wrong figures."""
        noise = torch.rand(1, 3, 7, 7, generator=torch.Generator().manual_seed(0))
        image = functional.interpolate(2 * noise - 1, self.image_size, mode="bilinear")
        first, beside_white = (
            self(torch.cat([image, other]))[0] for other in (-image, torch.ones_like(image))
        )
        if (first - beside_white).norm() > MOST_CHANGE_WITH_BATCH * first.norm():
            raise InputError(
                f"in {self.path}, an image's embedding depends on the rest of its batch, as with "
                "batch norm in training mode. Export it in eval mode."
            )

    def _read_input(self, image_size: int | None) -> None:
        inputs = self.session.get_inputs()
        shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
        colour = len(shape) == 4 and (shape[1] in (3, None) or shape[3] == 3)
        if len(inputs) != 1 or not colour or inputs[0].type not in INPUT_TYPES:
            found = ", ".join(f"{entry.type} {entry.shape}" for entry in inputs)
            raise InputError(f"{self.path} must take one batch of colour images, not {found}.")
        self.input = inputs[0]
        self.fixed_batch = shape[0]
        self.channels_last = shape[3] == 3
        frame = shape[1:3] if self.channels_last else shape[2:]
        self.trimmed = (NARROW_CROP[0] - NARROW_CROP[1]) // 2 if frame == NARROW_CROP else 0
        sides = {*(frame[:1] if self.trimmed else frame), image_size} - {None}
        if len(sides) > 1:
            raise InputError(
                f"{self.path} takes images of shape {self.input.shape}. Faces are square or "
                "112 high and 96 wide, and image_size, if given, must be their height."
            )
        self.image_size: int = next(iter(sides), None) or DEFAULT_IMAGE_SIZE
        if self.input.type == "tensor(uint8)" and (self.pixels.mean, self.pixels.std) != (0, 1):
            raise InputError(f"{self.path} takes unscaled pixels: add onnx.mean=0 onnx.std=1.")

    def forward(self, images: Tensor) -> Tensor:
        crops = images[..., self.trimmed : images.shape[3] - self.trimmed]
        pixels = (crops.permute(0, 2, 3, 1).float().cpu() + 1) * 127.5
        if self.pixels.channels == "bgr":
            pixels = pixels.flip(3)
        scaled = (pixels - torch.tensor(self.pixels.mean)) / torch.tensor(self.pixels.std)
        dtype = INPUT_TYPES[self.input.type]
        scaled = (scaled if dtype.is_floating_point else scaled.round()).to(dtype)
        inputs = scaled if self.channels_last else scaled.permute(0, 3, 1, 2)
        parts = [self._run(part) for part in inputs.split(self.fixed_batch or len(inputs))]
        return torch.cat(parts).to(images.device)

    def _run(self, inputs: Tensor) -> Tensor:
        # A fixed batch axis is filled up with repeats.
        filled = inputs[torch.arange(self.fixed_batch or len(inputs)) % len(inputs)]
        try:
            output = self.session.run(None, {self.input.name: filled.contiguous().numpy()})[0]
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self.path}: {error}") from error
        embeddings = torch.from_numpy(output).float()
        if embeddings.ndim == len(filled) == 1:
            # A network that ends in `squeeze()` loses the batch axis of a single face.
            embeddings = embeddings[None]
        if embeddings.shape[:1] != filled.shape[:1] or embeddings[0].squeeze().ndim != 1:
            raise InputError(
                f"the first output of {self.path} has shape {output.shape} for {len(filled)} "
                "faces: it must be one embedding a face."
            )
        return embeddings.flatten(1)[: len(inputs)]
