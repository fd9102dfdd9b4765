import os
import pickle
import shutil
import struct

import numpy as np
import pytest

from datamodules.bfw import read_bfw
from datamodules.bins import read_bin
from datamodules.cohort_lists import DEMOGPAIRS, DIVEFACE, read_demogpairs, read_diveface
from datamodules.errors import AlignmentError, InputError
from datamodules.lfw import read_lfw
from datamodules.pairs import ten_folds
from datamodules.rfw import read_rfw
from tests.face_files import encoded, names, point_cells, points, shades, write_images, write_text

PEOPLE = [("Asian", "m.01"), ("Asian", "m.02"), ("Indian", "m.01"), ("Indian", "m.03")]
PATHS = [f"data/{race}/{id}/{id}_000{n}.jpg" for race, id in PEOPLE for n in (1, 2)]
LISTS = {"Asian": "m.01\t1\t2\nm.01\t2\tm.02\t1\n", "Indian": "m.01\t2\t1\nm.03\t2\tm.01\t1\n"}
EXPECTED = [(0, 1, True), (1, 2, False), (5, 4, True), (7, 4, False)]


def rfw(root, form=lambda text: text, size=16):
    write_images(root / "test", PATHS, size)
    for race, text in LISTS.items():
        write_text(root / f"test/txts/{race}/{race}_pairs.txt", form(text))
    return root


def compared(benchmark):
    faces, pairs = benchmark.faces, benchmark.pairs
    sides = shades(faces, pairs.first), shades(faces, pairs.second)
    return list(zip(*sides, pairs.genuine.tolist(), strict=True))


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "Our pairs\n" + text.replace("\t", " "),
        lambda text: text.replace("\t", ";").replace("\n", ";;\n"),
        lambda text: text.replace("\t1", ",1.0").replace("\t", ", "),
    ],
)
def test_rfw_pairs_name_the_images_of_their_own_race(tmp_path, form):
    assert compared(read_rfw(rfw(tmp_path, form))) == EXPECTED


def test_an_id_under_two_races_is_one_person_and_never_its_own_impostor(tmp_path):
    benchmark = read_rfw(rfw(tmp_path, lambda text: text + "m.01\t1\tm.01\t2\n"))
    assert benchmark.faces.identity.codes.tolist() == [0, 0, 1, 1, 0, 0, 2, 2]
    assert compared(benchmark) == EXPECTED


def with_landmarks(root):
    for race in LISTS:
        rows = [
            "\t".join([path.split("/", 2)[2], "0", *point_cells(i)])
            for i, path in enumerate(PATHS)
            if race in path
        ]
        write_text(root / f"test/txts/{race}/{race}_lmk.txt", "\n".join(rows))
    return root


def test_loose_rfw_takes_each_races_landmarks(tmp_path):
    with pytest.raises(AlignmentError, match="400×400"):
        read_rfw(rfw(tmp_path, size=400))
    (tmp_path / "test/data/Asian/m.09").mkdir()
    landmarks = read_rfw(with_landmarks(tmp_path)).faces.landmarks
    np.testing.assert_allclose(landmarks, [points(i) for i in range(8)], rtol=1e-6)


def test_an_id_under_two_races_never_takes_the_others_landmarks(tmp_path):
    with_landmarks(rfw(tmp_path, size=200))
    for path in PATHS[4:6]:
        (tmp_path / "test" / path).unlink()
    landmarks = read_rfw(tmp_path, groups=["Asian"]).faces.landmarks
    np.testing.assert_allclose(landmarks, [points(i) for i in range(4)], rtol=1e-6)
    shutil.rmtree(tmp_path / "test/data/Indian")
    with pytest.raises(InputError, match=r"Indian_lmk\.txt and an earlier file give .*Asian"):
        read_rfw(tmp_path, groups=["Asian"])


def test_one_races_landmarks_in_another_order(tmp_path):
    with_landmarks(rfw(tmp_path, size=200))
    (tmp_path / "test" / PATHS[7]).unlink()
    write_text(tmp_path / "test/txts/Indian/Indian_pairs.txt", "m.01\t1\t2")
    swapped = "\t".join(map(str, points()[:, ::-1].ravel()))
    rows = [f"{path}\t{swapped}\n" for path in PATHS[4:]]
    write_text(tmp_path / "test/txts/Indian/Indian_lmk.txt", "".join(rows))
    with pytest.raises(AlignmentError, match=r"Indian_lmk\.txt do not form a face"):
        read_rfw(tmp_path)


def test_crops_beside_the_landmarks_of_the_loose_photos(tmp_path):
    # The points' centre, near (76, 92), still lies inside these images.
    with pytest.raises(AlignmentError, match="reach outside the 104×104 image"):
        read_rfw(with_landmarks(rfw(tmp_path, size=104)))
    assert read_rfw(tmp_path, aligned=True).faces.landmarks is None


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (
            lambda text: text + "m.02\t1\t3\n",
            r"Asian_pairs\.txt, line 3: .*m\.02_0003\.jpg is miss",
        ),
        (
            lambda text: text + "m.03\t1\t2\n",
            r"Asian_pairs\.txt, line 3: .*m\.03_0001\.jpg is miss",
        ),
        (lambda text: text + "m.02\t1\n", "line 3: expected"),
        (lambda text: "m.01\tNaN\t2\n" + text, "line 1: expected"),
        (lambda text: "", "is empty"),
    ],
)
def test_faulty_pair_lists(tmp_path, form, message):
    with pytest.raises(InputError, match=message):
        read_rfw(rfw(tmp_path, form))


def test_rfw_needs_both_images_and_pairs_of_each_group(tmp_path):
    with pytest.raises(InputError, match="folder that holds data/ and txts/"):
        read_rfw(rfw(tmp_path) / "test/data")
    (tmp_path / "test/txts/Asian/Asian_pairs.txt").rename(tmp_path / "African_pairs.txt")
    with pytest.raises(InputError, match=r"African_pairs\.txt is empty"):
        read_rfw(tmp_path)
    assert compared(read_rfw(tmp_path, groups=["Indian"])) == EXPECTED[2:]


def test_the_lists_may_lie_beside_the_groups(tmp_path):
    (rfw(tmp_path) / "test/txts").rename(tmp_path / "test/data/txts")
    assert compared(read_rfw(tmp_path)) == EXPECTED


def test_lfw_split_by_gender(real_data):
    benchmark = read_rfw(real_data / "lfw-gender/test")
    faces, pairs = benchmark.faces, benchmark.pairs
    assert faces.group.counts().tolist() == [495, 1408]
    assert pairs.fold.tolist() == np.repeat(range(10), 200).tolist() * 2
    people = faces.identity.codes
    assert ((people[pairs.first] == people[pairs.second]) == pairs.genuine).all()


def test_folds_are_the_published_runs_or_else_hold_both_labels():
    published = np.tile(np.repeat([True, False], 3), 10)
    assert ten_folds(published).tolist() == np.repeat(range(10), 6).tolist()
    assert ten_folds(np.sort(published)).tolist() == np.repeat(range(10), 3).tolist() * 2


def test_lfw(tmp_path):
    write_images(tmp_path / "lfw", ["Al/Al_0001.jpg", "Al/Al_0002.png", "Bo/Bo_0001.jpg"])
    write_text(tmp_path / "pairs.txt", "10\t300\nAl\t1\t2\nAl\t2\tBo\t1\n")
    assert compared(read_lfw(tmp_path)) == [(0, 1, True), (1, 2, False)]


IMAGES = [encoded(shade) for shade in (0, 1, 1, 2)]
ARRAYS = [np.frombuffer(data, np.uint8).reshape(-1, 1).copy() for data in IMAGES]
PYTHON_2 = (
    b"\x80\x02]("
    + b"".join(b"T" + struct.pack("<I", len(data)) + data for data in IMAGES)
    + b"e](\x88\x89e\x86."
)
PICKLES = {
    "python 2": PYTHON_2,
    **{
        f"{kind} {protocol}": pickle.dumps(content, protocol)
        for protocol in (2, 4, 5)
        for kind, content in {
            "bytes": (IMAGES, [True, False]),
            "bytearrays": (list(map(bytearray, IMAGES)), [1, 0]),
            "arrays": (ARRAYS, np.array([True, False])),
            "scalars": (ARRAYS, [np.True_, np.False_]),
        }.items()
    },
}


@pytest.mark.parametrize("kind", PICKLES)
def test_bin(tmp_path, kind):
    (tmp_path / "lfw.bin").write_bytes(PICKLES[kind])
    benchmark = read_bin(tmp_path / "lfw.bin")
    assert compared(benchmark) == [(0, 1, True), (1, 2, False)]
    assert benchmark.faces.identity is None


def test_rfw_as_bins(tmp_path):
    (tmp_path / "Asian_test.bin").write_bytes(PYTHON_2)
    (tmp_path / "Indian_test.bin").write_bytes(pickle.dumps((IMAGES[::-1], [False, True])))
    benchmark = read_rfw(tmp_path)
    assert compared(benchmark) == [(0, 1, True), (1, 2, False), (2, 1, False), (1, 0, True)]
    assert names(benchmark.faces.group) == ["Asian"] * 3 + ["Indian"] * 3


def test_a_bin_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "x.bin").write_bytes(pickle.dumps(([MakesFolder()], [True])))
    with pytest.raises(InputError, match="only plain data"):
        read_bin(tmp_path / "x.bin")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"",
        PYTHON_2[:50],
        pickle.dumps(7),
        pickle.dumps((IMAGES, [True])),
        pickle.dumps((IMAGES, ["a", "b"])),
        pickle.dumps((IMAGES, np.array([None, None]))),
    ],
    ids=range(6),
)
def test_a_damaged_bin(tmp_path, data):
    (tmp_path / "x.bin").write_bytes(data)
    with pytest.raises(InputError, match=r"x\.bin"):
        read_bin(tmp_path)


def test_bfw(tmp_path):
    paths = ["asian_females/n000009/1.jpg", "asian_females/n000009/2.jpg", "white_males/n01/1.jpg"]
    write_images(tmp_path / "crops", paths)
    write_text(
        tmp_path / "bfw-v0.1.5-datatable.csv",
        "fold,p1,p2,label,id1,id2,att1,att2,vgg16,a1,a2,g1,g2,e1,e2\n"
        f"2,{paths[2]},{paths[0]},0,1,0,white_males,asian_females,0.1,WM,AF,M,F,W,A\n"
        f"1,{paths[0]},{paths[1]},1,0,0,asian_females,asian_females,0.9,AF,AF,F,F,A,A\n",
    )
    benchmark = read_bfw(tmp_path)
    assert compared(benchmark) == [(2, 0, False), (0, 1, True)]
    assert benchmark.pairs.fold.tolist() == [1, 0]
    assert names(benchmark.faces.identity) == ["n000009", "n000009", "n01"]
    assert names(benchmark.faces.attributes["gender"]) == ["F", "F", "M"]
    assert names(benchmark.faces.attributes["ethnicity"]) == ["A", "A", "W"]
    (tmp_path / "crops" / paths[1]).unlink()
    with pytest.raises(InputError, match=rf"line 3: the image {paths[1]}"):
        read_bfw(tmp_path)


@pytest.mark.parametrize(
    ("read", "cohorts", "line", "last"),
    [
        (read_demogpairs, DEMOGPAIRS, "db_code image_path\nVGG {}\n", "White Male"),
        (read_diveface, DIVEFACE, "{}\r\n", "Caucasian Male"),
    ],
)
def test_benchmarks_of_one_list_for_each_cohort(tmp_path, read, cohorts, line, last):
    paths = [f"person{i}/a.jpg" for i in range(6)]
    write_images(tmp_path / "images", paths)
    for name, path in zip(cohorts, paths, strict=True):
        write_text(tmp_path / "lists" / name, line.format(path))
    faces = read(tmp_path).faces
    assert (shades(faces), names(faces.group)[-1]) == (list(range(6)), last)
    assert names(faces.attributes["gender"]) == ["Female", "Male"] * 3
    (tmp_path / "images" / paths[0]).unlink()
    with pytest.raises(InputError, match=r"txt, line \d: the image person0/a\.jpg"):
        read(tmp_path / "images", tmp_path / "lists")


def test_a_folder_in_two_cohorts_lists_is_one_person(tmp_path):
    write_images(tmp_path, [f"n01/{i}.jpg" for i in range(6)])
    for i, name in enumerate(DIVEFACE):
        write_text(tmp_path / name, f"n01/{i}.jpg")
    assert names(read_diveface(tmp_path).faces.identity) == ["n01"] * 6
