"""One stage's training batches, for Lightning."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np
from pytorch_lightning import LightningDataModule

from datamodules.batches import Batch, load_batches
from datamodules.faces import Faces
from datamodules.labels import Indices
from datamodules.sampling import Sampler


@dataclass
class Position:
    """How far a stage has come. It fixes the rest of the stream, on any number of ranks."""

    stage: int = 0
    epoch: int = 0
    batch: int = 0


@dataclass
class BatchStream:
    """Iterates over this rank's slice of what is left of the current epoch."""

    faces: Faces
    rows: Indices
    sampler: Sampler
    position: Position
    batch_size: int
    image_size: int
    seed: tuple[int, ...]
    before_epoch: Callable[[], None]
    workers: int = 0
    rank: int = 0
    ranks: int = 1
    _batches: Generator[Batch] | None = None

    def __len__(self) -> int:
        return len(self.rows) // self.batch_size

    def __iter__(self) -> Iterator[Batch]:
        # Lightning opens an iterator before it restores the position; a generator reads it later.
        self.close()
        if self.position.batch == 0:
            self.before_epoch()
        random = np.random.default_rng([*self.seed, self.position.epoch])
        epoch = self.rows[self.sampler.draw(self.faces.select(self.rows), self.batch_size, random)]
        own = np.split(epoch[self.position.batch :], self.ranks, axis=1)[self.rank]
        self._batches = load_batches(self.faces, own, self.image_size, self.workers)
        yield from self._batches

    def close(self) -> None:
        """Stop the workers of an epoch that was cut short."""
        if self._batches is not None:
            self._batches.close()


class FaceDataModule(LightningDataModule):
    def __init__(self, stream: BatchStream) -> None:
        super().__init__()
        self.stream = stream

    def train_dataloader(self) -> BatchStream:
        return self.stream

    def teardown(self, stage: str) -> None:
        self.stream.close()

    def on_exception(self, exception: BaseException) -> None:
        self.stream.close()
