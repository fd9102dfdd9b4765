"""One exact map beside pytorch-grad-cam, with a cosine target and its weighting.

The network is an untrained IResNet-18 at 112 pixels. A map is 512 passes, so each is timed once.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pytorch_grad_cam import ScoreCAM

from benchmarks.timing import DEVICE, Row, seconds
from mitigate.explain.run import prepare_passes
from mitigate.explain.score_cam import VARIANTS, activation_maps, cosine, exact_maps
from mitigate.explain.settings import ExplainSettings
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import build_encoder
from mitigate.scoring.embed import EmbedSettings, evaluating


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    # On a GPU the peer's float32 would keep ten bits, and its map would differ from ours.
    torch.backends.cudnn.allow_tf32 = False
    encoder = build_encoder(EncoderSpec("iresnet18")).to(DEVICE)
    embedding = EmbedSettings(112, DEVICE)
    images = torch.rand(16, 3, 112, 112, device=DEVICE) * 2 - 1
    with torch.no_grad():
        for _ in range(3):
            encoder(images)  # warms up, and gives batch norm statistics
    face, maps = images[:1], {}
    variant = replace(VARIANTS["grad_cam"], score=cosine)
    with evaluating(encoder, embedding):
        whole = encoder(face)
    targets = [lambda output: cosine(output[None], whole)[0]]

    def ours(float32: bool) -> None:
        passes = prepare_passes(encoder, embedding, ExplainSettings(float32=float32))
        with evaluating(encoder, embedding):
            seen = passes.layer.see(encoder, face)
            coarse = exact_maps(passes.masked, seen, passes.batch_size, variant)
        maps["ours"] = activation_maps(coarse, 112).cpu().numpy()

    layer = prepare_passes(encoder, embedding, ExplainSettings()).layer.module
    with ScoreCAM(encoder, [layer]) as cam:
        theirs = seconds(lambda: maps.update(theirs=cam(face, targets)))
    encoder.to(memory_format=torch.channels_last)  # as `explain` does
    for title, float32 in (("default", False), ("float32", True)):
        taken = seconds(partial(ours, float32))
        gap = np.abs(maps["ours"] - maps["theirs"]).max()
        assert gap < (1e-4 if float32 else 2e-3)
        note = f"maps within {gap:.0e}"
        yield Row(f"Exact Score-CAM, {title}", taken, "pytorch-grad-cam", theirs, 2, note=note)
