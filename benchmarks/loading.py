"""Time indexing, decoding and table reading on generated data, against torchvision's ImageFolder.

python -m benchmarks.loading [--people 28000] [--images-per-person 45] [--rows 10000000]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import duckdb
import numpy as np
import torch
from torchvision import datasets, transforms

from datamodules import cache
from datamodules.bupt import read_bupt
from datamodules.fingerprint import fingerprint
from datamodules.folder import read_folder
from datamodules.images import load_images
from datamodules.synthetic import synthetic_faces
from datamodules.tables import read_table
from tests.recordio_writer import write_bupt_recordio

RACES = ["Caucasian", "Indian", "Asian", "African"]
BATCH, BATCHES, SIZE = 128, 30, 112


def timed(label: str, work: Callable[[], Any]) -> Any:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    print(f"{label:58}{time.perf_counter() - wall:7.2f} s{time.process_time() - cpu:7.2f} CPU-s")
    return result


def write_folders(root: Path, people: int, images_per_person: int) -> None:
    """Each person's files are hard links to one JPEG, which keeps the set small on disk."""
    drawn = load_images(synthetic_faces((16,) * 4, 1, SIZE), np.arange(64), SIZE)
    pictures = [cv2.imencode(".jpg", image)[1].tobytes() for image in drawn]
    for person in range(people):
        folder = root / RACES[person % 4] / f"m.0{person:05x}"
        folder.mkdir(parents=True)
        (folder / "0.jpg").write_bytes(pictures[person % 64])
        for image in range(1, images_per_person):
            os.link(f"{folder}/0.jpg", f"{folder}/{image}.jpg")


def time_folders(root: Path) -> None:
    timed("folders: first index", lambda: read_folder(root))
    faces = timed("folders: cached index", lambda: read_folder(root))
    timed("folders: fingerprint", lambda: fingerprint(faces))
    # The transform of insightface's arcface_torch, without its flip.
    floats = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])
    peer = timed("ImageFolder: index", lambda: datasets.ImageFolder(root, floats))
    batches = np.random.default_rng(0).integers(len(faces), size=(BATCHES, BATCH))
    images = f"{batches.size:,} images"

    def load_ours() -> None:
        for rows in batches:
            load_images(faces, rows, SIZE)

    def load_peer() -> None:
        for rows in batches:
            torch.stack([peer[row][0] for row in rows])

    load_ours()
    timed(f"folders: {images} to uint8 batches", load_ours)
    timed(f"ImageFolder: {images} to float batches", load_peer)
    peer.transform = transforms.PILToTensor()
    timed(f"ImageFolder: {images} to uint8 batches", load_peer)


def time_table(path: Path, rows: int) -> None:
    duckdb.sql(
        "SELECT random() AS score, range % 2 AS label, 'group ' || range % 4 AS \"group\" "
        f"FROM range({rows})"
    ).write_csv(str(path))

    def read() -> tuple:
        table = read_table(path, ["score", "label", "group"])
        return table.numbers("score"), table.genuine("label"), table.groups("group")

    timed(f"table: {rows:,} rows of score, label and group", read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=28_000)
    parser.add_argument("--images-per-person", type=int, default=45)
    parser.add_argument("--rows", type=int, default=10_000_000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        os.environ["MITIGATE_CACHE"] = str(root / "cache")
        write_folders(root / "folders", options.people, options.images_per_person)
        write_bupt_recordio(root / "records", options.people, options.images_per_person, size=8)
        time.sleep(cache.SETTLING_NS / 1e9)
        print(f"{options.people * options.images_per_person:,} images, in the page cache")
        time_folders(root / "folders")
        timed("RecordIO: first index", lambda: read_bupt(root / "records", RACES))
        timed("RecordIO: cached index", lambda: read_bupt(root / "records", RACES))
        time_table(root / "scores.csv", options.rows)


if __name__ == "__main__":
    main()
