"""The network and the faces that a D-AM-V benchmark measures."""

import runpy
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

from benchmarks.timing import DEVICE
from datamodules.faces import Faces, ImageSource
from datamodules.folder import read_folder
from mitigate.models.encoder import Encoder, EncoderSpec
from mitigate.models.loading import load_encoder

MOBILEFACENET_WEIGHTS = "model/best/068.ckpt"
# Puts the eyes and mouth of a 64-pixel LFWcrop face where MobileFaceNet expects them.
TO_FRAME = np.array([[1.35, 0, 13], [0, 1.16, 34]])


class MobileFaceNet(Encoder):
    """From a clone of Xiaoccer/MobileFaceNet_Pytorch, which takes faces 96 pixels wide."""

    def __init__(self, clone: Path) -> None:
        super().__init__(EncoderSpec("mobilefacenet", embedding_size=128))
        network = runpy.run_path(str(clone / "core/model.py"))["MobileFacenet"]()
        network.load_state_dict(torch.load(clone / MOBILEFACENET_WEIGHTS, "cpu")["net_state_dict"])
        # Folding the batch norms halves the time of a pass.
        self.network = fuse(nn.Sequential(network).eval())

    def trunk(self, images: Tensor) -> Tensor:
        return self.network(functional.interpolate(images, (112, 96), mode="bilinear"))

    def neck(self, features: Tensor) -> Tensor:
        return features


@dataclass(frozen=True)
class Framed:
    crops: ImageSource

    def read(self, number: int) -> bytes:
        crop = cv2.imdecode(np.frombuffer(self.crops.read(number), np.uint8), cv2.IMREAD_COLOR)
        framed = cv2.warpAffine(crop, TO_FRAME, (112, 112), borderMode=cv2.BORDER_REPLICATE)
        return cv2.imencode(".png", framed)[1].tobytes()

    def name(self, number: int) -> str:
        return self.crops.name(number)


def load(model: Path, root: Path) -> tuple[Encoder, Faces]:
    """`model` is a run folder, or a clone of MobileFaceNet_Pytorch."""
    faces, encoder = read_folder(root), None
    if (model / MOBILEFACENET_WEIGHTS).exists():
        encoder, faces = MobileFaceNet(model), replace(faces, source=Framed(faces.source))
    return (encoder or load_encoder(model)).to(DEVICE, memory_format=torch.channels_last), faces
