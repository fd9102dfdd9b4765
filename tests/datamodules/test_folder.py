import os
import shutil

import numpy as np
import pytest

from datamodules import cache, listing
from datamodules.errors import AlignmentError, InputError
from datamodules.folder import read_folder
from tests.face_files import encoded, names, point_cells, points, shades, write_images, write_text

PATHS = ["A/ann/1.jpg", "A/ann/2.JPG", "A/bob/1.png", "B/cat/1.jpeg"]


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "set", PATHS)


@pytest.fixture
def cached_at_once(monkeypatch):
    monkeypatch.setattr(cache, "SETTLING_NS", -(10**9))


def test_reads_groups_and_people_at_any_depth_past_clutter(root):
    for clutter in ("A/ann/._1.jpg", "__MACOSX/A/ann/1.jpg", "A/ann/Thumbs.db", "README.txt"):
        write_text(root / clutter, "")
    (root / "A/nobody").mkdir()
    for start in (root, root.parent):
        faces = read_folder(start, attribute="gender")
        assert shades(faces) == [0, 1, 2, 3]
        assert names(faces.identity) == ["ann", "ann", "bob", "cat"]
        assert names(faces.attributes["gender"]) == ["A", "A", "A", "B"]


def test_images_in_rarer_formats_are_not_passed_over(root):
    (root / "B/cat/2.jfif").write_bytes(encoded(9, suffix=".jpg"))
    (root / "lost+found").mkdir()
    assert shades(read_folder(root)) == [0, 1, 2, 3, 9]
    write_text(root / "B/cat/3.HEIC", "not decodable")
    with pytest.raises(InputError, match=r"3\.HEIC is not a readable image"):
        shades(read_folder(root))


def test_groups_are_picked_in_any_case(root):
    faces = read_folder(root, groups=["b"])
    assert (shades(faces), faces.group.names) == ([3], ("b",))


@pytest.mark.parametrize(
    ("people", "setting", "count"),
    [
        (("m.01", "m.02", "m.01", "m.03"), None, 3),
        (("0", "1", "0", "1"), None, 4),
        (("id_0", "id_1", "id_0", "id_1"), None, 4),
        (("0", "1", "0", "1"), False, 2),
        (("ann", "bob", "ann", "bob"), True, 4),
        (("007", "7", "8", "9"), None, 4),
    ],
)
def test_a_name_in_two_groups_is_one_person_unless_it_is_a_counter(
    tmp_path, people, setting, count
):
    write_images(tmp_path, [f"{g}/{p}/1.png" for g, p in zip("AABB", people, strict=True)])
    assert len(set(read_folder(tmp_path, numbered_per_group=setting).identity.codes)) == count


def test_people_without_a_group_level_are_one_group(tmp_path, caplog):
    people = [f"p{number:02}" for number in range(20)]
    write_images(tmp_path, [*(f"{name}/1.png" for name in people), "cover.png"])
    faces = read_folder(tmp_path)
    assert (shades(faces), names(faces.identity)) == (list(range(20)), people)
    assert faces.group.names == ("all",)
    assert "no group level" in caplog.text
    assert "Left out 1 images" in caplog.text
    with pytest.raises(InputError, match="expected <group>/<identity>/<image>"):
        read_folder(tmp_path, groups=["African"])


def test_train_and_test_are_not_taken_for_groups(tmp_path):
    write_images(tmp_path, ["Train/ann/1.png", "test/bob/1.png"])
    with pytest.raises(InputError, match=r"Train and test in .* Set root to one of them"):
        read_folder(tmp_path)
    assert len(read_folder(tmp_path, groups=["train", "test"])) == 2


def test_faults_of_layout(root):
    with pytest.raises(InputError, match="nowhere does not exist"):
        read_folder(root / "nowhere")
    with pytest.raises(InputError, match="expected <group>/<identity>/<image>"):
        read_folder(root / "A")
    with pytest.raises(InputError, match="the group 'Z' is empty"):
        read_folder(root, groups=["A", "Z"])
    shutil.copytree(root, root.with_name("copy"))
    with pytest.raises(InputError, match="in several places"):
        read_folder(root.parent)
    (root / "C/dan").mkdir(parents=True)
    with pytest.raises(InputError, match="the group 'C' is empty"):
        read_folder(root)
    (root / "D").symlink_to(root / "unmounted")
    with pytest.raises(InputError, match="D is a link to nothing"):
        read_folder(root)
    (root / "D").unlink()
    with pytest.raises(InputError, match="one path is needed"):
        read_folder([root, root])
    (root / "C/loop").symlink_to(root)
    with pytest.raises(InputError, match="link to a folder that contains it"):
        read_folder(root)


@pytest.mark.parametrize("size", [250, 400])
def test_loose_photos_need_landmarks(tmp_path, size):
    write_images(tmp_path, PATHS, size)
    with pytest.raises(AlignmentError, match=r"1\.jpg is .*landmarks_path=FILE.*aligned=true"):
        read_folder(tmp_path)
    assert len(read_folder(tmp_path, aligned=True)) == 4


def landmark_rows():
    return [["/x/" + path, "0", *point_cells(i)] for i, path in enumerate(PATHS)][::-1]


def landmark_set(root, rows, form=lambda text: text):
    write_text(root / "txts/all_lmk.txt", form("".join("\t".join(row) + "\n" for row in rows)))
    write_images(root / "data", PATHS, 200)
    return root


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text,
        lambda text: "\ufeffLandmarks\r\n\r\n" + text.replace("\n", "\r\n").replace("/", "\\"),
        lambda text: text.replace("\t", "  ").replace("\n", " \n"),
        lambda text: text.replace("\t0\t", ",").replace("\t", ", "),
        lambda text: (
            text.replace("\t", ";")
            .replace(".", ",")
            .replace(",j", ".j")
            .replace(",J", ".J")
            .replace(",p", ".p")
        ),
    ],
)
def test_landmarks_follow_their_images(tmp_path, form):
    faces = read_folder(landmark_set(tmp_path, landmark_rows(), form))
    np.testing.assert_allclose(faces.landmarks, [points(i) for i in range(4)], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], r"1 of 4 images have no usable landmarks.*1\.jpeg"),
        (lambda rows: [[*rows[0][:2], *["0"] * 10], *rows[1:]], "1 of 4 images have no usable"),
        (lambda rows: [[*r[:2], *r[2::2], *r[3::2]] for r in rows], "do not form a face"),
        (lambda rows: [rows[0], rows[1][:-1], *rows[2:]], "line 2: has 10 numbers"),
        (lambda rows: [[*rows[0][:2], "", *rows[0][3:]], *rows[1:]], "line 1: expected path"),
        (lambda rows: [*rows, [rows[0][0], *rows[1][1:]]], "line 5: .* other landmarks on line 1"),
    ],
)
def test_faulty_landmarks(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_folder(landmark_set(tmp_path, change(landmark_rows())))


@pytest.mark.usefixtures("cached_at_once")
def test_the_index_is_cached_outside_the_data_set(root, monkeypatch):
    before = sorted(root.rglob("*"))
    read_folder(root)
    monkeypatch.setattr(listing, "_scan", None)
    assert shades(read_folder(root)) == [0, 1, 2, 3]
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda root: (root / "A/bob/2.png").write_bytes(encoded(9)), [0, 1, 2, 9, 3]),
        (lambda root: (root / PATHS[0]).unlink(), [1, 2, 3]),
        (lambda root: (root / PATHS[0]).rename(root / "A/ann/3.jpg"), [1, 0, 2, 3]),
        (lambda root: (root / "A/ann").rename(root / "B/zoe"), [2, 3, 0, 1]),
        (lambda root: write_images(root, ["C/dan/1.png"]), [0, 1, 2, 3, 0]),
    ],
)
@pytest.mark.usefixtures("cached_at_once")
def test_the_cache_is_never_stale(root, change, expected):
    for folder in (root, *root.rglob("*/")):
        os.utime(folder, (1, 1))
    read_folder(root)
    change(root)
    assert shades(read_folder(root)) == expected


@pytest.mark.usefixtures("cached_at_once")
def test_cached_landmarks_follow_a_changed_listing(tmp_path):
    read_folder(landmark_set(tmp_path, landmark_rows()))
    (tmp_path / "data" / PATHS[0]).unlink()
    np.testing.assert_allclose(read_folder(tmp_path).landmarks[0], points(1), rtol=1e-6)


def test_a_folder_that_has_just_changed_is_not_cached(root, tmp_path, monkeypatch):
    monkeypatch.setenv("MITIGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SETTLING_NS", 10**12)
    read_folder(root)
    assert not (tmp_path / "cache").exists()


@pytest.mark.usefixtures("cached_at_once")
def test_a_damaged_or_unwritable_cache_is_no_obstacle(root, tmp_path, monkeypatch):
    monkeypatch.setenv("MITIGATE_CACHE", str(tmp_path / "cache"))
    read_folder(root)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    assert len(read_folder(root)) == 4
    monkeypatch.setenv("MITIGATE_CACHE", str(entry))
    assert len(read_folder(root)) == 4


def test_lfw_split_by_gender(real_data):
    faces = read_folder(real_data / "lfw-gender/train")
    assert (faces.group.counts().tolist(), len(faces.identity.names)) == ([1354, 5317], 308 + 876)
