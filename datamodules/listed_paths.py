"""The files that a table's column of paths names."""

import os
import posixpath
import re
from pathlib import Path

import numpy as np

from datamodules.errors import InputError
from datamodules.labels import Labels
from datamodules.sources import FileImages, Packed
from datamodules.tables import Table

WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


def listed_paths(table: Table, column: str) -> Labels:
    """With forward slashes and without `./`, so two names may be equal."""
    texts = table.texts(column)
    paths = (posixpath.normpath(text.strip().replace("\\", "/")) for text in texts.names)
    return Labels(texts.codes, tuple(paths))


def listed_images(table: Table, root: Path) -> FileImages:
    """One image for each row. Every file must exist, and be named once."""
    root = root.absolute()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Set root to where the manifest's paths start.")
    listed = listed_paths(table, "path")
    paths = [listed.names[code] for code in listed.codes.tolist()]
    prefix = _foreign_prefix(paths[0], root)
    folders: dict[str, int] = {}
    unclaimed: list[set[str]] = []
    folder_of, files = np.empty(len(paths), np.int32), []
    for row, path in enumerate(paths):
        folder, _, file = path.removeprefix(prefix).rpartition("/")
        if folder not in folders:
            folders[folder] = len(folders)
            # One call for each folder is far cheaper than one for each file.
            unclaimed.append(set(os.listdir(root / folder)) if (root / folder).is_dir() else set())  # noqa: PTH208
        folder_of[row] = folders[folder]
        if file in unclaimed[folders[folder]]:
            unclaimed[folders[folder]].remove(file)
        elif paths.index(path) < row:
            raise table.error(
                row, f"{path} is listed twice, so would match itself. Remove one row."
            )
        elif not (root / folder / file).is_file():
            raise table.error(
                row,
                f"there is no image {root / folder / file}. Correct the path, or set root to the "
                "folder where the paths start.",
            )
        files.append(os.fsencode(file))
    return FileImages(root, Packed.of(map(os.fsencode, folders)), folder_of, Packed.of(files))


def _foreign_prefix(path: str, root: Path) -> str:
    """The part of a path like `C:/data/images/1.jpg` that `root` stands for on this machine."""
    if WINDOWS_ROOT.match(path) and not (root / path).exists():
        for slash in re.finditer("/+", path):
            if (root / path[slash.end() :]).is_file():
                return path[: slash.end()]
    return ""
