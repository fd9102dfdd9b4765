"""insightface's `.bin` benchmarks: two encoded crops for each pair, and no identities."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.faces import Benchmark, Faces
from datamodules.files import one_path
from datamodules.labels import Labels, Pairs
from datamodules.landmarks import require_alignment
from datamodules.listing import list_folder
from datamodules.pairs import join_pairs, ten_folds
from datamodules.plain_pickle import load_plain
from datamodules.sources import MemoryImages, Packed
from datamodules.spelling import group_keys
from datamodules.tables import require_file


def read_bin(
    path: str | Path | Sequence[str | Path],
    attribute: str = "group",
    groups: Sequence[str] | None = None,
    aligned: bool | None = None,
) -> Benchmark:
    """One group for each file, named after it. `path` is a file, several, or a folder of them."""
    files = _files_by_group(path, groups)
    images: list[bytes] = []
    starts, pairs = [], []
    for file in files.values():
        encoded, genuine = _read(file)
        starts.append(len(images))
        # An image is stored again for every pair that it is in. It is embedded once.
        row_of: dict[bytes, int] = {}
        rows = np.array([row_of.setdefault(data, len(row_of)) for data in encoded]) + len(images)
        pairs.append(Pairs(rows[::2], rows[1::2], genuine, ten_folds(genuine)))
        images += row_of
    source = MemoryImages(Packed.of(images), tuple(map(str, files.values())), tuple(starts))
    group = Labels.from_values(np.repeat(list(files), np.diff([*starts, len(images)])))
    faces = Faces(source, np.arange(len(images)), None, {attribute: group})
    return Benchmark(require_alignment(faces, aligned), join_pairs(pairs))


def _files_by_group(
    path: str | Path | Sequence[str | Path], groups: Sequence[str] | None
) -> dict[str, Path]:
    if isinstance(path, str) or not isinstance(path, Sequence):
        path = list_folder(path).find("*.bin") if one_path(path).is_dir() else [path]
    files: dict[str, Path] = {}
    for file in map(require_file, path):
        name = file.stem[:-5] if file.stem.lower().endswith("_test") else file.stem
        if files.setdefault(name, file) is not file:
            raise InputError(f"{files[name]} and {file} are both the group {name}. Give one.")
    if groups is not None:
        wanted = group_keys(groups)
        files = {name: file for name, file in files.items() if name.casefold() in wanted}
        if absent := sorted(set(wanted) - {name.casefold() for name in files}):
            raise InputError(f"the group '{wanted[absent[0]]}' has no .bin file. Check groups.")
    if not files:
        raise InputError("no .bin file was found. Set path to one, or to a folder of them.")
    return dict(sorted(files.items()))


def _read(path: Path) -> tuple[list[bytes], NDArray[np.bool_]]:
    with path.open("rb") as file:
        try:
            stored, labels = load_plain(file)
            images = [x if isinstance(x, bytes) else np.asarray(x).tobytes() for x in stored]
            labels = np.asarray(labels)
        # The documentation of `pickle` sets no bound on what a damaged file can raise.
        except Exception as error:
            raise InputError(
                f"{path} is not a pickle of (encoded images, same/different): {error}."
            ) from error
    if labels.ndim != 1 or labels.dtype.kind not in "biuf" or not np.isin(labels, (0, 1)).all():
        raise InputError(f"{path}: its second list must hold True or False for each pair.")
    if not images or len(images) != 2 * len(labels):
        raise InputError(
            f"{path} has {len(images)} images for {len(labels)} pairs, not two for each."
        )
    return images, labels.astype(bool)
