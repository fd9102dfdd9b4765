"""Indexing and decoding on one core, beside ImageFolder. The files lie in the page cache."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks import arcface_torch
from benchmarks.generated import CLASSES, SIZE, scratch, write_folders
from benchmarks.timing import Row, exhaust, race
from datamodules import cache
from datamodules.augment import DRAWS_PER_FACE, Augment
from datamodules.batches import load_batches, network_input
from datamodules.faces import Faces
from datamodules.folder import read_folder
from datamodules.recordio import read_recordio
from tests.recordio_writer import pack, write_records

PEOPLE, PHOTOS = CLASSES // 4, 45
BATCH, BATCHES = 128, 16
PEER, TARGET = "ImageFolder", 4


def rows() -> Iterator[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with scratch() as root:
            # The folder of the people is their one group.
            people = write_folders(root / "faces" / "all", PEOPLE, PHOTOS, races=False)
            time.sleep(cache.SETTLING_NS / 1e9)
            yield from indexing(people)
            yield from decoding(people, root / "records")
    finally:
        torch.set_num_threads(threads)


def indexing(people: Path) -> Iterator[Row]:
    cached, peer = partial(read_folder, people.parent), partial(arcface_torch.image_folder, people)
    faces = cached()
    names = map(faces.source.name, faces.numbers)
    assert list(zip(names, faces.identity.codes, strict=True)) == peer().samples

    def first() -> None:
        with scratch():
            cached()

    *ours, theirs = race(first, cached, peer)
    for when, cost in zip(("first time", "cached"), ours, strict=True):
        yield Row(f"Index {len(faces):,} images in folders, {when}", cost, PEER, theirs)


def decoding(people: Path, records: Path) -> Iterator[Row]:
    """A loader of ours stops at uint8: the device flips and scales a whole batch."""
    folders, peer = read_folder(people.parent), arcface_torch.image_folder(people)
    chosen = np.random.default_rng(0).choice(len(folders), (BATCHES, BATCH), replace=False)
    stored = np.sort(chosen, axis=None)
    encoded = [folders.source.read(number) for number in stored]
    labelled = map(pack, folders.identity.codes[stored], encoded, strict=True)
    recordio = read_recordio(write_records(records, enumerate(labelled)))
    sources = {"folders": (folders, chosen), "RecordIO": (recordio, stored.searchsorted(chosen))}

    unflipped = arcface_torch.image_folder(people, flip=False)
    images, identity = next(iter(DataLoader(unflipped, batch_sampler=chosen.tolist())))
    for source in sources.values():
        batch = next(load_batches(*source, SIZE))
        torch.testing.assert_close(network_input(batch.image), images)
    assert identity.tolist() == folders.identity.codes[chosen[0]].tolist()

    def floats(faces: Faces, batches: np.ndarray) -> Iterator[Tensor]:
        for batch in load_batches(faces, batches, SIZE):
            yield Augment()(batch.image, torch.rand(BATCH, DRAWS_PER_FACE))

    ways = {}
    for name, source in sources.items():
        ways[f"{name}, the loader's part"] = partial(load_batches, *source, SIZE)
        ways[f"{name}, to flipped floats on the CPU"] = partial(floats, *source)
    *ours, bare, theirs = race(
        *(lambda way=way: exhaust(way()) for way in ways.values()),
        lambda: exhaust(map(simplejpeg.decode_jpeg, encoded)),
        lambda: exhaust(DataLoader(peer, batch_sampler=chosen.tolist())),
        rounds=5,
    )
    for way, cost in zip(ways, ours, strict=True):
        note = f"{chosen.size / cost:,.0f} images/s; libjpeg-turbo alone takes {bare / cost:.0%}"
        yield Row(f"Load {chosen.size:,} JPEGs, {way}", cost, PEER, theirs, TARGET, note=note)
