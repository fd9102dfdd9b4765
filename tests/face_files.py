"""Small data sets on disk. Each image is one flat colour, which tells it from the others."""

import cv2
import numpy as np

from datamodules.alignment import TEMPLATE
from datamodules.images import load_images


def encoded(shade, size=16, suffix=".png"):
    return cv2.imencode(suffix, np.full((size, size, 3), shade, np.uint8))[1].tobytes()


def write_images(root, paths, size=16):
    """The image at `paths[i]` has the shade i."""
    for shade, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(encoded(shade, size))
    return root


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def shades(faces, rows=None):
    rows = np.arange(len(faces)) if rows is None else rows
    return load_images(faces, rows, 8)[:, 4, 4, 0].tolist()


def names(labels):
    return [labels.names[code] if code >= 0 else None for code in labels.codes]


def points(shift=0):
    return (TEMPLATE + shift + 20).round(1)


def point_cells(shift=0):
    return [str(value) for value in points(shift).ravel()]
