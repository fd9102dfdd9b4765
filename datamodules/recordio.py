"""Training sets in insightface's RecordIO layouts, with groups from a list beside them."""

import logging
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules import cache
from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.files import one_path
from datamodules.identities import identify
from datamodules.labels import Labels
from datamodules.landmarks import require_alignment
from datamodules.listing import list_folder
from datamodules.lists import path_parts, read_list, whole_number
from datamodules.records import open_records
from datamodules.spelling import group_keys
from datamodules.tables import require_file

log = logging.getLogger(__name__)


def read_recordio(
    root: str | Path,
    list_path: str | Path | None = None,
    group_codes: Sequence[str] | None = None,
    attribute: str = "group",
    aligned: bool | None = None,
    numbered_per_group: bool | None = None,
) -> Faces:
    """`root` is a `.rec` file or a folder with one. Without `list_path`, all are one group.

    The list has a line `<identity>/<file> TAB label TAB code` for each image, in order of key.
    `group_codes[code]` is the group's name; without it, the code is.
    """
    images, labels = open_records(find_records(root))
    if list_path is None:
        if group_codes is not None:
            raise InputError("group_codes needs the list that holds the codes: add list_path=FILE.")
        identity, group = _numbered(labels), Labels(np.zeros(len(labels), np.int32), ("all",))
    else:
        identity, group = _read_groups(
            require_file(list_path), labels, group_codes, numbered_per_group
        )
    faces = Faces(images, np.arange(len(labels)), identity, {attribute: group})
    return require_alignment(faces, aligned)


def find_records(root: str | Path) -> Path:
    if one_path(root).suffix.lower() == ".rec":
        return Path(root)
    listing = list_folder(root)
    return listing.find_one("train.rec" if listing.find("train.rec") else "*.rec")


def _read_groups(
    path: Path, labels: NDArray, names: Sequence[str] | None, numbered_per_group: bool | None
) -> tuple[Labels, Labels]:
    stamps = np.array([cache.stamp(path)])
    runs = cache.remember("groups", path, {"stamps": stamps}, lambda: _read_runs(path))
    run = np.repeat(np.arange(len(runs["lengths"])), runs["lengths"])
    if len(run) != len(labels):
        raise InputError(
            f"{path} lists {len(run):,} images, but the .rec file holds {len(labels):,}. "
            "Use the list that came with it, with one line for each image."
        )
    if len(wrong := _out_of_order(runs["labels"][run], labels)):
        raise InputError(
            f"{path}, near line {runs['lines'][run[wrong[0]]]}: the identities do not fit those "
            "in the .rec file. The list must follow the order of the records, with their labels."
        )
    groups = _name_groups(path, runs, names)
    folders = runs["folders"].tolist()
    # The folders are MS-Celeb-1M's ids, by which overlap with a benchmark can be counted.
    if all(folders) and _one_label_each(groups, runs):
        identity = identify(groups, folders, numbered_per_group).select(run)
    else:
        identity = _numbered(labels)
    return identity, Labels.from_values(groups).select(run)


def _name_groups(path: Path, runs: cache.Arrays, names: Sequence[str] | None) -> list[str]:
    codes = runs["codes"]
    if names is None:
        return [str(code) for code in codes]
    names = list(group_keys(names).values())
    if (unnamed := (codes < 0) | (codes >= len(names))).any():
        raise InputError(
            f"{path}, line {runs['lines'][unnamed.argmax()]}: the code {codes[unnamed.argmax()]} "
            f"has no name in group_codes={names}. Give one name for each code, from 0."
        )
    counts = np.bincount(codes, runs["lengths"], len(names)).astype(int)
    if not counts.all():
        raise InputError(
            f"the group '{names[counts.argmin()]}' is empty: no line of {path} has the code "
            f"{counts.argmin()}. Check the list and group_codes."
        )
    legend = ", ".join(f"{i} = {name} ({counts[i]:,} images)" for i, name in enumerate(names))
    log.info("Codes in %s: %s. Set group_codes if your copy differs.", path.name, legend)
    return [names[code] for code in codes]


def _read_runs(path: Path) -> cache.Arrays:
    """Consecutive lines with one folder, label and code are kept as one run."""
    lines, lengths, runs = array("q"), array("q"), [("", -1, -1)]
    for line, record in read_list(path, _parse, "'<identity>/<file> label code'"):
        if record == runs[-1] and lengths:
            lengths[-1] += 1
        else:
            runs.append(record)
            lines.append(line)
            lengths.append(1)
    columns = (lines, lengths, *zip(*runs[1:], strict=True))
    names = ("lines", "lengths", "folders", "labels", "codes")
    return dict(zip(names, map(np.array, columns), strict=True))


def _parse(words: list[str]) -> tuple[str, int, int]:
    file, label, code = words
    return ["", *path_parts(file)][-2], whole_number(label), whole_number(code)


def _one_label_each(groups: list[str], runs: cache.Arrays) -> bool:
    """Whether the folders part people as the labels do, apart from a person filed in two groups."""
    rows = set(zip(groups, runs["folders"].tolist(), runs["labels"].tolist(), strict=True))
    return len(rows) == len({row[:2] for row in rows}) == len({row[::2] for row in rows})


def _out_of_order(listed: NDArray, stored: NDArray) -> NDArray:
    """A list in another order would silently give people the wrong group."""
    if np.ptp(np.unique(stored, return_counts=True)[1]):
        return np.flatnonzero(_first_seen(listed) != _first_seen(stored))
    # People with equally many images part alike in any order, so the numbers must agree.
    return np.flatnonzero(listed - listed.min() != stored - stored.min())


def _first_seen(labels: NDArray) -> NDArray:
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]


def _numbered(labels: NDArray) -> Labels:
    numbers, codes = np.unique(labels, return_inverse=True)
    return Labels(codes.astype(np.int32), tuple(map(str, numbers.tolist())))
