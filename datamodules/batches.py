"""Faces to uint8 batches, and uint8 batches to a network's input."""

import signal
import sys
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.images import load_images
from datamodules.labels import UNKNOWN, Indices
from datamodules.signals import STOP_SIGNALS


class Batch(NamedTuple):
    """`image` is uint8 RGB, (batch, size, size, 3). `index` is the row in the table of faces."""

    image: Tensor
    identity: Tensor
    group: Tensor
    index: Tensor  # type: ignore[assignment]


class Batches(Dataset[Batch | InputError]):
    """Indexed by the rows of a whole batch, so that a worker fills one array and sends it once."""

    def __init__(self, faces: Faces, image_size: int) -> None:
        self.faces = faces
        self.image_size = image_size

    def __getitem__(self, rows: Indices) -> Batch | InputError:
        try:
            images = load_images(self.faces, rows, self.image_size)
        except InputError as error:
            # Raised in a worker, its message would reach the user inside a traceback.
            return error
        identity = self.faces.identity
        codes = np.full(len(rows), UNKNOWN) if identity is None else identity.codes[rows]
        labels = (codes, self.faces.group.codes[rows], rows)
        return Batch(torch.from_numpy(images), *(torch.tensor(x, dtype=torch.long) for x in labels))


def _unchanged(batch: Any) -> Any:
    return batch


def _outlive_stop_signals(worker: int) -> None:
    """A scheduler signals every process, and a dead worker would end the job before it saves."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def load_batches(
    faces: Faces, batch_rows: Iterable[Indices], image_size: int, workers: int = 0
) -> Generator[Batch]:
    loader = DataLoader(
        Batches(faces, image_size),
        sampler=batch_rows,
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers,
        # A rank that was spawned would spawn its workers too, each importing torch again.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        worker_init_fn=_outlive_stop_signals,
        pin_memory=torch.cuda.is_available(),
        # Without its own generator, a loader draws from the global one.
        generator=torch.Generator(),
    )
    batches: Any = iter(loader)
    try:
        for batch in batches:
            if isinstance(batch, InputError):
                raise batch
            yield batch
    finally:
        if workers:
            # They ignore the SIGTERM with which Python would end them at exit, and it would wait.
            batches._shutdown_workers()
            for worker in batches._workers:
                worker.kill()


def network_input(images: Tensor) -> Tensor:
    """(batch, size, size, 3) uint8 to (batch, 3, size, size) in [-1, 1], channels last."""
    return images.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)
