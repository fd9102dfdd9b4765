"""What to know about a data set before a job is queued."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from datamodules.errors import InputError
from datamodules.faces import Benchmark, Faces
from datamodules.images import load_images, spread_rows
from datamodules.labels import UNKNOWN, Indices, Labels, Pairs

CROP_SIZE = 112
ROWS_PER_TASK = 256


@dataclass(frozen=True)
class Counts:
    """Pairs are those that an audit compares: all within a group, or else the listed ones."""

    images: int
    people: int | None
    genuine: int
    impostor: int
    listed_pairs: int | None

    @property
    def lowest_fmr(self) -> float | None:
        """The rate of one false match."""
        return 1 / self.impostor if self.impostor > 1 else None


@dataclass(frozen=True)
class AttributeCounts:
    groups: dict[str, Counts]
    pooled: Counts
    images_without_value: int
    people_in_several_groups: int


@dataclass(frozen=True)
class Inspection:
    """`unusable` has one message for each image that could not be read or aligned."""

    images: int
    people: int | None
    has_landmarks: bool
    synthetic: bool
    attributes: dict[str, AttributeCounts]
    images_checked: int
    unusable: list[str]


def inspect(data: Faces | Benchmark, max_images: int | None = None, threads: int = 8) -> Inspection:
    """Count the groups, and decode every image, or an even sample of `max_images`."""
    faces, pairs = (data.faces, data.pairs) if isinstance(data, Benchmark) else (data, None)
    rows = spread_rows(len(faces), len(faces) if max_images is None else max_images)
    return Inspection(
        images=len(faces),
        people=None if faces.identity is None else len(np.unique(faces.identity.codes)),
        has_landmarks=faces.landmarks is not None,
        synthetic=faces.synthetic,
        attributes={
            name: _count_groups(labels, faces.identity, pairs)
            for name, labels in faces.attributes.items()
        },
        images_checked=len(rows),
        unusable=_unusable(faces, rows, threads),
    )


def _count_groups(group: Labels, identity: Labels | None, pairs: Pairs | None) -> AttributeCounts:
    def per_group(codes: NDArray, weights: NDArray | None = None) -> NDArray:
        return np.bincount(codes, weights, len(group.names)).astype(np.int64)

    images, known = group.counts(), group.codes != UNKNOWN
    people = listed = everyone = None
    genuine = impostor = np.zeros_like(images)
    if pairs is not None:
        codes = group.codes[pairs.first]
        within = (codes == group.codes[pairs.second]) & (codes != UNKNOWN)
        listed, genuine = per_group(codes[within]), per_group(codes[within & pairs.genuine])
        impostor = listed - genuine
    several = 0
    if identity is not None:
        keys = identity.codes[known].astype(np.int64) * len(group.names) + group.codes[known]
        cells, sizes = np.unique(keys, return_counts=True)
        person, owner = np.divmod(cells, len(group.names))
        people, genuine = per_group(owner), per_group(owner, sizes * (sizes - 1) // 2)
        impostor = images * (images - 1) // 2 - genuine
        groups_of_person = np.unique(person, return_counts=True)[1]
        everyone, several = len(groups_of_person), int((groups_of_person > 1).sum())

    def counts(chosen: slice, headcount: int | None) -> Counts:
        totals = (int(column[chosen].sum()) for column in (genuine, impostor))
        in_list = None if listed is None else int(listed[chosen].sum())
        return Counts(int(images[chosen].sum()), headcount, next(totals), next(totals), in_list)

    groups = {
        name: counts(slice(code, code + 1), None if people is None else int(people[code]))
        for code, name in enumerate(group.names)
    }
    return AttributeCounts(groups, counts(slice(None), everyone), int((~known).sum()), several)


def _unusable(faces: Faces, rows: Indices, threads: int) -> list[str]:
    def check(task: Indices) -> list[str]:
        faults = []
        for row in task:
            try:
                load_images(faces, row[None], CROP_SIZE)
            except InputError as error:
                faults.append(str(error))
        return faults

    tasks = np.split(rows, range(ROWS_PER_TASK, len(rows), ROWS_PER_TASK))
    faults = []
    # Reading and decoding release the interpreter's lock.
    with (
        ThreadPoolExecutor(threads) as pool,
        tqdm(total=len(rows), unit=" images", leave=False, delay=1, disable=None) as progress,
    ):
        for task, found in zip(tasks, pool.map(check, tasks), strict=True):
            faults += found
            progress.update(len(task))
    return faults
