"""RFW (Wang et al. 2019), and any benchmark in its layout."""

import glob
from collections.abc import Sequence
from pathlib import Path

from datamodules.bins import read_bin
from datamodules.errors import InputError
from datamodules.faces import Benchmark
from datamodules.files import one_path
from datamodules.finder import Finder
from datamodules.folder import grouped_faces
from datamodules.landmarks import LandmarkFiles, with_landmark_files
from datamodules.listing import list_folder
from datamodules.pairs import join_pairs, read_lfw_pairs

PAIRS_ENDING = "_pairs.txt"


def read_rfw(
    root: str | Path,
    attribute: str = "group",
    groups: Sequence[str] | None = None,
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
    numbered_per_group: bool | None = None,
) -> Benchmark:
    """Read the folders and `<group>_pairs.txt` if `root` has them, or else `<group>_test.bin`."""
    if one_path(root).suffix.lower() == ".bin":
        return read_bin(root, attribute, groups, aligned)
    listing = list_folder(root)
    lists = listing.find(f"*{PAIRS_ENDING}")
    if not (lists and listing.counts.any()) and (bins := listing.find("*_test.bin")):
        return read_bin(bins, attribute, groups, aligned)
    if not lists:
        raise InputError(
            f"{listing.root} has no <group>{PAIRS_ENDING} and no <group>_test.bin. Set root to the "
            "folder that holds data/ and txts/. Without a pair list, use benchmark=folder."
        )
    faces = grouped_faces(listing, attribute, groups, numbered_per_group)
    present = {name.casefold() for name in faces.group.names}
    for path in lists if groups is None else ():
        if path.name[: -len(PAIRS_ENDING)].casefold() not in present:
            raise InputError(
                f"the group of {path} is empty: {listing.root} has no images of it. "
                "Add them, or list the groups to read in groups=[...]."
            )
    finder = Finder(listing)
    pairs = [
        read_lfw_pairs(listing.find_one(glob.escape(group) + PAIRS_ENDING), finder, faces, group)
        for group in faces.group.names
    ]
    faces = with_landmark_files(faces, listing, landmarks_path, aligned)
    return Benchmark(faces, join_pairs(pairs))
