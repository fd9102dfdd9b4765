"""Build a job's model, strategies and stages, and refuse what would fail later."""

import copy
import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from datamodules.batches import load_batches
from datamodules.errors import InputError
from datamodules.faces import Benchmark
from datamodules.holdout import Split, some_rows_of
from mitigate.calibration.data import check_cosine, check_needs
from mitigate.calibration.grouping import choose_grouping, visible_labels
from mitigate.explain.run import check_explainable
from mitigate.models.encoder import Encoder
from mitigate.models.loading import build_encoder, load_encoder
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.strategies.base import Setup
from mitigate.strategies.plan import check_groups, plan_stages
from mitigate.training.job import Job
from mitigate.training.module import FaceModule

FACES_PER_CENTRE = 4


def build_module(job: Job, split: Split, epochs: int, workers: int) -> FaceModule:
    """Each part is seeded by its name, so all methods start from the same backbone and head."""

    def seed(part: str) -> None:
        torch.manual_seed(zlib.crc32(f"{job.recipe.seed}/{part}".encode()))

    # By name, since the order in which they were selected is no part of the run's identity.
    in_turn = sorted(job.strategies.items(), key=lambda item: (item[1].needs.last, item[0]))
    head, strategies = copy.deepcopy((job.head, dict(in_turn)))
    seed("encoder")
    if job.weights is None:
        encoder = build_encoder(job.backbone, job.pretrained)
    else:
        encoder = load_encoder(job.weights, job.backbone).train()
    assert split.train.identity is not None
    seed("head")
    head.build(job.backbone.embedding_size, len(split.train.identity.names))
    setup = Setup(split.train, split.feedback, encoder, head, job.recipe.batch_size)
    check_groups(strategies, setup)
    for name, strategy in strategies.items():
        seed(f"{name}/adapter")
        setup = replace(setup, encoder=strategy.adapt(setup))
    for name, strategy in strategies.items():
        if strategy.needs.second_derivative and job.recipe.trainer.get("sync_batchnorm"):
            raise InputError(f"{name} needs a second derivative, which sync_batchnorm lacks.")
        seed(name)
        strategy.build(setup)
    stages = plan_stages(strategies, setup, epochs, job.recipe.batch_size)
    return FaceModule(setup, strategies, stages, job.recipe, workers)


@torch.no_grad()
def centre_head_on_people(module: FaceModule, settings: EmbedSettings) -> None:
    """Start each class at its mean embedding. Random centres would wreck given weights."""
    identity = module.faces.identity
    assert identity is not None
    rows = some_rows_of(identity, np.arange(len(identity.names)), FACES_PER_CENTRE)
    embedded = embed(module.encoder, Benchmark(module.faces.select(rows)), settings)
    centres = module.head.centres
    people = torch.tensor(identity.codes[rows], dtype=torch.long, device=centres.device)
    unit = functional.normalize(embedded.embeddings, dim=1)
    sums = torch.zeros_like(centres).index_add_(0, people, unit)
    centres.copy_(functional.normalize(sums, dim=1) * centres.norm(dim=1, keepdim=True))


def check_evaluation(
    job: Job, split: Split, sets: Mapping[str, Benchmark], encoder: Encoder, workers: int
) -> None:
    """A broken evaluation image should end the job now, not after its first epoch."""
    if job.calibrators:
        check_cosine(encoder.scorer)
    if job.calibrators and not len(split.feedback):
        raise InputError(
            "a calibrator needs held-out people to fit on who are in no benchmark: raise "
            "holdout.feedback."
        )
    for name, method in job.calibrators.items():
        labels, needs = split.feedback.attributes, method.needs
        check_needs(name, method, labels, embeddings=True)
        grouping = choose_grouping(method, labels) if needs.groups_at_inference else None
        for benchmark in sets.values():
            visible_labels(benchmark.faces.attributes, grouping, needs.numbers)
    for benchmark in sets.values():
        if job.damv is not None:
            check_explainable(encoder, benchmark.faces, job.damv)
    for faces in (split.feedback, *(benchmark.faces for benchmark in sets.values())):
        batches = np.array_split(np.arange(len(faces)), len(faces) // 256 + 1)
        for _ in load_batches(faces, batches if len(faces) else [], encoder.image_size, workers):
            pass
