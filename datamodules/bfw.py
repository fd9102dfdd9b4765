"""BFW (Robinson et al. 2020): its images, and the pairs and folds of its table."""

from pathlib import Path

import numpy as np

from datamodules.faces import Benchmark, Faces
from datamodules.files import one_path
from datamodules.finder import Finder
from datamodules.labels import Labels, Pairs
from datamodules.landmarks import LandmarkFiles, with_landmark_files
from datamodules.listing import list_folder
from datamodules.lists import path_parts
from datamodules.pairs import without_self_impostors
from datamodules.spelling import concatenate
from datamodules.tables import read_table

# Each attribute's pair of columns is this prefix with 1 and 2.
ATTRIBUTES = {"group": "att", "ethnicity": "e", "gender": "g"}


def read_bfw(
    root: str | Path,
    pairs_path: str | Path | None = None,
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
) -> Benchmark:
    """The table is `*datatable*.csv` under `root` unless `pairs_path` is given."""
    listing = list_folder(root)
    path = one_path(pairs_path or listing.find_one("*datatable*.csv*", "pairs_path"))
    sides = [f"{prefix}{side}" for prefix in ("p", *ATTRIBUTES.values()) for side in "12"]
    table = read_table(path, ["fold", "label", *sides])
    files = concatenate(table.identities("p1", "p2"))
    finder = Finder(listing)
    found = np.array([finder.find(path_parts(name)) for name in files.names], dtype=float)
    if (missing := np.isnan(found)[files.codes]).any():
        cell = int(missing.argmax())
        raise table.error(cell % len(table), finder.missing(files.names[files.codes[cell]]))
    numbers, cells, rows = np.unique(
        found.astype(np.int64)[files.codes], return_index=True, return_inverse=True
    )
    attributes = {}
    for name, prefix in ATTRIBUTES.items():
        first, second = table.groups(f"{prefix}1", f"{prefix}2")
        attributes[name] = Labels(np.append(first.codes, second.codes)[cells], first.names)
    folders = [listing.folders[folder] for folder in listing.images.folder[numbers]]
    identity = Labels.from_values([(listing.root.name, *folder)[-1] for folder in folders])
    faces = Faces(listing.images, numbers, identity, attributes)
    (fold,) = table.identities("fold")
    pairs = Pairs(rows[: len(table)], rows[len(table) :], table.genuine("label"), fold.codes)
    return Benchmark(
        with_landmark_files(faces, listing, landmarks_path, aligned),
        without_self_impostors(pairs, faces, path),
    )
