"""Benchmarks with one list of images for each ethnicity and gender, and no pair list."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from datamodules.errors import InputError
from datamodules.faces import Benchmark, Faces
from datamodules.finder import Finder
from datamodules.labels import Labels
from datamodules.landmarks import LandmarkFiles, with_landmark_files
from datamodules.listing import list_folder
from datamodules.lists import path_parts, read_list

GENDERS = ("Female", "Male")
DEMOGPAIRS = {
    f"{ethnicity}_{gender}s.txt": (ethnicity, gender)
    for ethnicity in ("Asian", "Black", "White")
    for gender in GENDERS
}
DIVEFACE = {
    f"Group{number}_{gender}.txt": (ethnicity, gender)
    for number, ethnicity in enumerate(
        ("East Asian", "Sub-Saharan and South Indian", "Caucasian"), start=1
    )
    for gender in GENDERS
}


def read_demogpairs(
    root: str | Path,
    lists_path: str | Path | None = None,
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
) -> Benchmark:
    """DemogPairs (Hupont and Fernández 2019). The lists lie under `lists_path`, or `root`."""
    return _read(DEMOGPAIRS, root, lists_path, landmarks_path, aligned)


def read_diveface(
    root: str | Path,
    lists_path: str | Path | None = None,
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
) -> Benchmark:
    """DiveFace (Morales et al. 2020). The lists lie under `lists_path`, or `root`."""
    return _read(DIVEFACE, root, lists_path, landmarks_path, aligned)


def _read(
    cohorts: Mapping[str, tuple[str, str]],
    root: str | Path,
    lists_path: str | Path | None,
    landmarks_path: LandmarkFiles,
    aligned: bool | None,
) -> Benchmark:
    listing = list_folder(root)
    lists = listing if lists_path is None else list_folder(lists_path)
    finder = Finder(listing)
    described: dict[int, tuple[str, str, str]] = {}
    for name, cohort in cohorts.items():
        path = lists.find_one(name, "lists_path")
        for line, parts in read_list(path, _parse, "'<identity>/<file>'", header="image_path"):
            if (number := finder.find(parts, path.stem)) is None:
                raise InputError(f"{path}, line {line}: {finder.missing('/'.join(parts))}")
            if described.setdefault(number, (parts[-2], *cohort))[1:] != cohort:
                raise InputError(
                    f"{path}, line {line}: {'/'.join(parts)} is also in another group's list. "
                    "Remove it from one."
                )
    numbers = np.array(sorted(described))
    people, ethnicities, genders = zip(*(described[n] for n in numbers.tolist()), strict=True)
    groups = [" ".join(cohort) for cohort in zip(ethnicities, genders, strict=True)]
    columns = {"group": groups, "ethnicity": ethnicities, "gender": genders}
    attributes = {name: Labels.from_values(values) for name, values in columns.items()}
    faces = Faces(listing.images, numbers, Labels.from_values(people), attributes)
    return Benchmark(with_landmark_files(faces, listing, landmarks_path, aligned))


def _parse(words: list[str]) -> list[str]:
    if len(parts := path_parts(words[-1])) < 2:
        raise ValueError
    return parts
