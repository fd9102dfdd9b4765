"""Time the fast method against the exact one, and project its share of an epoch.

python -m benchmarks.damv_speed fast MODEL FACES_DIR
python -m benchmarks.damv_speed epoch [BACKBONE]
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.damv_models import load
from benchmarks.timing import DEVICE, seconds
from datamodules.faces import Benchmark
from datamodules.labels import Indices, Labels
from mitigate.explain.estimator import Inputs, WeightModel
from mitigate.explain.fast import FastScoreCam
from mitigate.explain.run import explain, prepare_passes
from mitigate.explain.sampling import MOST_FIT_PASSES, VIEWS, make_plan
from mitigate.explain.score_cam import Seen, exact_maps
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import summarise
from mitigate.fairness.settings import AuditSettings
from mitigate.hardware import has_native_bfloat16
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import build_encoder
from mitigate.scoring.audit import audit_embeddings
from mitigate.scoring.embed import EmbedSettings, embed, evaluating
from mitigate.scoring.embedded import EmbeddedFaces

BUPT_BALANCEDFACE_IMAGES = 1_251_430
RFW_GROUPS, RFW_FACES_PER_GROUP, RFW_PEOPLE_PER_GROUP = 4, 10_000, 3_000
EXACT_PASSES = 1024


def fast(model: str, root: str) -> None:
    """Exact is its masked passes alone, timed on a few faces and scaled."""
    encoder, faces = load(Path(model), Path(root))
    embedding = EmbedSettings(encoder.image_size, DEVICE, bfloat16=has_native_bfloat16(DEVICE))
    passes, groups = prepare_passes(encoder, embedding, ExplainSettings()), len(faces.group.names)

    def score_cam(_rows: Indices, seen: Seen) -> tuple[torch.Tensor]:
        return (exact_maps(passes.masked, seen, passes.batch_size),)

    few = np.arange(max(EXACT_PASSES // passes.layer.channels, 1))
    exact_face = (
        VIEWS * seconds(lambda: passes.visit(faces, few, len(few), score_cam), 2) / len(few)
    )
    for count, settings in (
        (100 * groups, ExplainSettings(images_per_group=100, probes=None)),
        (len(faces), ExplainSettings()),
    ):
        taken, exact = (
            seconds(partial(explain, encoder, faces, embedding, settings)),
            exact_face * count,
        )
        print(f"{count} faces: exact {exact:.0f} s, fast {taken:.1f} s ({exact / taken:.1f}x)")
    added = taken - seconds(lambda: embed(encoder, Benchmark(faces), embedding))
    print(f"  {exact / added:.0f}x in what each adds to the embedding pass")


def epoch(backbone: str = "iresnet50") -> None:
    """Project an epoch on BUPT-Balancedface, evaluated on RFW, from rates on random data."""
    encoder, bfloat16 = build_encoder(EncoderSpec(backbone)).to(DEVICE), has_native_bfloat16(DEVICE)
    embedding, settings = EmbedSettings(112, DEVICE, bfloat16=bfloat16), ExplainSettings()
    batch = 128 if DEVICE.type == "cuda" else 16
    images = torch.rand(batch, 112, 112, 3, device=DEVICE).permute(0, 3, 1, 2)

    def step() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bfloat16):
            encoder(images).square().mean().backward()

    training = seconds(step, 3) / batch * BUPT_BALANCEDFACE_IMAGES
    passes = prepare_passes(encoder, embedding, settings)
    with evaluating(encoder, embedding):
        one_pass = seconds(lambda: encoder(images), 3) / batch
        seen = passes.layer.see(encoder, images)

    rows = np.arange(RFW_GROUPS * RFW_FACES_PER_GROUP)
    mapped = {str(group): own for group, own in enumerate(np.split(rows, RFW_GROUPS))}
    people = Labels.from_values(rows * RFW_PEOPLE_PER_GROUP // RFW_FACES_PER_GROUP)
    groups = {"group": Labels.from_values(rows // RFW_FACES_PER_GROUP)}
    plan, maps = make_plan(mapped, settings, passes.layer.channels), VIEWS * len(rows)
    checked = sum(map(len, plan.checked.values())) * (1 + passes.layer.channels)
    sample = Inputs.of(*seen)
    drawn = torch.arange(len(plan.fitted)) % batch
    tried = Inputs(sample.masks[:, : plan.fit_masks][drawn], *(part[drawn] for part in sample[1:]))
    fit = partial(WeightModel.fit, tried, torch.randn(len(drawn), plan.fit_masks, 512).to(DEVICE))
    with evaluating(encoder, embedding), torch.autocast(DEVICE.type, enabled=False):
        estimate = seconds(partial(FastScoreCam(passes, fit(), plan.probes).maps, seen), 3)
    coarse = torch.randn(len(rows), VIEWS, *passes.layer.grid, device=DEVICE)
    embedded = EmbeddedFaces(torch.randn(len(rows), 512, device=DEVICE), people, groups)
    parts = {
        "embedding": one_pass * maps,
        "fit": one_pass * MOST_FIT_PASSES + seconds(fit),
        "fidelity check": one_pass * checked,
        "estimated maps, with probes": estimate / batch * maps,
        "moments and tests": seconds(
            lambda: summarise(coarse, mapped, people, {}, 112, replace(settings, reference="0"))
        ),
        "fairness metrics": seconds(lambda: audit_embeddings(embedded, AuditSettings(full=False))),
    }
    print(f"training, without the head and the optimiser: {training:.0f} s")
    for title, taken in (parts | {"all": sum(parts.values())}).items():
        print(f"{title}: {taken:.1f} s, {taken / training:.2%}")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (fast, epoch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    torch.manual_seed(0)
    cases[options.case](*options.arguments)
