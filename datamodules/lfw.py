"""LFW (Huang et al. 2007), and any benchmark in its layout. It has no demographic labels."""

from pathlib import Path

import numpy as np

from datamodules.errors import InputError
from datamodules.faces import Benchmark
from datamodules.files import one_path
from datamodules.finder import Finder
from datamodules.folder import ONLY_GROUP, ungrouped_faces
from datamodules.landmarks import LandmarkFiles, with_landmark_files
from datamodules.listing import list_folder
from datamodules.pairs import read_lfw_pairs


def read_lfw(
    root: str | Path,
    pairs_path: str | Path | None = None,
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
) -> Benchmark:
    """`<name>/<name>_0001.jpg`, with `pairs.txt` under `root` unless `pairs_path` is given."""
    listing = list_folder(root)
    path = (
        listing.find_one("pairs.txt", "pairs_path") if pairs_path is None else one_path(pairs_path)
    )
    people = [
        folder for folder in np.flatnonzero(listing.counts).tolist() if listing.folders[folder]
    ]
    if len({listing.folders[folder][:-1] for folder in people}) != 1:
        raise InputError(
            f"{listing.root} must hold <name>/<name>_0001.jpg in one place. "
            "Set root to the folder of the people."
        )
    faces = ungrouped_faces(listing, people)
    pairs = read_lfw_pairs(path, Finder(listing), faces, ONLY_GROUP)
    return Benchmark(with_landmark_files(faces, listing, landmarks_path, aligned), pairs)
