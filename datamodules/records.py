"""MXNet's RecordIO container, read without MXNet."""

import os
import struct
import warnings
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules import cache
from datamodules.errors import InputError
from datamodules.tables import require_file

MAGIC = 0xCED7230A
# The magic, then the part in the top three bits above the length.
FRAME = struct.Struct("<II")
LENGTH_BITS = 29
WHOLE, LAST = 0, 3
# How many labels follow the header, the label if none does, and two unused ids.
HEADER = struct.Struct("<If16x")
RECORDS_PER_SCAN = 16_384


@dataclass(frozen=True)
class RecordImages:
    """Image `i` is the record with `keys[i]`, at `offsets[i]` bytes."""

    path: Path
    keys: NDArray[np.int64]
    offsets: NDArray[np.int64]

    def read(self, number: int) -> bytes:
        return self.unpack(number)[1]

    def name(self, number: int) -> str:
        return f"{self.path}, record {self.keys[number]}"

    def unpack(self, number: int) -> tuple[float, bytes]:
        """The first label and the payload."""
        offset, parts = int(self.offsets[number]), []
        try:
            while True:
                magic, word = FRAME.unpack(os.pread(self._descriptor, FRAME.size, offset))
                part, length = divmod(word, 1 << LENGTH_BITS)
                if magic != MAGIC:
                    raise self.damaged(number)
                parts.append(os.pread(self._descriptor, length, offset + FRAME.size))
                if len(parts[-1]) < length:
                    raise self.damaged(number)
                if part in (WHOLE, LAST):
                    break
                offset += FRAME.size + length + -length % 4
            # The writer splits a record wherever its data contains the magic.
            data = MAGIC.to_bytes(4, "little").join(parts)
            labels, label = HEADER.unpack_from(data)
            if labels:
                (label,) = struct.unpack_from("<f", data, HEADER.size)
        except struct.error as error:
            raise self.damaged(number) from error
        return label, data[HEADER.size + 4 * labels :]

    def damaged(self, number: int) -> InputError:
        return InputError(
            f"{self.name(number)} is damaged: the file is cut short, or the .idx belongs to "
            "another file. Copy both again."
        )

    @cached_property
    def _descriptor(self) -> int:
        """`pread` keeps no position, so forked workers can share one descriptor."""
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def __reduce__(self) -> tuple:
        return RecordImages, (self.path, self.keys, self.offsets)


def open_records(path: Path) -> tuple[RecordImages, NDArray[np.int64]]:
    """The records that hold an image, in order of key, and the identity label of each."""
    # Not `require_file`, whose limit is for files that are read whole.
    if not (path := path.absolute()).is_file():
        raise InputError(f"there is no file {path}. Set root to the .rec file or its folder.")
    index = require_file(path.with_suffix(".idx"))
    stamps = np.array([cache.stamp(path), cache.stamp(index)])
    arrays = cache.remember("records", path, {"stamps": stamps}, lambda: _scan(path, index))
    return RecordImages(path, arrays["keys"], arrays["offsets"]), arrays["labels"]


def _scan(path: Path, index: Path) -> cache.Arrays:
    records = RecordImages(path, *_read_index(index))
    offsets = records.offsets
    outside = (offsets < 0) | (offsets % 4 != 0)
    outside |= offsets > path.stat().st_size - FRAME.size - HEADER.size
    if outside.any():
        raise records.damaged(int(outside.argmax()))
    chunks = np.split(
        np.arange(len(offsets)), range(RECORDS_PER_SCAN, len(offsets), RECORDS_PER_SCAN)
    )
    labels, filled = map(
        np.concatenate, zip(*(_headers(records, rows) for rows in chunks), strict=True)
    )
    if not filled.any():
        raise InputError(f"{path} holds no images.")
    if (odd := filled & ~((labels >= 0) & (labels < 2**31) & (labels == labels.round()))).any():
        row = int(odd.argmax())
        raise InputError(
            f"{records.name(row)} has the label {labels[row]}, not an identity number."
        )
    return {
        "keys": records.keys[filled],
        "offsets": offsets[filled],
        "labels": labels[filled].astype(np.int64),
    }


def _headers(records: RecordImages, rows: NDArray) -> tuple[NDArray, NDArray]:
    """Each record's label, and whether it has a payload: header and identity records have none."""
    size = records.path.stat().st_size
    # Mapped afresh for each chunk, so that the pages touched do not pile up in this process.
    words = np.memmap(records.path, "<u4", "r", shape=size // 4)
    offsets = records.offsets[rows]
    heads = words.take(offsets[:, None] // 4 + np.arange(9), mode="clip")
    magic, word, label_count = heads[:, :3].astype(np.int64).T
    part, length = np.divmod(word, 1 << LENGTH_BITS)
    if (broken := (magic != MAGIC) | (offsets + FRAME.size + length > size)).any():
        raise records.damaged(rows[broken.argmax()])
    labels = np.where(label_count > 0, heads[:, 8], heads[:, 3]).view("<f4")
    filled = length > HEADER.size + 4 * label_count
    for split in np.flatnonzero(part != WHOLE):
        labels[split], payload = records.unpack(rows[split])
        filled[split] = bool(payload)
    return labels, filled


def _read_index(path: Path) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            keys, offsets = np.loadtxt(path, np.int64, ndmin=2, encoding="utf-8-sig").T
    except (ValueError, UserWarning) as error:
        raise InputError(f"{path} must have lines of 'key TAB offset': {error}") from error
    unique, first = np.unique(keys, return_index=True)
    if len(unique) < len(keys):
        raise InputError(f"{path} gives a key twice. Copy the file again.")
    return unique, offsets[first]
