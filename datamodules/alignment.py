"""Five-point alignment to the ArcFace template (Deng et al. 2019)."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

# Eyes, nose tip and mouth corners, image-left first, in pixels of a crop of TEMPLATE_SIZE.
TEMPLATE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
TEMPLATE_SIZE = 112


def fit_similarity(landmarks: NDArray) -> tuple[NDArray, NDArray]:
    """The least-squares map `z -> turn * z + shift` from (..., 5, 2) points onto the template.

    With points as complex numbers, a similarity without reflection is a straight-line fit.
    """
    source, target = _complex(landmarks), _complex(TEMPLATE)
    centred = source - source.mean(axis=-1, keepdims=True)
    turn = (centred.conj() * target).sum(axis=-1) / (abs(centred) ** 2).sum(axis=-1)
    return turn, target.mean() - turn * source.mean(axis=-1)


def template_misfit(landmarks: NDArray) -> NDArray:
    """The share of the template's spread that the best fit leaves: 0 for the template itself."""
    turn, shift = fit_similarity(landmarks)
    target = _complex(TEMPLATE)
    residual = turn[..., None] * _complex(landmarks) + shift[..., None] - target
    return (abs(residual) ** 2).mean(axis=-1) / target.var()


def align(image: NDArray, landmarks: NDArray, size: int) -> NDArray:
    """Crop to (size, size), with black beyond the image's edge."""
    turn, shift = fit_similarity(landmarks)
    # A warp reads four pixels for each that it writes, so one that shrinks would alias. Warp to a
    # multiple of the size that loses no detail, and average that down.
    side = size * math.ceil(TEMPLATE_SIZE / size / abs(turn) - 0.05)
    side = max(side, size)
    zoom = side / TEMPLATE_SIZE
    turn, shift = turn * zoom, shift * zoom + (zoom - 1) / 2 * (1 + 1j)
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    return resize(cv2.warpAffine(image, matrix, (side, side)), size)


def resize(image: NDArray, size: int) -> NDArray:
    if image.shape[:2] == (size, size):
        return image
    interpolation = cv2.INTER_AREA if max(image.shape[:2]) > size else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=interpolation)


def _complex(points: NDArray) -> NDArray:
    return points[..., 0].astype(float) + 1j * points[..., 1].astype(float)
