"""Cartoon faces from traits. No trait or colour stands for a real population."""

import cv2
import numpy as np
from numpy.typing import NDArray

REGIONS = ("eyes", "hair", "mouth", "nose")
TRAITS_PER_REGION = 6
# Drawn on a square of this side, in the proportions of an aligned crop.
CANVAS = 64
SUBPIXEL_BITS = 4


def draw_face(traits: NDArray, complexion: NDArray, backdrop: NDArray) -> NDArray[np.uint8]:
    """`traits` is (regions, traits per region), each in [-1, 1]."""
    eyes, hair, mouth, nose = traits.tolist()
    canvas = np.empty((CANVAS, CANVAS, 3), np.uint8)
    canvas[:] = backdrop

    def oval(
        x: float, y: float, width: float, height: float, colour: list, tilt: float = 0
    ) -> None:
        x, y, width, height = (round(v * 2**SUBPIXEL_BITS) for v in (x, y, width, height))
        cv2.ellipse(canvas, (x, y), (width, height), tilt, 0, 360, colour, -1, 8, SUBPIXEL_BITS)

    def shade(base: tuple[int, int, int], *changes: float) -> list[float]:
        return [level + 65 * change for level, change in zip(base, changes, strict=True)]

    hair_colour = shade((80, 70, 70), *hair[:3])
    oval(32, 27, 28 + 2 * hair[3], 27, hair_colour)
    oval(32, 37, 23, 26, complexion.tolist())
    oval(32 + 7 * hair[4], 10, 19, 7 + 4 * hair[5], hair_colour, 18 * hair[4])
    for side in (-1, 1):
        x = 32 + side * (10.5 + 2 * eyes[3])
        oval(x, 22.5, 6, 1.3, [50, 45, 45], side * 20 * eyes[4])
        oval(x, 29.5, 6.5, 4.2 + eyes[5], [245, 245, 245])
        oval(x, 29.5, 4, 3.8 + eyes[5], shade((80, 90, 100), *eyes[:3]))
    nose_colour = shade((150, 120, 110), *nose[:3])
    oval(32, 36, 2.2 + nose[3], 6, nose_colour)
    oval(32, 41 + nose[4], 6 + 2.5 * nose[5], 3, nose_colour)
    oval(32, 53, 10 + 3.5 * mouth[3], 4 + 1.6 * mouth[4], shade((165, 85, 95), *mouth[:3]))
    oval(32, 53, 7 + 3 * mouth[3], 1 + 0.8 * mouth[5], [55, 30, 35])
    return canvas


def photograph(face: NDArray, size: int, random: np.random.Generator) -> NDArray[np.uint8]:
    """Add what differs between photos of one face: pose, light and sensor noise."""
    tilt, zoom, right, down, exposure, side_light = random.normal(size=6).tolist()
    pose = cv2.getRotationMatrix2D((CANVAS / 2, CANVAS / 2), 4 * tilt, 1 + 0.03 * zoom)
    pose[:, 2] = pose[:, 2] + np.array([right, down])
    posed = cv2.warpAffine(face, pose, (CANVAS, CANVAS), borderMode=cv2.BORDER_REPLICATE)
    small = cv2.resize(posed, (size, size), interpolation=cv2.INTER_AREA)
    light = 1 + 0.06 * exposure + 0.06 * side_light * np.linspace(-1, 1, size)[:, None]
    return (small * light + random.uniform(-10, 10, small.shape)).clip(0, 255).astype(np.uint8)
