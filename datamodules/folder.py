"""Data sets laid out as `<group>/<identity>/<image>`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.errors import InputError
from datamodules.faces import Benchmark, Faces
from datamodules.identities import identify
from datamodules.labels import Labels
from datamodules.landmarks import LandmarkFiles, with_landmark_files
from datamodules.listing import Listing, Parts, list_folder
from datamodules.spelling import group_keys

log = logging.getLogger(__name__)

ONLY_GROUP = "all"
# Fewer folders of images are more likely groups whose people have no folders.
FEWEST_UNGROUPED_PEOPLE = 20
SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


def read_folder(
    root: str | Path,
    attribute: str = "group",
    groups: Sequence[str] | None = None,
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
    numbered_per_group: bool | None = None,
) -> Faces:
    """`root` may lie any number of levels above the groups. `groups` picks some of them.

    A root that holds `<identity>/<image>` is one group.
    """
    listing = list_folder(root)
    people = [one for one in np.flatnonzero(listing.counts).tolist() if listing.folders[one]]
    flat = all(len(listing.folders[folder]) == 1 for folder in people)
    if flat and groups is None and len(people) >= FEWEST_UNGROUPED_PEOPLE:
        log.warning(
            "%s has no group level: its %d folders are taken for the people of one group, so no "
            "gap among them can be measured. A manifest can give their groups.",
            listing.root,
            len(people),
        )
        _warn_of_strays(listing, people)
        faces = ungrouped_faces(listing, people, attribute)
    else:
        faces = grouped_faces(listing, attribute, groups, numbered_per_group)
    return with_landmark_files(faces, listing, landmarks_path, aligned)


def read_folder_benchmark(
    root: str | Path,
    attribute: str = "group",
    groups: Sequence[str] | None = None,
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
    numbered_per_group: bool | None = None,
) -> Benchmark:
    """With no pair list, so that all pairs are compared."""
    return Benchmark(
        read_folder(root, attribute, groups, landmarks_path, aligned, numbered_per_group)
    )


def grouped_faces(
    listing: Listing, attribute: str, groups: Sequence[str] | None, numbered_per_group: bool | None
) -> Faces:
    people = _identity_folders(listing, groups)
    paths = [listing.folders[folder] for folder in people]
    spelling = {} if groups is None else group_keys(groups)
    names = [spelling.setdefault(path[-2].casefold(), path[-2]) for path in paths]
    _refuse_empty_groups(listing, paths[0][:-2], groups, {name.casefold() for name in names})
    if groups is None and len(spelling) > 1 and spelling.keys() <= SPLITS:
        raise InputError(
            f"{' and '.join(spelling.values())} in {listing.root} would be read as demographic "
            "groups. Set root to one of them."
        )
    identity = identify(names, [path[-1] for path in paths], numbered_per_group)
    numbers, person = listing.images_in(people)
    group = Labels.from_values(names).select(person)
    return Faces(listing.images, numbers, identity.select(person), {attribute: group})


def ungrouped_faces(listing: Listing, people: Sequence[int], attribute: str = "group") -> Faces:
    """`people` are the numbers of their folders."""
    numbers, person = listing.images_in(people)
    identity = Labels.from_values([listing.folders[folder][-1] for folder in people])
    group = Labels(np.zeros(len(numbers), dtype=np.int32), (ONLY_GROUP,))
    return Faces(listing.images, numbers, identity.select(person), {attribute: group})


def _identity_folders(listing: Listing, groups: Sequence[str] | None) -> list[int]:
    root, folders = listing.root, listing.folders
    filled = np.flatnonzero(listing.counts).tolist()
    if not filled:
        raise InputError(f"{root} holds no images. Set root to the folder of the groups.")
    people = [folder for folder in filled if len(folders[folder]) >= 2]
    if not people:
        raise InputError(
            f"{root}: expected <group>/<identity>/<image>, but found {listing.images.name(0)}. "
            "Set root to the folder that holds the groups, or describe the images in a manifest."
        )
    if groups is not None:
        wanted = group_keys(groups)
        people = [folder for folder in people if folders[folder][-2].casefold() in wanted]
        if not people:
            raise InputError(
                f"{root} has no <group>/<identity>/<image> for any of the groups "
                f"{', '.join(map(str, groups))}. Check root and groups."
            )
    parents = sorted({folders[folder][:-2] for folder in people})
    if len(parents) > 1:
        raise InputError(
            f"{root} holds <group>/<identity>/<image> in several places, such as "
            f"{root.joinpath(*parents[0])} and {root.joinpath(*parents[1])}. Set root to one data "
            "set. For more levels, as with two attributes or sub-folders of a person, describe the "
            "images in a manifest."
        )
    if groups is None:
        _warn_of_strays(listing, people)
    return people


def _warn_of_strays(listing: Listing, people: Sequence[int]) -> None:
    if strays := sorted(set(np.flatnonzero(listing.counts)) - set(people)):
        log.warning(
            "Left out %d images that lie in no identity's folder, the first in %s.",
            listing.counts[strays].sum(),
            listing.root.joinpath(*listing.folders[strays[0]]),
        )


def _refuse_empty_groups(
    listing: Listing, parent: Parts, groups: Sequence[str] | None, found: set[str]
) -> None:
    lists = [*listing.find("*_pairs.txt"), *listing.find("*_lmk.txt")]
    # RFW's `txts` may lie beside the groups.
    holders = {folder for path in lists for folder in path.parents}
    level = [path for path in listing.folders if path and path[:-1] == parent]
    present = [path[-1] for path in level if listing.root.joinpath(*path) not in holders]
    for name in map(str, present if groups is None else groups):
        if name.casefold() not in found:
            raise InputError(
                f"the group '{name}' is empty: {listing.root.joinpath(*parent, name)} has no "
                "<identity>/<image>. Add its images, or list the groups to read in groups=[...]."
            )
