"""Finds the image that a line of a list names, however deep it lies under the root."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from datamodules.errors import InputError
from datamodules.listing import Listing


class Finder:
    """Goes by the file's name and its folder's. A copy saved in another format is found too."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.ends = np.cumsum(listing.counts)
        self.folders: dict[str, list[int]] = defaultdict(list)
        for folder in np.flatnonzero(listing.counts).tolist():
            self.folders[(listing.root.name, *listing.folders[folder])[-1]].append(folder)
        self.parents = {
            folder: self._parent(folder) for named in self.folders.values() for folder in named
        }
        self.groups = set(self.parents.values())
        self.files = lru_cache(maxsize=4096)(self._files)

    def find(self, parts: Sequence[str], group: str = "") -> int | None:
        """The image's number. `group`, or the rest of the path, decides between namesakes."""
        hints = self.groups.intersection(part.casefold() for part in (*parts[:-2], group))
        found = {}
        for folder in self.folders.get(parts[-2], ()) if len(parts) > 1 else ():
            # A namesake in another group must not stand in for an image that is missing.
            if hints and self.parents[folder] not in hints:
                continue
            files = self.files(folder)
            if (number := files.get(parts[-1], files.get(_stem(parts[-1])))) is not None:
                found[folder] = number
        if len(found) > 1:
            first, second, *_ = map(self.listing.images.name, found.values())
            raise InputError(
                f"{'/'.join(parts)} may be {first} or {second}. Set root to one copy of the images."
            )
        return next(iter(found.values()), None)

    def missing(self, name: str) -> str:
        return f"the image {name} is not under {self.listing.root}. Restore it, or check root."

    def _files(self, folder: int) -> dict[str, int]:
        numbers = range(self.ends[folder] - self.listing.counts[folder], self.ends[folder])
        names = {self.listing.images.file(number): number for number in numbers}
        return {_stem(name): number for name, number in names.items()} | names

    def _parent(self, folder: int) -> str:
        root = self.listing.root
        return (root.parent.name, root.name, *self.listing.folders[folder])[-2].casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
