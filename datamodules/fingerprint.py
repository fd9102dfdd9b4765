"""A digest of a data set that does not depend on where it lies."""

import hashlib
import json
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from datamodules.faces import Benchmark, Faces, ImageSource
from datamodules.images import spread_rows
from datamodules.records import RecordImages
from datamodules.sources import FileImages, MemoryImages

SAMPLED_IMAGES = 256


def fingerprint(data: Faces | Benchmark) -> str:
    """Covers every label, pair, landmark and file name, and the bytes of a sample of images."""
    benchmark = data if isinstance(data, Benchmark) else Benchmark(data)
    digest = hashlib.sha256()
    for part in _parts(benchmark):
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.hexdigest()


def _parts(benchmark: Benchmark) -> Iterator[bytes]:
    faces, pairs = benchmark.faces, benchmark.pairs
    yield _integers(faces.numbers)
    for name, labels in (("", faces.identity), *faces.attributes.items()):
        yield json.dumps([name, labels and labels.names]).encode()
        yield b"" if labels is None else _integers(labels.codes)
    yield b"" if faces.landmarks is None else faces.landmarks.astype("<f4").tobytes()
    for column in (pairs.first, pairs.second, pairs.genuine, pairs.fold) if pairs else ():
        yield b"" if column is None else _integers(column)
    yield from _index(faces.source)
    for number in faces.numbers[spread_rows(len(faces), SAMPLED_IMAGES)].tolist():
        yield faces.source.read(number)


def _index(source: ImageSource) -> Iterator[bytes]:
    if isinstance(source, FileImages):
        # Only the innermost folder, because the root may be given at any level above it.
        used, folder = np.unique(source.folder, return_inverse=True)
        yield b"\0".join(source.folders[number].rpartition(b"/")[2] for number in used.tolist())
        yield from (_integers(folder), source.files.data.tobytes(), _integers(source.files.bounds))
    elif isinstance(source, RecordImages):
        # These move when any image changes its size.
        yield _integers(source.offsets)
    elif isinstance(source, MemoryImages):
        yield hashlib.sha256(source.images.data.data).digest()


def _integers(values: ArrayLike) -> bytes:
    return np.asarray(values, dtype="<i8").tobytes()
