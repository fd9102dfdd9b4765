"""Embedding a .bin benchmark with IResNet-34, beside arcface_torch's verification loop.

No picture is repeated here. In a real file many are, and mitigate embeds those once.
"""

import contextlib
import io
import pickle
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from benchmarks import arcface_torch
from benchmarks.generated import SIZE, jpegs, scratch
from benchmarks.steps import WORKERS
from benchmarks.timing import DEVICE, Row, race
from datamodules.bins import read_bin
from mitigate.hardware import has_native_bfloat16
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import build_encoder
from mitigate.scoring.embed import EmbedSettings, embed

FACES, PEER_BATCH = (4096 if DEVICE.type == "cuda" else 60), 10


def rows() -> Iterator[Row]:
    encoder = build_encoder(EncoderSpec("iresnet34")).to(DEVICE)
    with torch.no_grad():
        # Without statistics for its batch norms, an untrained network overflows.
        for module in encoder.modules():
            module.momentum = None
        encoder(torch.rand(8, 3, SIZE, SIZE, device=DEVICE) * 2 - 1)
    network = arcface_torch.backbone("iresnet34").eval()
    network.load_state_dict(encoder.state_dict())
    encoder.to(memory_format=torch.channels_last)
    pictures, genuine = jpegs(FACES), [pair % 2 == 0 for pair in range(FACES // 2)]
    with scratch() as root:
        (root / "faces.bin").write_bytes(pickle.dumps((pictures, genuine)))
        benchmark = read_bin(root / "faces.bin")
    # The peer decodes ahead of time, and is not charged for it.
    decoded = [cv2.imdecode(np.frombuffer(x, np.uint8), cv2.IMREAD_COLOR_RGB) for x in pictures]
    pixels = torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).float().contiguous()
    views, verification = [pixels, pixels.flip(3)], arcface_torch.peer_module("eval.verification")
    # Only its embedding is timed, not its search for a threshold.
    verification.evaluate = lambda *_, **__: [0] * 6

    def theirs() -> Tensor:
        with contextlib.redirect_stdout(io.StringIO()):
            found = verification.test((views, genuine), lambda x: network(x.to(DEVICE)), PEER_BATCH)
        return torch.from_numpy(sum(found[-1])).float()

    def ours(bfloat16: bool) -> Tensor:
        settings = EmbedSettings(SIZE, DEVICE, workers=WORKERS, bfloat16=bfloat16)
        return embed(encoder, benchmark, settings).embeddings

    ways = {"each epoch": has_native_bfloat16(DEVICE), "final audit, float32": False}
    expected = theirs()
    for bfloat16 in ways.values():
        # An untrained network embeds all faces much alike, so compare what tells them apart.
        centred = (x - x.mean(0) for x in (ours(bfloat16).cpu(), expected))
        rounded = bfloat16 or arcface_torch.FLOAT16
        assert torch.cosine_similarity(*centred).min() > (0.98 if rounded else 0.9999)
    *times, peer = race(*(partial(ours, way) for way in ways.values()), theirs, rounds=2)
    for way, taken in zip(ways, times, strict=True):
        yield Row(f"Embedding {FACES} faces, {way}", taken, arcface_torch.NAME, peer, 2)
