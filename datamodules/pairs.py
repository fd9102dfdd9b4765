"""Pair lists in LFW's form, and the folds of lists that name none."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.finder import Finder
from datamodules.labels import Indices, Pairs
from datamodules.lists import read_list, whole_number

log = logging.getLogger(__name__)

FOLDS = 10


def read_lfw_pairs(path: Path, finder: Finder, faces: Faces, group: str) -> Pairs:
    """Lines are `name 2 3` for one person and `name1 2 name2 5` for two, all in `group`."""
    members = np.flatnonzero(faces.group.codes == faces.group.names.index(group))
    row_of = dict(zip(faces.numbers[members].tolist(), members.tolist(), strict=True))
    rows, genuine = [], []
    for line, (images, same) in read_list(path, _parse, "'name 1 2' or 'name1 1 name2 2'"):
        for name, count in images:
            parts = (group, name, f"{name}_{count:04}.jpg")
            if (row := row_of.get(finder.find(parts))) is None:
                raise InputError(
                    f"{path}, line {line}: the image {'/'.join(parts[1:])} is missing from "
                    f"{finder.listing.root}, group {group}. Restore the file, or check root."
                )
            rows.append(row)
        genuine.append(same)
    flags = np.array(genuine)
    pairs = Pairs(np.array(rows[::2]), np.array(rows[1::2]), flags, ten_folds(flags))
    return without_self_impostors(pairs, faces, path)


def ten_folds(genuine: NDArray[np.bool_]) -> Indices:
    """Ten runs of the list, as published. A list sorted by label is cut within each label."""
    folds = np.arange(len(genuine)) * FOLDS // len(genuine)
    if all(len(np.unique(folds[genuine == label])) == FOLDS for label in (True, False)):
        return folds
    for chosen in (genuine, ~genuine):
        count = int(chosen.sum())
        folds[chosen] = np.arange(count) * FOLDS // max(count, 1)
    return folds


def without_self_impostors(pairs: Pairs, faces: Faces, path: Path) -> Pairs:
    """A published list cannot be mended by its user, so these pairs are dropped and counted."""
    assert faces.identity is not None
    assert pairs.fold is not None
    people = faces.identity.codes
    kept = pairs.genuine | (people[pairs.first] != people[pairs.second])
    if not kept.all():
        log.warning("%s: left out %d impostor pairs that show one person.", path, (~kept).sum())
    return Pairs(pairs.first[kept], pairs.second[kept], pairs.genuine[kept], pairs.fold[kept])


def join_pairs(parts: Sequence[Pairs]) -> Pairs:
    columns = zip(*((p.first, p.second, p.genuine, p.fold) for p in parts), strict=True)
    return Pairs(*map(np.concatenate, columns))


def _parse(words: list[str]) -> tuple[list[tuple[str, int]], bool]:
    same = len(words) == 3
    first, first_count, second, second_count = (*words[:2], *words[::2]) if same else words
    return [(first, whole_number(first_count)), (second, whole_number(second_count))], same
