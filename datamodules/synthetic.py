"""Seeded, synthetic people in four groups, for trying the framework without a data set.

The people of each group differ from one another mainly in one region of the face, and that region
varies from photo to photo in the other groups. A network serves a group only as well as it has
learned where to look, so the gap between groups follows their shares of the training set.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from datamodules.drawing import REGIONS, TRAITS_PER_REGION, draw_face, photograph
from datamodules.errors import InputError
from datamodules.faces import Benchmark, Faces
from datamodules.labels import Labels, Pairs
from datamodules.sources import MemoryImages, Packed

GROUPS = ("A", "B", "C", "D")
COMPLEXIONS = np.array([(205, 200, 170), (185, 205, 185), (185, 195, 215), (210, 190, 205)])
FOLDS = 10
MAX_IMAGES = 1_000_000
# Standard deviations of a trait, in a group's own region and in the others.
BETWEEN_PEOPLE = (0.9, 0.3)
BETWEEN_PHOTOS = (0.15, 0.4)


def synthetic_faces(
    people: Sequence[int] = (360, 130, 70, 40),
    images_per_person: int = 8,
    image_size: int = 32,
    seed: int = 0,
) -> Faces:
    """`people` has one count for each group."""
    return _draw("train", people, images_per_person, image_size, seed)


def synthetic_benchmark(
    people_per_group: int = 60,
    images_per_person: int = 5,
    pairs_per_fold: int = 60,
    image_size: int = 32,
    seed: int = 0,
) -> Benchmark:
    """People who are in no training set. Each fold has `pairs_per_fold` of each kind and group."""
    if people_per_group < 2 * FOLDS or images_per_person < 2 or pairs_per_fold < 1:
        raise InputError(
            f"the synthetic benchmark needs people_per_group of {2 * FOLDS} or more, "
            "images_per_person of 2 or more and pairs_per_fold of 1 or more."
        )
    faces = _draw("test", [people_per_group] * len(GROUPS), images_per_person, image_size, seed)
    random = np.random.default_rng(seed)
    # No person is in two folds.
    chosen, folds = [], []
    for rows in np.arange(len(faces)).reshape(len(GROUPS), people_per_group, images_per_person):
        for fold, members in enumerate(np.array_split(rows, FOLDS)):
            person = np.repeat(np.arange(len(members)), images_per_person)
            first, second = np.triu_indices(members.size, 1)
            for genuine in (True, False):
                candidates = np.flatnonzero((person[first] == person[second]) == genuine)
                picks = random.permutation(candidates)[:pairs_per_fold]
                chosen.append(members.ravel()[[first[picks], second[picks]]])
                folds.append(np.full(len(picks), fold))
    first, second = np.concatenate(chosen, axis=1)
    same = first // images_per_person == second // images_per_person
    return Benchmark(faces, Pairs(first, second, same, np.concatenate(folds)))


def _draw(part: str, people: Sequence[int], images_per_person: int, size: int, seed: int) -> Faces:
    if len(people) != len(GROUPS) or min(*people, images_per_person) < 1:
        raise InputError(
            f"synthetic data needs {len(GROUPS)} positive counts in people, one for each group, "
            "and a positive images_per_person."
        )
    if sum(people) * images_per_person > MAX_IMAGES or not 16 <= size <= 112 or seed < 0:
        raise InputError(
            f"synthetic data takes at most {MAX_IMAGES:,} images, an image_size of 16 to 112 "
            "and a seed of 0 or more."
        )
    images, names = [], []
    shape = (len(REGIONS), TRAITS_PER_REGION)
    for group, count in enumerate(people):
        random = np.random.default_rng([seed, group, *part.encode()])
        own_region = (np.arange(len(REGIONS)) == group)[:, None]
        for person in range(count):
            traits = random.normal(0, np.where(own_region, *BETWEEN_PEOPLE), shape)
            complexion = COMPLEXIONS[group] + random.normal(0, 3, 3)
            for _ in range(images_per_person):
                today = traits + random.normal(0, np.where(own_region, *BETWEEN_PHOTOS), shape)
                face = draw_face(np.tanh(today), complexion, random.uniform(60, 200, 3))
                photo = photograph(face, size, random)
                images.append(cv2.imencode(".bmp", photo[..., ::-1])[1].tobytes())
            names.append(f"synthetic.{part}.{seed}.{GROUPS[group]}{person:06}")
    owner = np.repeat(np.arange(len(names)), images_per_person)
    return Faces(
        MemoryImages(Packed.of(images), (f"synthetic {part} set",)),
        np.arange(len(images)),
        Labels.from_values(names).select(owner),
        {"group": Labels.from_values(np.repeat(GROUPS, people)).select(owner)},
        synthetic=True,
    )
