"""Five landmarks for each face, and the refusal of faces that need them and have none."""

import hashlib
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules import cache
from datamodules.alignment import TEMPLATE_SIZE, template_misfit
from datamodules.decoding import decode
from datamodules.errors import AlignmentError, InputError
from datamodules.faces import Faces
from datamodules.finder import Finder
from datamodules.images import load_images, spread_rows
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
            points[arrays["numbers"]] = arrays["points"]
        faces = replace(faces, landmarks=points[faces.numbers])
    return require_alignment(faces, aligned)


def require_alignment(faces: Faces, aligned: bool | None) -> Faces:
    """`aligned` is true for crops, false for loose photos, and None to judge by their size."""
    if not isinstance(aligned, bool | None):
        raise InputError(f"aligned={aligned} must be true, false or null.")
    if aligned:
        return faces
    if faces.landmarks is not None:
        _check_points(faces, faces.landmarks)
    for row in spread_rows(len(faces), SAMPLED_IMAGES):
        try:
            if faces.landmarks is None:
                _refuse_loose(faces, int(faces.numbers[row]), aligned)
            else:
                load_images(faces, row[None], TEMPLATE_SIZE)
        except AlignmentError:
            raise
        except InputError:
            # Loading reports a broken image. `inspect` must get past it to list them all.
            continue
    return faces


def _refuse_loose(faces: Faces, number: int, aligned: bool | None) -> None:
    height, width = decode(faces.source, number).shape[:2]
    if aligned is False or height != width or width > MAX_CROP_SIDE:
        raise AlignmentError(
            f"{faces.source.name(number)} is {width}×{height} and has no landmarks, so it is taken "
            "for a loose photo, which would give wrong results. Supply five landmarks for each "
            "image (landmarks_path=FILE, or the columns x1, y1 … x5, y5 of a manifest), or set "
            "aligned=true if the images are aligned crops."
        )


def _check_points(faces: Faces, points: NDArray) -> None:
    # Detectors write zeros or -1 where they found no face.
    spans = np.ptp(points, axis=1).max(axis=1)
    if len(missing := np.flatnonzero(~(np.isfinite(spans) & (spans >= MIN_SPAN_PIXELS)))):
        raise AlignmentError(
            f"{len(missing):,} of {len(faces):,} images have no usable landmarks, the first being "
            f"{faces.source.name(int(faces.numbers[missing[0]]))}. Supply five points in pixels "
            "for each, or remove those images."
        )
    if np.median(template_misfit(points[spread_rows(len(points), 1000)])) > MAX_MEDIAN_MISFIT:
        raise AlignmentError(
            f"the landmarks of {faces.source.name(int(faces.numbers[0]))} and most other images do "
            "not form a face. The order must be x1, y1 … x5, y5: the eyes, the nose tip and the "
            "mouth's corners, each pair starting on the image's left."
        )


def _cached_landmarks(path: Path, listing: Listing) -> cache.Arrays:
    images = listing.images
    digest = hashlib.sha256()
    for part in (images.folders.data, images.folder, images.files.data, images.files.bounds):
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
    if len(clashes := np.flatnonzero((abs(rows - rows[first[inverse]]) > 0).any(axis=(1, 2)))):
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
