"""Encoded images held in files or in memory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import InputError


@dataclass(frozen=True)
class Packed:
    """Byte strings in two arrays. Forked workers would copy a list's pages just by reading it."""

    data: NDArray[np.uint8]
    bounds: NDArray[np.int64]

    @classmethod
    def of(cls, items: Iterable[bytes]) -> Self:
        data, bounds = bytearray(), [0]
        for item in items:
            data += item
            bounds.append(len(data))
        return cls(np.frombuffer(data, np.uint8), np.array(bounds, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, number: int) -> bytes:
        return self.data[self.bounds[number] : self.bounds[number + 1]].tobytes()


@dataclass(frozen=True)
class FileImages:
    """Image `i` is the file `root / folders[folder[i]] / files[i]`."""

    root: Path
    folders: Packed
    folder: NDArray[np.int32]
    files: Packed

    def read(self, number: int) -> bytes:
        try:
            # Building a Path costs as much as the read.
            with open(self.name(number), "rb", buffering=0) as file:  # noqa: PTH123
                return file.readall()
        except OSError as error:
            raise InputError(f"cannot read {self.name(number)}: {error.strerror}.") from error

    def name(self, number: int) -> str:
        folder = os.fsdecode(self.folders[self.folder[number]])
        return os.path.join(self.root, folder, self.file(number))  # noqa: PTH118

    def file(self, number: int) -> str:
        return os.fsdecode(self.files[number])


@dataclass(frozen=True)
class MemoryImages:
    """`origins[k]` says where the images from `starts[k]` on came from."""

    images: Packed
    origins: tuple[str, ...]
    starts: tuple[int, ...] = (0,)

    def read(self, number: int) -> bytes:
        return self.images[number]

    def name(self, number: int) -> str:
        part = int(np.searchsorted(self.starts, number, side="right")) - 1
        return f"{self.origins[part]}, image {number - self.starts[part]}"
