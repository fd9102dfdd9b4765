"""Which faces make up each batch of an epoch. One stream serves all ranks, which slice it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.labels import Indices

Weights = NDArray[np.float64]


@dataclass(frozen=True)
class Sampler:
    """Draws each face in proportion to its weight; with the defaults, a plain shuffle.

    `balance` moves the groups' shares from those of the data (0) to equal ones (1), and
    `by_identity` does the same for the people within a group. With `images_per_identity` K
    above 1, a batch is P people with K faces each, and every batch has the groups' shares.
    """

    balance: float = 0.0
    by_identity: bool = False
    images_per_identity: int = 1

    def weights(self, faces: Faces) -> Weights:
        group = faces.group.codes
        if self.by_identity:
            _, first, person, images = np.unique(
                _person_in_group(faces), return_index=True, return_inverse=True, return_counts=True
            )
            crowd = np.bincount(group[first])[group] * images[person]
        else:
            _, code, images = np.unique(group, return_inverse=True, return_counts=True)
            crowd = images[code]
        return crowd.astype(np.float64) ** -self.balance

    def check(self, batch_size: int) -> None:
        if batch_size % self.images_per_identity:
            raise InputError(
                f"batch_size {batch_size} is not a multiple of images_per_identity "
                f"{self.images_per_identity}."
            )

    def draw(self, faces: Faces, batch_size: int, random: np.random.Generator) -> Indices:
        """Rows of `faces`, (batches, batch_size). An epoch is as long as the data, rounded down."""
        batches = len(faces) // batch_size
        weights = self.weights(faces)
        if self.images_per_identity == 1:
            rows = apportion(weights, batches * batch_size, random)
        else:
            rows = self._draw_people(faces, weights, batches, batch_size, random)
        return rows.reshape(batches, batch_size)

    def _draw_people(
        self,
        faces: Faces,
        weights: Weights,
        batches: int,
        batch_size: int,
        random: np.random.Generator,
    ) -> Indices:
        key = _person_in_group(faces)
        order = np.lexsort((random.random(len(faces)), key))
        _, start, images = np.unique(key[order], return_index=True, return_counts=True)
        person_weight = np.add.reduceat(weights[order], start)
        person_group = faces.group.codes[order[start]]
        members = [np.flatnonzero(person_group == code) for code in np.unique(person_group)]
        shares = np.array([person_weight[people].sum() for people in members])
        chosen = []
        for _ in range(batches):
            places = apportion(shares, batch_size // self.images_per_identity, random)
            for people, share, count in zip(
                members, shares, np.bincount(places, minlength=len(members)).tolist(), strict=True
            ):
                chance = person_weight[people] / share
                chosen.append(random.choice(people, count, replace=count > len(people), p=chance))
        # Left in order of groups, a rank's slice, and so its batch norm, would see only one.
        person = random.permuted(np.concatenate(chosen).reshape(batches, -1), axis=1).reshape(-1, 1)
        # A run through the person's shuffled faces repeats one only where there are too few.
        offset = random.integers(images[person]) + np.arange(self.images_per_identity)
        return order[start[person] + offset % images[person]]


@dataclass(frozen=True, kw_only=True)
class WeightedSampler(Sampler):
    """`read` gives a weight for each of the stage's faces, and is asked anew for every epoch."""

    read: Callable[[], Weights]

    def weights(self, faces: Faces) -> Weights:
        return self.read() * super().weights(faces)


def apportion(weights: Weights, total: int, random: np.random.Generator) -> Indices:
    """Systematic sampling, shuffled: each item comes its expected number of times, rounded.

    Independent draws would leave a third of the faces out of every epoch.
    """
    order = random.permutation(len(weights))
    edges = np.cumsum(weights[order])
    points = (np.arange(total) + random.random()) * (edges[-1] / total)
    return random.permutation(order[np.searchsorted(edges[:-1], points, side="right")])


def _person_in_group(faces: Faces) -> Indices:
    assert faces.identity is not None
    return faces.group.codes.astype(np.int64) * len(faces.identity.names) + faces.identity.codes
