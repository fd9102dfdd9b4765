"""Each group's mean face, to draw maps over without showing anyone."""

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.batches import Batch
from datamodules.faces import Faces
from datamodules.labels import UNKNOWN, Indices
from mitigate.distributed import gather_objects

FEWEST_PEOPLE = 20


class MeanFaces:
    """Takes one image a person, so that nobody with many images shows through."""

    def __init__(self, faces: Faces, mapped: dict[str, Indices], size: int) -> None:
        self.counts: dict[str, int] = {}
        self.slot = torch.full((len(faces),), UNKNOWN)
        codes = np.full(len(faces), UNKNOWN) if faces.identity is None else faces.identity.codes
        for name, rows in mapped.items():
            people, first = np.unique(codes[rows], return_index=True)
            chosen = rows[first[people != UNKNOWN]]
            if len(chosen) >= FEWEST_PEOPLE:
                self.slot[chosen] = len(self.counts)
                self.counts[name] = len(chosen)
        self.sums = torch.zeros(len(self.counts), size, size, 3, dtype=torch.long)

    def add(self, batch: Batch) -> None:
        slots = self.slot[batch.index]
        wanted = slots != UNKNOWN
        self.sums.index_add_(0, slots[wanted], batch.image[wanted].long())

    def merged(self) -> dict[str, NDArray[np.uint8]]:
        sums = torch.stack(gather_objects(self.sums)).sum(dim=(0, 4))
        return {
            name: (total // (3 * count)).byte().numpy()
            for (name, count), total in zip(self.counts.items(), sums, strict=True)
        }
