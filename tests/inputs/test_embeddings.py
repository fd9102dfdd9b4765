import numpy as np
import pytest
import torch

from datamodules.errors import InputError
from mitigate.inputs.embeddings import read_embeddings

VECTORS = np.arange(1, 13).reshape(4, 3)


@pytest.fixture
def save(tmp_path):
    def write(**changes):
        arrays = {"embeddings": VECTORS, "identity": ["007", "007", "7", "8"], "sex": list("FFfM")}
        arrays = {name: x for name, x in (arrays | changes).items() if x is not None}
        np.savez(tmp_path / "faces.npz", **arrays)
        return tmp_path / "faces.npz"

    return write


@pytest.mark.parametrize(
    ("stored", "read"),
    [("f2", torch.float32), (">f4", torch.float32), ("f8", torch.float64), ("i1", torch.float32)],
)
def test_reads_at_float32_or_wider(save, stored, read):
    faces = read_embeddings(save(embeddings=VECTORS.astype(stored)))
    assert faces.embeddings.dtype == read
    assert faces.embeddings.tolist() == VECTORS.tolist()
    assert faces.identity.codes.tolist() == [0, 0, 1, 2]
    assert faces.attributes["sex"].names == ("F", "M")


def test_paths_names_and_other_arrays_are_not_taken_for_groups(save):
    extras = {"path": list("abcd"), "name": list("aabc"), "boxes": VECTORS, "model": "r100"}
    assert list(read_embeddings(save(**extras)).attributes) == ["sex"]


def test_mapped_names_bytes_and_missing_values(save):
    path = save(identity=None, Subject=[b"\xc3\xa9", b"b", b"c", b"c"], Age=[20, np.nan, 30, 30])
    faces = read_embeddings(path, ["age"], {"identity": "subject"})
    assert faces.identity.names == ("b", "c", "é")
    assert faces.attributes["age"].codes.tolist() == [0, -1, 1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"identity": None}, "no array named 'identity'"),
        ({"identity": ["a", "", "b", "c"]}, "row 1 has no identity"),
        ({"identity": np.array(list("aabc"), dtype=object)}, "Python objects"),
        ({"sex": list("FFM")}, "each of the 4 embeddings"),
        ({"sex": None}, "no array of groups"),
        ({"embeddings": VECTORS[0]}, "one row for each face"),
        ({"embeddings": VECTORS * [[1], [1], [0], [1]]}, "row 2"),
        ({"embeddings": VECTORS * [[1], [np.nan], [1], [1]]}, "row 1"),
    ],
)
def test_faults_name_their_cause(save, changes, message):
    with pytest.raises(InputError, match=message):
        read_embeddings(save(**changes))


def test_refuses_a_cut_file(save):
    path = save()
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        read_embeddings(path)


def test_refuses_a_file_past_the_limit(save, monkeypatch):
    monkeypatch.setattr("mitigate.inputs.embeddings.MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to over"):
        read_embeddings(save())
