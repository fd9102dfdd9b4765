"""Encoded images to aligned uint8 crops."""

import cv2
import numpy as np
from numpy.typing import NDArray

from datamodules.alignment import align, resize
from datamodules.errors import InputError
from datamodules.faces import Faces, ImageSource
from datamodules.labels import Indices

# Loader workers are the parallelism. OpenCV's own pool would only compete with them.
cv2.setNumThreads(0)

MAX_CROP_SIDE = 160
SAMPLED_IMAGES = 32


def load_images(faces: Faces, rows: Indices, size: int) -> NDArray[np.uint8]:
    """RGB crops, (rows, size, size, 3): aligned where there are landmarks, else resized."""
    crops = np.empty((len(rows), size, size, 3), dtype=np.uint8)
    for crop, row in zip(crops, np.asarray(rows).tolist(), strict=True):
        number = int(faces.numbers[row])
        image = decode(faces.source, number)
        if faces.landmarks is None:
            crop[:] = resize(image, size)
            continue
        x, y = faces.landmarks[row].mean(axis=0)
        height, width = image.shape[:2]
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(
                f"{faces.source.name(number)}: its landmarks lie around ({x:.0f}, {y:.0f}), outside "
                f"the {width}×{height} image. If the images are aligned crops, set aligned=true."
            )
        crop[:] = align(image, faces.landmarks[row], size)
    return crops


def decode(source: ImageSource, number: int) -> NDArray:
    data = source.read(number)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(
            f"{source.name(number)} is not a readable image: it is damaged or cut short. "
            "Replace or remove it; `mitigate inspect` lists all such images."
        )
    return image


def spread_rows(count: int, wanted: int) -> Indices:
    """A fixed sample of up to `wanted` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, wanted)).astype(np.intp)


def require_aligned(faces: Faces, aligned: bool | None) -> Faces:
    """Refuse faces that have no landmarks and do not look like crops, unless `aligned` is true.

    Crops are small squares. The loose sets in use are larger (LFW 250, RFW 400) or not square.
    """
    if aligned or faces.landmarks is not None:
        return faces
    for number in faces.numbers[spread_rows(len(faces), SAMPLED_IMAGES)].tolist():
        try:
            height, width = decode(faces.source, number).shape[:2]
        except InputError:
            # Reported when it is loaded. `inspect` must get past this point to list them all.
            continue
        if aligned is False or height != width or width > MAX_CROP_SIDE:
            raise InputError(
                f"{faces.source.name(number)} is {width}×{height} and has no landmarks, so it is "
                "taken for a loose photo, which would give wrong results. Supply five landmarks "
                "for each image (landmarks_path=FILE, or the columns x1, y1 … x5, y5 of a "
                "manifest), or set aligned=true if the images are aligned crops."
            )
    return faces
