import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.alignment import TEMPLATE, align, fit_similarity
from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.images import load_images
from datamodules.labels import Labels
from datamodules.manifest import read_manifest_benchmark
from datamodules.recordio import read_recordio
from datamodules.sources import MemoryImages, Packed

NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
JPEG = cv2.imencode(".jpg", NOISE)[1].tobytes()
PNG = cv2.imencode(".png", NOISE)[1].tobytes()


def load(data, size=64, landmarks=None):
    source = MemoryImages(Packed.of([data]), ("photo",))
    faces = Faces(source, np.arange(1), None, {"group": Labels.from_values(["a"])}, landmarks)
    return load_images(faces, np.arange(1), size)[0]


def opencv_rgb(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


@pytest.mark.parametrize("data", [JPEG, PNG, cv2.imencode(".jpg", NOISE[..., 0])[1].tobytes()])
def test_pixels_are_rgb(data):
    np.testing.assert_allclose(load(data), opencv_rgb(data), atol=1)


def test_a_photo_is_turned_upright():
    tiff = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    exif = b"\xff\xe1" + struct.pack(">H", len(tiff) + 8) + b"Exif\0\0" + tiff
    np.testing.assert_allclose(load(JPEG[:2] + exif + JPEG[2:]), np.rot90(load(JPEG), -1), atol=1)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"<html>", id="text"),
        pytest.param(JPEG[:100], id="header only"),
        pytest.param(JPEG[:2000], id="cut"),
        pytest.param(JPEG[:2000] + JPEG[-2:], id="cut with an end marker"),
        pytest.param(JPEG[:1500] + JPEG[2500:], id="hole"),
        pytest.param(PNG[:2000], id="cut png"),
    ],
)
def test_a_broken_image_is_an_error_that_names_it(data):
    with pytest.raises(InputError, match="photo, image 0 is not a readable image"):
        load(data)


@given(st.integers(0, 2**32 - 1))
def test_the_fit_is_the_least_squares_similarity(seed):
    x, y = np.random.default_rng(seed).uniform(0, 400, (2, 5))
    one, zero = np.ones(5), np.zeros(5)
    design = np.block([np.c_[x, -y, one, zero].T, np.c_[y, x, zero, one].T]).T
    expected = np.linalg.lstsq(design, TEMPLATE.T.ravel())[0]
    turn, shift = fit_similarity(np.c_[x, y])
    np.testing.assert_allclose([turn.real, turn.imag, shift.real, shift.imag], expected, atol=1e-8)


@pytest.mark.parametrize(("scale", "size"), [(1, 112), (3.3, 112), (2, 56), (0.8, 224)])
def test_a_landmark_lands_on_the_template(scale, size):
    rotation = scale * np.array([[np.cos(0.4), np.sin(0.4)], [-np.sin(0.4), np.cos(0.4)]])
    landmarks = TEMPLATE @ rotation + (150, 20)
    y, x = np.mgrid[:600, :600]
    spot = np.exp(-((x - landmarks[0, 0]) ** 2 + (y - landmarks[0, 1]) ** 2) / (18 * scale**2))
    crop = align(spot.astype(np.float32), landmarks, size)
    centre = (np.mgrid[:size, :size][::-1] * crop).sum(axis=(1, 2)) / crop.sum()
    np.testing.assert_allclose(centre, (TEMPLATE[0] + 0.5) * size / 112 - 0.5, atol=0.05)


@pytest.mark.parametrize("landmarks", [None, (TEMPLATE * 4.3 + 10)[None]])
def test_shrinking_does_not_alias(landmarks):
    stripes = np.tile(np.array([0, 255], np.uint8), (520, 260))
    assert load(cv2.imencode(".png", stripes)[1].tobytes(), 112, landmarks).std() < 20


def test_landmarks_outside_the_image_are_an_error():
    with pytest.raises(InputError, match=r"outside the 64×64 image.*aligned=true"):
        load(PNG, landmarks=(TEMPLATE + 150)[None])


def test_london_crops_match_those_in_the_recordio_specimen(real_data):
    loose = read_manifest_benchmark(real_data / "london/manifest.csv").faces
    crops = read_recordio(real_data / "recordio/face2rec2")
    ours, theirs = (load_images(faces, np.arange(16), 112) for faces in (loose, crops))
    # Their crops differ from ours by a pixel or so. Swapped channels would give over 20.
    assert abs(ours.astype(int) - theirs).mean() < 8
