"""People kept out of training: the same ones for every method and training seed."""

import hashlib
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pydantic

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.labels import Indices, Labels

# Fewer people than this give no impostor pair.
FEWEST_PEOPLE = 2


@pydantic.dataclasses.dataclass(frozen=True, config=pydantic.ConfigDict(extra="forbid"))
class Holdout:
    """`val` and `feedback` are shares of each group's people; the limits apply to each part.

    Each `fold` gives val other people, for a cross-validation.
    """

    val: Annotated[float, pydantic.Field(gt=0, lt=0.5)] = 0.1
    feedback: Annotated[float, pydantic.Field(ge=0, lt=0.5)] = 0.05
    max_people_per_group: Annotated[int, pydantic.Field(ge=FEWEST_PEOPLE)] = 200
    max_images_per_person: Annotated[int, pydantic.Field(ge=2)] = 10
    seed: pydantic.NonNegativeInt = 0
    fold: pydantic.NonNegativeInt = 0


@dataclass(frozen=True)
class Split:
    """`train` has its people numbered from 0 without gaps, as the head's classes."""

    train: Faces
    feedback: Faces
    val: Faces


def split_people(faces: Faces, holdout: Holdout) -> Split:
    """People are ranked by a hash of their name, so the choice does not depend on file order."""
    if faces.identity is None:
        raise InputError("the training data names no people.")
    identity = faces.identity
    people, first_row, images = np.unique(identity.codes, return_index=True, return_counts=True)
    val: list[int] = []
    feedback: list[int] = []
    for code, group in enumerate(faces.group.names):
        members = faces.group.codes[first_row] == code
        candidates = sorted(
            people[members & (images >= 2)],
            key=lambda person: hashlib.sha256(
                f"{holdout.seed}/{identity.names[person]}".encode()
            ).digest(),
        )
        left = int(members.sum())
        for part, share, fold in (
            (val, holdout.val, holdout.fold),
            (feedback, holdout.feedback, 0),
        ):
            wanted = max(round(share * members.sum()), FEWEST_PEOPLE) if share else 0
            count = min(wanted, holdout.max_people_per_group, len(candidates))
            # A group too small to spare them keeps its people for training.
            if count >= FEWEST_PEOPLE and left - count >= FEWEST_PEOPLE:
                first = fold * count
                chosen = candidates[first : first + count]
                if len(chosen) < FEWEST_PEOPLE:
                    raise InputError(
                        f"holdout.fold={fold} is past the last fold, counting from 0: {group} has "
                        f"{len(candidates)} people with two or more images, and {count} a fold."
                    )
                part += chosen
                candidates = candidates[first + count :] + candidates[:first]
                left -= len(chosen)
    if not val:
        raise InputError(
            "too few people to hold any out: a group needs at least four people, two of them "
            "with two or more images."
        )
    train = faces.select(np.flatnonzero(~np.isin(identity.codes, val + feedback)))
    assert train.identity is not None
    return Split(
        replace(train, identity=train.identity.compact()),
        faces.select(some_rows_of(identity, feedback, holdout.max_images_per_person)),
        faces.select(some_rows_of(identity, val, holdout.max_images_per_person)),
    )


def some_rows_of(identity: Labels, people: Indices | list[int], limit: int) -> Indices:
    """Up to `limit` rows of each person, so that nobody supplies most of the pairs."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(identity.codes, people)))
    rows = rows[np.argsort(identity.codes[rows], kind="stable")]
    codes = identity.codes[rows]
    place = np.arange(len(rows)) - np.searchsorted(codes, codes)
    return np.sort(rows[place < limit])
