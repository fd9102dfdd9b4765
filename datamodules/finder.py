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
        self.files = lru_cache(maxsize=4096)(self._files)

    def find(self, parts: Sequence[str], group: str = "") -> int | None:
        """The image's number. `group`, or the rest of the path, decides between namesakes."""
        found = {}
        for folder in self.folders.get(parts[-2], ()) if len(parts) > 1 else ():
            files = self.files(folder)
            if (number := files.get(parts[-1], files.get(_stem(parts[-1])))) is not None:
                found[folder] = number
        if len(found) < 2:
            return next(iter(found.values()), None)
        hints = {part.casefold() for part in (*parts[:-2], group)}
        hinted = [number for folder, number in found.items() if self._parent(folder) in hints]
        if len(hinted) != 1:
            first, second, *_ = map(self.listing.images.name, found.values())
            raise InputError(
                f"{'/'.join(parts)} may be {first} or {second}. Set root to one copy of the images."
            )
        return hinted[0]

    def missing(self, name: str) -> str:
        return f"the image {name} is not under {self.listing.root}. Restore it, or check root."

    def _files(self, folder: int) -> dict[str, int]:
        numbers = range(self.ends[folder] - self.listing.counts[folder], self.ends[folder])
        names = {self.listing.images.file(number): number for number in numbers}
        return {_stem(name): number for name, number in names.items()} | names

    def _parent(self, folder: int) -> str:
        return self.listing.root.joinpath(*self.listing.folders[folder]).parent.name.casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
