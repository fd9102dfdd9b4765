"""Encoded bytes to RGB pixels, with no damage passed over."""

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.faces import ImageSource

# Loader workers are the parallelism. OpenCV's own pool would only compete with them.
cv2.setNumThreads(0)

MAX_JPEG_PIXELS = 200_000_000


def decode(source: ImageSource, number: int) -> NDArray:
    data = source.read(number)
    try:
        image = _decode_jpeg(data) if data.startswith(b"\xff\xd8") else _decode_any(data)
    except ValueError as error:
        raise InputError(
            f"{source.name(number)} is not a readable image ({error}). Replace or remove it; "
            "`mitigate inspect` lists all such images."
        ) from error
    return image


def _decode_jpeg(data: bytes) -> NDArray:
    """OpenCV prints libjpeg's warning of corrupt data and returns garbage. simplejpeg raises."""
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
        if height * width > MAX_JPEG_PIXELS:
            raise ValueError(f"Corrupt or oversized: {width}×{height} pixels")
        image = simplejpeg.decode_jpeg(data)
    except (ValueError, KeyError) as error:
        if any(sign in str(error) for sign in ("Corrupt", "Premature")):
            raise
        # A rare but sound kind of JPEG, such as one with unusual chroma sampling.
        return _decode_any(data)
    # Only OpenCV turns a photo upright, as the tools that find landmarks do.
    return _decode_any(data) if b"Exif\0\0" in data else image


def _decode_any(data: bytes) -> NDArray:
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error:
        image = None
    if image is None:
        raise ValueError("empty, cut short or in an unknown format")
    return image
