"""Every verb in a process of its own, start-up included, on small and on large generated inputs."""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks import calls
from benchmarks.generated import embedded_faces, scratch, write_folders, write_scores
from benchmarks.timing import Row, seconds
from datamodules.images import load_images
from datamodules.synthetic import synthetic_faces
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import build_encoder
from tests.sweeps import write_method

PHOTOS, SEEDS = 6, 5
TEST = "benchmark=folder benchmark.folder.root=test"
RECIPE = (
    f"backbone=small_cnn backbone.image_size={calls.PIXELS} backbone.width={calls.WIDTH} "
    f"backbone.embedding_size={calls.EMBEDDING} batch_size=64 trainer.max_epochs={calls.EPOCHS}"
)
# By the function of `calls` that does the same: the command, and what it works on.
JOBS = {
    "train": (
        f"train data=folder data.root=faces {TEST} {RECIPE} out=run",
        f"{calls.EPOCHS} epochs of {{training:,}} faces, tested on {{test:,}}",
    ),
    "audit_scores": ("audit scores=scores.csv", "{pairs:,} scores"),
    "audit_embeddings": ("audit embeddings=faces.npz", "{embeddings:,} embeddings"),
    "audit_model": (f"audit model=run {TEST}", "that run on {test:,} faces"),
    "explain": (f"explain model=run {TEST}", "that run on {test:,} faces"),
    "compare": ("compare runs=sweep", f"{{methods}} methods × {SEEDS} seeds"),
    "inspect": ("inspect data=folder data.root=many", "{inspected:,} images"),
    "calibrate": ("calibrate embeddings=faces.npz", "FairCal on {embeddings:,} embeddings"),
    "export": ("export model=model", "{exported}"),
}


@dataclass(frozen=True)
class Size:
    training: int
    test: int
    pairs: int
    embeddings: int
    methods: int
    inspected: int
    exported: str


SMALL = Size(720, 240, 6000, 600, 2, 600, "small_cnn")
LARGE = Size(7200, 1920, 1_000_000, 20_000, 30, 48_000, "iresnet34")


def rows() -> Iterator[Row]:
    with scratch() as root:
        for words in ("--help", "train --help", "train sede=1"):
            yield Row(f"mitigate {words}", run(root, "-m mitigate " + words, fails="=" in words))
        yield Row("import torch, for comparison", run(root, "-c __import__('torch')"))
    for size in (SMALL, LARGE):
        with scratch() as root:
            prepare(root, size)
            for name, (command, subject) in JOBS.items():
                work = f"{command.split()[0]}: {subject.format(**vars(size))}"
                cost = run(root, f"-m mitigate {command}")
                note = f"from Python, {run(root, f'-m benchmarks.calls {name}'):.2f} s"
                yield Row(work, cost, note=note)


def run(folder: Path, words: str, fails: bool = False) -> float:
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}

    def launch() -> None:
        command = [sys.executable, *words.split()]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == fails, done.stderr

    return seconds(launch)


def prepare(root: Path, size: Size) -> None:
    write_drawn(root / "faces", size.training, seed=1)
    write_drawn(root / "test", size.test, seed=2)
    write_folders(root / "many", size.inspected // 30, 30)
    write_scores(root / "scores.csv", size.pairs)
    faces = embedded_faces(size.embeddings, 512, 4)
    labels = {"identity": faces.identity.codes, "group": faces.attributes["group"].codes}
    np.savez(root / "faces.npz", embeddings=faces.embeddings.numpy(), **labels)
    for method in range(size.methods):
        write_method(root / "sweep", *[f"method{method}"] * bool(method), seeds=range(SEEDS))
    if size.exported == "small_cnn":
        (root / "model").symlink_to("run")
    else:
        torch.save(build_encoder(EncoderSpec(size.exported)).state_dict(), root / "model")


def write_drawn(root: Path, count: int, seed: int) -> None:
    """Unlike `write_folders`, every face differs, so that there is something to learn."""
    faces = synthetic_faces((count // PHOTOS // 4,) * 4, PHOTOS, calls.PIXELS, seed)
    for row, image in enumerate(load_images(faces, faces.numbers, calls.PIXELS)):
        group, person = (one.names[one.codes[row]] for one in (faces.group, faces.identity))
        (root / group / person).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(root / group / person / f"{row}.jpg", image[..., ::-1])
