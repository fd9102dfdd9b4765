"""Writes that leave either the old file or the new one, whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from datamodules.errors import InputError


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block has ended without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def one_path(path: str | Path) -> Path:
    """A path setting also takes `[a,b]` and `null`, which most readers cannot use."""
    if not isinstance(path, str | Path):
        raise InputError(f"one path is needed here, not {path}.")
    # `Path.exists` and its kin would call a file missing that the user may not reach.
    with suppress(FileNotFoundError, NotADirectoryError):
        Path(path).stat()
    return Path(path)
