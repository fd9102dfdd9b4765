"""Faces to aligned uint8 crops."""

import numpy as np
from numpy.typing import NDArray

from datamodules.alignment import align, resize
from datamodules.decoding import decode
from datamodules.errors import AlignmentError
from datamodules.faces import Faces
from datamodules.labels import Indices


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
            raise AlignmentError(
                f"{faces.source.name(number)}: its landmarks lie around ({x:.0f}, {y:.0f}), "
                f"outside the {width}×{height} image. Correct them, or set aligned=true if the "
                "images are aligned crops."
            )
        crop[:] = align(image, faces.landmarks[row], size)
    return crops


def spread_rows(count: int, wanted: int) -> Indices:
    """A fixed sample of up to `wanted` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, wanted)).astype(np.intp)
