"""Arrays derived from a data set, kept outside it."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import platformdirs
from numpy.typing import NDArray

from datamodules.files import atomic_file

log = logging.getLogger(__name__)

Arrays = dict[str, NDArray]

FORMAT = 2
# File systems keep time in ticks of up to two seconds. A second change within the tick of the
# first would leave the stamp as it was, so what changed this recently is not cached.
SETTLING_NS = 2_500_000_000


def stamp(path: str | bytes | Path) -> tuple[int, int, int]:
    """Changes when a file is written, or a folder's entries change. `rsync -t` cannot hide it."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def remember(kind: str, origin: Path, state: Arrays, build: Callable[[], Arrays]) -> Arrays:
    """What `build` returns, kept while `state`, with the `stamps` of the files read, is equal."""
    arrays = load(kind, origin)
    if arrays is None or not all(np.array_equal(arrays[name], state[name]) for name in state):
        started_ns = time.time_ns()
        arrays = build() | state
        store(kind, origin, arrays, started_ns)
    return arrays


def load(kind: str, origin: Path) -> Arrays | None:
    """The arrays last stored, for the caller to check against their `stamps`."""
    try:
        with _entry(kind, origin).open("rb") as file:
            return dict(np.load(file))
    except OSError, ValueError, EOFError, BadZipFile:
        return None


def store(kind: str, origin: Path, arrays: Arrays, read_since_ns: int) -> None:
    if arrays["stamps"][:, 1].max() > read_since_ns - SETTLING_NS:
        return
    try:
        with atomic_file(_entry(kind, origin)) as file:
            np.savez(file, allow_pickle=False, **arrays)
    except OSError as error:
        log.warning("The index is not cached (%s). Set MITIGATE_CACHE to a writable folder.", error)


def _entry(kind: str, origin: Path) -> Path:
    folder = os.environ.get("MITIGATE_CACHE") or platformdirs.user_cache_dir("mitigate")
    digest = hashlib.sha256(os.fsencode(origin.resolve())).hexdigest()[:32]
    return Path(folder) / f"{kind}-v{FORMAT}-{digest}.npz"
