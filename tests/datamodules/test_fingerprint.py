import shutil
from dataclasses import replace

import numpy as np
import pytest

from datamodules.faces import Benchmark
from datamodules.fingerprint import fingerprint
from datamodules.folder import read_folder
from datamodules.labels import Labels, Pairs
from datamodules.manifest import read_manifest
from tests.face_files import encoded, write_images, write_text

PATHS = ["A/ann/1.png", "A/ann/2.png", "B/bob/1.png"]


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "set", PATHS)


def test_the_place_does_not_matter(root, tmp_path):
    def both(start, folder):
        rows = "".join(f"{folder / path},{path[2:5]},{path[0]}\n" for path in PATHS)
        manifest = write_text(folder / "m.csv", "path,identity,group\n" + rows)
        return fingerprint(read_folder(start)), fingerprint(read_manifest(manifest))

    moved = shutil.copytree(root, tmp_path / "other/deeper/name")
    assert both(root, root) == both(tmp_path / "other", moved)


@pytest.mark.parametrize(
    "change",
    [
        lambda root: (root / PATHS[1]).rename(root / "A/ann/3.png"),
        lambda root: (root / "A/ann").rename(root / "A/amy"),
        lambda root: (root / "B").rename(root / "C"),
        lambda root: (root / PATHS[1]).unlink(),
        lambda root: (root / PATHS[1]).write_bytes(encoded(9)),
    ],
)
def test_a_change_of_files_matters(root, change):
    before = fingerprint(read_folder(root))
    change(root)
    assert fingerprint(read_folder(root)) != before


def test_labels_landmarks_and_pairs_matter(root):
    faces = read_folder(root)
    pairs = Pairs(np.array([0]), np.array([1]), np.array([True]), np.array([0]))
    variants = [
        faces,
        replace(faces, identity=None),
        replace(faces, attributes={"group": Labels.from_values(["A", "B", "B"])}),
        replace(faces, landmarks=np.zeros((3, 5, 2), np.float32)),
        replace(faces, landmarks=np.ones((3, 5, 2), np.float32)),
        Benchmark(faces, pairs),
        Benchmark(faces, replace(pairs, second=np.array([2]))),
        Benchmark(faces, replace(pairs, fold=np.array([1]))),
    ]
    assert len(set(map(fingerprint, variants))) == len(variants)
