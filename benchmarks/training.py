"""`mitigate train` beside arcface_torch: JPEG folders, 28,000 classes, 112 pixels, SGD."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import arcface_torch
from benchmarks.generated import CLASSES, SIZE, scratch, write_folders
from benchmarks.steps import WORKERS, command_step, seconds_a_step
from benchmarks.timing import DEVICE, Row, alternate, exhaust, in_own_process, seconds
from datamodules.batches import load_batches
from datamodules.folder import read_folder
from mitigate.hardware import has_native_bfloat16
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import build_encoder

GPU = DEVICE.type == "cuda"
BATCH, WARM_UP, STEPS = (128, 30, 200) if GPU else (32, 1, 3)
CLIP, LOADED = 5, 200
FALLBACK = torch.float16 if GPU else torch.float32
DEFAULT_PRECISION = torch.bfloat16 if has_native_bfloat16(DEVICE) else FALLBACK
# A name, the settings, and the target.
WAYS = (
    [("compiled", ["compile=true"], 2), ("eager", [], None)]
    if GPU
    else [
        ("default", [], 3 if has_native_bfloat16(DEVICE) else None),
        ("compiled", ["compile=true"], None),
        ("float32", ["trainer.precision=32"], None),
    ]
)


def rows() -> Iterator[Row]:
    for name in ("iresnet34", "iresnet50") if GPU else ("iresnet34",):
        check_agreement(name)
        with scratch() as root:
            faces = write_folders(root / "faces" / "All", CLASSES, 2, races=False)
            words = [f"backbone={name}", "data=folder", f"data.root={faces.parent}"]
            words += [f"batch_size={BATCH}", f"trainer.gradient_clip_val={CLIP}"]
            runs = [(command_step, words + extra) for _, extra, _ in WAYS]
            runs.append((seconds_a_step, partial(peer_loop, name, faces)))
            *ours, theirs = alternate(
                *(partial(in_own_process, *run, WARM_UP, STEPS) for run in runs), rounds=2
            )
            loading = loader_step(faces)
        peer = f"{arcface_torch.NAME}, {'float16' if arcface_torch.FLOAT16 else 'float32'}"
        for (way, _, target), step in zip(WAYS, ours, strict=True):
            rate = flop_a_face(name) * BATCH / step
            best = product_rate(torch.float32 if way == "float32" else DEFAULT_PRECISION)
            note = f"{BATCH / step:.1f} faces/s; {rate / 1e9:,.0f} GFLOP/s, "
            note += f"{rate / best:.0%} of a large matrix product's"
            yield Row(f"Step of {BATCH}, {name}, {way}", step, peer, theirs, target, note=note)
        note = f"{BATCH / loading:,.0f} faces/s; {loading / min(ours):.1%} of the fastest step"
        yield Row(f"The loader alone, with {WORKERS} workers", loading, note=note)


def loader_step(people: Path) -> float:
    """Seconds a batch, when nothing makes the loader wait."""
    faces = read_folder(people.parent)
    rows = np.random.default_rng(0).integers(len(faces), size=(WARM_UP + LOADED, BATCH))
    batches = load_batches(faces, rows, SIZE, WORKERS)
    exhaust(islice(batches, WARM_UP))
    return seconds(lambda: exhaust(islice(batches, LOADED))) / LOADED


def check_agreement(name: str) -> None:
    """Of the networks, in training mode. The case `head` checks the loss."""
    ours, theirs = build_encoder(EncoderSpec(name)).to(DEVICE), arcface_torch.backbone(name)
    theirs.load_state_dict(ours.state_dict())
    images = torch.randn(8, 3, SIZE, SIZE, device=DEVICE)
    with torch.no_grad():
        assert torch.cosine_similarity(ours(images), theirs(images)).min() > 0.99


def peer_loop(name: str, faces: Path) -> None:
    """Its network, head and image pipeline. Its own script starts only under CUDA and NCCL."""
    torch.backends.cudnn.benchmark = True
    network, head = arcface_torch.backbone(name), arcface_torch.head(CLASSES)
    weights = [*network.parameters(), *head.parameters()]
    optimizer = torch.optim.SGD(weights, lr=0.01, momentum=0.9, weight_decay=5e-4)
    scaler = torch.GradScaler(DEVICE.type, enabled=arcface_torch.FLOAT16)
    for images, people in arcface_torch.loader(faces, BATCH, WORKERS):
        scaler.scale(head(network(images), people)).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), CLIP)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def flop_a_face(name: str) -> float:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        embeddings = build_encoder(EncoderSpec(name))(torch.zeros(2, 3, SIZE, SIZE))
        (embeddings @ torch.zeros(512, CLASSES, requires_grad=True)).sum().backward()
    return counter.get_total_flops() / 2


def product_rate(dtype: torch.dtype) -> float:
    side = 8192 if GPU else 3072
    square = torch.randn(side, side, device=DEVICE, dtype=dtype)
    return 2 * side**3 / seconds(lambda: square @ square, 3)
