"""Five landmarks for each face, and the refusal of faces that need them and have none."""

import hashlib
import os
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules import cache
from datamodules.alignment import template_misfit
from datamodules.decoding import decode
from datamodules.errors import AlignmentError, InputError
from datamodules.faces import Faces
from datamodules.finder import Finder
from datamodules.images import spread_rows
from datamodules.listing import Listing
from datamodules.lists import path_parts, read_list
from datamodules.tables import require_file

LandmarkFiles = str | Path | Sequence[str | Path] | None

# Aligned crops are small squares. The loose sets in use are larger: LFW is 250, RFW 400.
MAX_CROP_SIDE = 160
SAMPLED_IMAGES = 32
MIN_SPAN_PIXELS = 4
# Frontal faces leave about 0.01. Points in another order leave most of the spread.
MAX_MEDIAN_MISFIT = 0.35


def with_landmark_files(
    faces: Faces, listing: Listing, paths: LandmarkFiles, aligned: bool | None
) -> Faces:
    """Attach the landmarks in `paths`, or else in every `*_lmk.txt` under the root."""
    if paths is None:
        paths = listing.find("*_lmk.txt")
    files = [paths] if isinstance(paths, str | Path) else paths
    if files and not aligned:
        points = np.full((len(listing.images.files), 5, 2), np.nan, dtype=np.float32)
        for file in files:
            arrays = _cached_landmarks(require_file(file), listing)
            numbers = arrays["numbers"]
            if len(clashes := numbers[_differ(points[numbers], arrays["points"])]):
                raise InputError(
                    f"{file} and an earlier file give {listing.images.name(clashes[0])} different "
                    "landmarks. List the right files in landmarks_path=[...]."
                )
            _check_order(arrays["points"], str(file))
            points[numbers] = arrays["points"]
        faces = replace(faces, landmarks=points[faces.numbers])
    return require_alignment(faces, aligned)


def require_alignment(faces: Faces, aligned: bool | None) -> Faces:
    """`aligned` is true for crops, false for loose photos, and None to judge by their size."""
    if not isinstance(aligned, bool | None):
        raise InputError(f"aligned={aligned} must be true, false or null.")
    if aligned:
        return faces
    sizes = _sampled_sizes(faces)
    if faces.landmarks is None:
        for row, size in sizes.items():
            _refuse_loose(_name(faces, row), *size, aligned)
    else:
        _check_present(faces, faces.landmarks)
        _check_order(faces.landmarks, f"{_name(faces, 0)} and the other images")
        _check_frames(faces, faces.landmarks, sizes)
    return faces


def _sampled_sizes(faces: Faces) -> dict[int, tuple[int, int]]:
    """Width and height, by row."""
    sizes = {}
    for row in spread_rows(len(faces), SAMPLED_IMAGES).tolist():
        # Loading reports a broken image. `inspect` must get past it to list them all.
        with suppress(InputError):
            height, width, _ = decode(faces.source, int(faces.numbers[row])).shape
            sizes[row] = width, height
    return sizes


def _name(faces: Faces, row: int) -> str:
    return faces.source.name(int(faces.numbers[row]))


def _refuse_loose(name: str, width: int, height: int, aligned: bool | None) -> None:
    if aligned is False or height != width or width > MAX_CROP_SIDE:
        raise AlignmentError(
            f"{name} is {width}×{height} and has no landmarks, so it is taken "
            "for a loose photo, which would give wrong results. Supply five landmarks for each "
            "image (landmarks_path=FILE, or the columns x1, y1 … x5, y5 of a manifest), or set "
            "aligned=true if the images are aligned crops."
        )


def _usable(points: NDArray) -> NDArray[np.bool_]:
    # Detectors write zeros or -1 where they found no face.
    spans = np.ptp(points, axis=1).max(axis=1)
    return np.isfinite(spans) & (spans >= MIN_SPAN_PIXELS)


def _differ(first: NDArray, second: NDArray) -> NDArray[np.bool_]:
    """NaN, which stands for no landmarks, differs from nothing."""
    return (abs(first - second) > 0).any(axis=(1, 2))


def _check_present(faces: Faces, points: NDArray) -> None:
    if len(missing := np.flatnonzero(~_usable(points))):
        raise AlignmentError(
            f"{len(missing):,} of {len(faces):,} images have no usable landmarks, the first being "
            f"{_name(faces, int(missing[0]))}. Supply five points in pixels for each, or remove "
            "those images."
        )


def _check_order(points: NDArray, origin: str) -> None:
    sample = points[spread_rows(len(points), 1000)]
    sample = sample[_usable(sample)]
    if len(sample) and np.median(template_misfit(sample)) > MAX_MEDIAN_MISFIT:
        raise AlignmentError(
            f"most landmarks of {origin} do not form a face. The order must be x1, y1 … x5, y5: "
            "the eyes, the nose tip and the mouth's corners, each pair starting on the image's "
            "left."
        )


def _check_frames(faces: Faces, points: NDArray, sizes: dict[int, tuple[int, int]]) -> None:
    """One face may reach past the edge. Most do only if the images were cropped or resized."""
    outside = [row for row, size in sizes.items() if not 0 <= (points[row] / size).max() <= 1]
    if 2 * len(outside) > len(sizes):
        width, height = sizes[outside[0]]
        raise AlignmentError(
            f"{_name(faces, outside[0])}: its landmarks reach outside the {width}×{height} image, "
            "like those of most images, so they belong to another copy. Correct them, or set "
            "aligned=true if the images are aligned crops."
        )


def _cached_landmarks(path: Path, listing: Listing) -> cache.Arrays:
    images = listing.images
    digest = hashlib.sha256(os.fsencode(listing.root))
    for part in (*vars(images.folders).values(), images.folder, *vars(images.files).values()):
        digest.update(part.data)
    stamps, listed = np.array([cache.stamp(path)]), np.frombuffer(digest.digest(), np.uint8)
    return cache.remember(
        "landmarks", path, {"stamps": stamps, "listed": listed}, lambda: _read(path, listing)
    )


def _read(path: Path, listing: Listing) -> cache.Arrays:
    finder, group = Finder(listing), path.stem.rpartition("_")[0]
    lines, numbers, values = array("q"), array("q"), array("f")
    width = 0
    for line, (parts, points) in read_list(path, _parse, "path, label, x1, y1 … x5, y5"):
        # With its label, a line that lacks one number would pass for one without a label.
        if len(points) != (width := width or len(points)):
            raise InputError(
                f"{path}, line {line}: has {len(points)} numbers, and the lines above have "
                f"{width}. Give each image all five points."
            )
        if (number := finder.find(parts, group)) is not None:
            lines.append(line)
            numbers.append(number)
            values.extend(points[-10:])
    rows = np.array(values, dtype=np.float32).reshape(-1, 5, 2)
    found, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    if len(clashes := np.flatnonzero(_differ(rows, rows[first[inverse]]))):
        raise InputError(
            f"{path}, line {lines[clashes[0]]}: {listing.images.name(numbers[clashes[0]])} has "
            f"other landmarks on line {lines[first[inverse[clashes[0]]]]}. Keep one of the lines."
        )
    return {"numbers": found, "points": rows[first]}


def _parse(words: list[str]) -> tuple[list[str], list[float]]:
    values = " ".join(words[1:]).replace(",", ".").split()
    if len(values) not in (10, 11) or "" in words:
        raise ValueError
    return path_parts(words[0]), list(map(float, values))
