"""The parts of insightface's arcface_torch, imported from the user's checkout."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.timing import DEVICE

NAME = "arcface_torch"
# Its mixed precision exists only for CUDA.
FLOAT16 = DEVICE.type == "cuda"


class PeerMissingError(Exception):
    pass


def peer_module(name: str) -> ModuleType:
    folder = os.environ.get("ARCFACE_TORCH", "")
    if not (folder and Path(folder, "partial_fc_v2.py").is_file()):
        raise PeerMissingError("set ARCFACE_TORCH to insightface's recognition/arcface_torch")
    sys.path.append(folder)
    # It imports MXNet, which is retired, for readers that we do not call.
    sys.modules.setdefault("mxnet", MagicMock())
    warnings.filterwarnings("ignore", ".*(torch.cuda.amp|CUDA is not available)")
    return import_module(name)


def backbone(name: str) -> nn.Module:
    network = peer_module("backbones").get_model(name.replace("iresnet", "r"), fp16=FLOAT16)
    return network.to(DEVICE)


def head(classes: int) -> nn.Module:
    """Its head needs a process group, and calls `.cuda()` whatever the machine."""
    if not distributed.is_initialized():
        backend = "nccl" if DEVICE.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    if DEVICE.type == "cpu":
        torch.Tensor.cuda = lambda tensor: tensor
    margin = peer_module("losses").CombinedMarginLoss(64, 1.0, 0.5, 0.0)
    return peer_module("partial_fc_v2").PartialFC_V2(margin, 512, classes).to(DEVICE)


def image_folder(root: Path, flip: bool = True) -> datasets.ImageFolder:
    """Its folder pipeline is torchvision's, so this needs no checkout."""
    steps = [transforms.RandomHorizontalFlip(0.5 * flip), transforms.ToTensor()]
    return datasets.ImageFolder(root, transforms.Compose([*steps, transforms.Normalize(0.5, 0.5)]))


def loader(root: Path, batch_size: int, workers: int) -> DataLoader:
    """On a GPU its own, which copies the next batch to the device during a step."""
    make: Callable[..., DataLoader] = DataLoader
    if DEVICE.type == "cuda":
        make = partial(peer_module("dataset").DataLoaderX, local_rank=0, pin_memory=True)
    return make(
        dataset=image_folder(root), batch_size=batch_size, shuffle=True, num_workers=workers
    )
