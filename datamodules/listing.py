"""The images under a folder, listed once and cached until any folder in it changes."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import numpy as np

from datamodules import cache
from datamodules.errors import InputError
from datamodules.files import one_path
from datamodules.labels import Indices
from datamodules.sources import FileImages, Packed

# A format that cannot be decoded is listed too, so that it is reported and not passed over.
IMAGE_SUFFIXES = (
    *(b".jpg", b".jpeg", b".jpe", b".jfif", b".jp2", b".png", b".bmp", b".webp", b".gif"),
    *(b".ppm", b".pgm", b".pnm", b".tif", b".tiff", b".avif", b".heic", b".heif"),
)
# What archivers, file browsers and file systems leave behind.
HIDDEN_PREFIXES = (b".", b"__MACOSX", b"@eaDir", b"lost+found")
MAX_IMAGES = 50_000_000
MAX_FOLDERS = 3_000_000

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    """Images are numbered folder by folder, in order of name, whatever the file system's order."""

    images: FileImages
    # Files that are not images, from the root and from the folders that hold no image.
    others: tuple[Path, ...]

    @property
    def root(self) -> Path:
        return self.images.root

    @cached_property
    def folders(self) -> list[Parts]:
        packed = self.images.folders
        paths = (os.fsdecode(packed[number]) for number in range(len(packed)))
        return [tuple(path.split("/")) if path else () for path in paths]

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.images.folder, minlength=len(self.folders))

    def images_in(self, folders: Sequence[int]) -> tuple[Indices, Indices]:
        """The numbers of the images, and the place of each one's folder in the rising `folders`."""
        numbers = np.flatnonzero(np.isin(self.images.folder, folders))
        return numbers, np.repeat(np.arange(len(folders)), self.counts[list(folders)])

    def find(self, pattern: str) -> list[Path]:
        """The files, other than images, whose names fit a shell pattern in any letter case."""
        return [path for path in self.others if fnmatchcase(path.name.lower(), pattern.lower())]

    def find_one(self, pattern: str, setting: str = "root") -> Path:
        paths = self.find(pattern)
        if len(paths) != 1:
            found = f"both {paths[0]} and {paths[1]}" if paths else "none"
            raise InputError(
                f"one file named {pattern} is needed under {self.root}, which has {found}. "
                f"Set {setting} to where the right one is."
            )
        return paths[0]


def list_folder(root: str | Path) -> Listing:
    root = one_path(root).absolute()
    if not root.is_dir():
        fault = "is a file, not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {fault}. Set root to the data set's folder.")
    arrays = cache.load("listing", root)
    if arrays is None or not _unchanged(root, arrays):
        started_ns = time.time_ns()
        arrays = _scan(root)
        cache.store("listing", root, arrays, started_ns)
    folders, files, others = (_unpack(arrays[name]) for name in ("folders", "files", "others"))
    folder = np.repeat(np.arange(len(folders), dtype=np.int32), arrays["counts"])
    paths = tuple(root / os.fsdecode(others[number]) for number in range(len(others)))
    return Listing(FileImages(root, folders, folder, files), paths)


def _scan(root: Path) -> cache.Arrays:
    base = os.fsencode(root) + b"/"
    folders, stamps, counts, others = [], [], [], []
    files, total = bytearray(), 0
    pending = [b""]
    while pending:
        folder = pending.pop()
        prefix = folder + b"/" if folder else b""
        stamps.append(cache.stamp(base + folder))
        images, children, rest = _entries(base + folder)
        folders.append(folder)
        counts.append(len(images))
        files += _terminated(images)
        if not images or not folder:
            others += [prefix + name for name in rest]
        pending += [prefix + name for name in reversed(children)]
        total += len(images)
        if total > MAX_IMAGES or len(folders) > MAX_FOLDERS:
            raise InputError(
                f"{root} holds over {MAX_IMAGES:,} images or {MAX_FOLDERS:,} folders. "
                "Set root to one data set."
            )
    return {
        "folders": np.frombuffer(_terminated(folders), np.uint8),
        "files": np.frombuffer(files, np.uint8),
        "others": np.frombuffer(_terminated(others), np.uint8),
        "counts": np.array(counts),
        "stamps": np.array(stamps),
    }


def _entries(folder: bytes) -> tuple[list[bytes], list[bytes], list[bytes]]:
    images, children, rest = [], [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.startswith(HIDDEN_PREFIXES):
                continue
            if name.lower().endswith(IMAGE_SUFFIXES):
                images.append(name)
            elif entry.is_dir():
                if entry.is_symlink():
                    _refuse_loop(Path(os.fsdecode(entry.path)))
                children.append(name)
            elif entry.is_symlink() and not entry.is_file():
                # It may be a whole group on a disk that is not mounted.
                link = os.fsdecode(entry.path)
                raise InputError(f"{link} is a link to nothing. Restore its target or remove it.")
            else:
                rest.append(name)
    return sorted(images), sorted(children), sorted(rest)


def _refuse_loop(link: Path) -> None:
    if any(link.samefile(parent) for parent in link.parents):
        raise InputError(f"{link} is a link to a folder that contains it. Remove the link.")


def _unchanged(root: Path, arrays: cache.Arrays) -> bool:
    base = os.fsencode(root) + b"/"
    folders = arrays["folders"].tobytes().split(b"\0")[:-1]
    try:
        return np.array_equal([cache.stamp(base + folder) for folder in folders], arrays["stamps"])
    except OSError:
        return False


def _terminated(names: list[bytes]) -> bytes:
    return b"\0".join([*names, b""])


def _unpack(terminated: np.ndarray) -> Packed:
    ends = np.flatnonzero(terminated == 0)
    bounds = np.concatenate([[0], ends - np.arange(len(ends))])
    return Packed(terminated[terminated != 0], bounds)
