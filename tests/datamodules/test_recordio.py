import logging
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.bupt import read_bupt
from datamodules.errors import InputError
from datamodules.images import load_images
from datamodules.recordio import read_recordio
from datamodules.records import open_records
from tests.face_files import encoded, names, shades, write_images, write_text
from tests.recordio_writer import MAGIC, frame, pack, write_bupt_recordio, write_records

RACES = ["Caucasian", "Indian", "Asian", "African"]


@pytest.fixture
def root(tmp_path):
    return write_bupt_recordio(tmp_path / "bupt", identities=8, images_per_identity=2, size=16)


@pytest.mark.parametrize("layout", ["face2rec2", "rec_builder"])
def test_specimens_written_by_mxnet(real_data, layout):
    faces = read_recordio(real_data / "recordio" / layout)
    assert faces.identity.codes.tolist() == np.repeat(range(8), 2).tolist()
    assert load_images(faces, np.arange(16), 112).std(axis=(1, 2, 3)).min() > 20


def test_split_specimen_and_our_writer_agree_with_mxnet(real_data):
    path = real_data / "recordio/multipart/train.rec"
    payload = MAGIC.join([b"ABCD", b"EFGH", b"IJ"])
    images, labels = open_records(path)
    assert (labels.tolist(), images.read(0)) == ([3], payload)
    assert frame(pack(3, payload)) == path.read_bytes()


PAYLOADS = st.lists(st.one_of(st.just(MAGIC), st.binary(min_size=1, max_size=8)), min_size=1)


@given(st.lists(st.tuples(st.integers(0, 2**24), st.booleans(), PAYLOADS), min_size=1, max_size=6))
def test_any_payload_comes_back(tmp_path_factory, rows):
    records = [pack([n, 1] if listed else n, b"".join(parts)) for n, listed, parts in rows]
    root = write_records(tmp_path_factory.mktemp("rec"), list(enumerate(records))[::-1])
    images, labels = open_records(root / "train.rec")
    assert labels.tolist() == [row[0] for row in rows]
    assert [images.read(i) for i in range(len(rows))] == [b"".join(row[2]) for row in rows]


def test_races_come_from_the_list_and_their_codes_are_printed(root, caplog):
    caplog.set_level(logging.INFO, "datamodules")
    for start in (root, root.parent, root / "train.rec"):
        faces = read_bupt(start, RACES)
        assert names(faces.group) == np.repeat(RACES, 4).tolist()
        assert names(faces.identity)[:3] == ["m.000000", "m.000000", "m.000001"]
    assert "1 = Indian (4 images)" in caplog.text


def test_a_source_in_use_can_go_to_a_spawned_worker(root):
    source = read_bupt(root, RACES).source
    data = source.read(3)
    copy = pickle.loads(pickle.dumps(source))
    del source
    assert copy.read(3) == data


def test_people_keep_their_numbers_if_the_list_has_no_folder_for_each(root):
    path = root / "train_balancedface.lst"
    path.write_text("".join(f"images/{line[9:]}\n" for line in path.read_text().splitlines()))
    assert names(read_bupt(root, RACES).identity) == [str(i // 2) for i in range(16)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[1:], "lists 15 images, but the .rec file holds 16"),
        (lambda lines: [*lines[1:], lines[0]], "must follow the order of the records"),
        (lambda lines: [*lines[2:], *lines[:2]], "must follow the order of the records"),
        (lambda lines: [*lines[:-1], lines[-1][:-1] + "4"], "line 16: the code 4 has no name"),
        (lambda lines: [x[:-1] + "0" for x in lines], "the group 'Indian' is empty"),
        (lambda lines: [x[:-2] for x in lines], "line 1: expected"),
    ],
)
def test_a_race_list_that_does_not_fit(root, change, message):
    path = root / "train_balancedface.lst"
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(InputError, match=message):
        read_bupt(root, RACES)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("train.rec", lambda data: data[:3000], "record .* is damaged"),
        ("train.rec", lambda data: b"\0" * 4 + data[4:], "record 1 is damaged"),
        ("train.idx", lambda data: b"", "key TAB offset"),
        ("train.idx", lambda data: data + b"1\t0\n", "a key twice"),
        ("train.idx", None, r"train\.idx does not exist"),
        ("train_balancedface.lst", None, "Set list_path"),
    ],
)
def test_damaged_or_missing_files(root, file, change, message):
    if change is None:
        (root / file).unlink()
    else:
        (root / file).write_bytes(change((root / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        read_bupt(root, RACES)


def test_a_first_image_with_several_labels_is_no_header(tmp_path):
    write_records(tmp_path, [(i, pack([i, 1], encoded(i))) for i in range(3)])
    assert shades(read_recordio(tmp_path)) == [0, 1, 2]


def test_bupt_as_folders(tmp_path):
    paths = [f"images/race_per_7000/{race.lower()}/m.0{race}/1.jpg" for race in RACES]
    faces = read_bupt(write_images(tmp_path, paths), RACES)
    assert names(faces.group) == [RACES[shade] for shade in shades(faces)]


def test_a_file_as_large_as_globalfaces(tmp_path):
    offset = 12 * 2**30
    with (tmp_path / "train.rec").open("wb") as sparse:
        sparse.seek(offset)
        sparse.write(frame(pack(0, encoded(7))))
    write_text(tmp_path / "train.idx", f"0\t{offset}\n")
    assert shades(read_recordio(tmp_path)) == [7]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_read_side_by_side(root):
    source = read_bupt(root, RACES).source
    expected = [source.read(i) for i in range(16)] * 200
    child, agrees = os.fork(), False
    try:
        agrees = [source.read(i % 16) for i in range(len(expected))] == expected
    finally:
        if not child:
            os._exit(int(not agrees))
    assert (agrees, os.waitpid(child, 0)[1]) == (True, 0)


@pytest.mark.parametrize(("setting", "people"), [(None, 2), (False, 1)])
def test_a_list_that_numbers_people_in_its_own_way(tmp_path, setting, people):
    write_records(tmp_path, [(i, pack(label, encoded(i))) for i, label in enumerate([0, 0, 1])])
    write_text(tmp_path / "train_a.lst", "1/a.jpg\t9\t1\n1/b.jpg\t9\t1\n1/a.jpg\t4\t0\n")
    faces = read_bupt(tmp_path, ["A", "B"], numbered_per_group=setting)
    assert (names(faces.group), len(faces.identity.names)) == (["B", "B", "A"], people)


def test_landmarks_are_not_passed_over(root):
    with pytest.raises(InputError, match="landmarks_path is for folders"):
        read_bupt(root, RACES, landmarks_path="all_lmk.txt")
