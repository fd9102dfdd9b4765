import numpy as np
import pytest

from datamodules.faces import Faces
from datamodules.labels import Labels
from datamodules.overlap import rows_of_shared_people, shared_people


def faces(people):
    if people is None:
        return Faces(None, np.arange(1), None, {})
    return Faces(None, np.arange(len(people.split())), Labels.from_values(people.split()), {})


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("ann ann bob cat", "ann cat dan", 2),
        ("m.01 m.02", "m.03", 0),
        ("m.01 m.02", "ann bob", None),
        ("m.01 m.02", "n000009", None),
        ("0 1 2", "0 1", None),
        ("A/0 B/0", "A/0", None),
        ("ann", None, None),
    ],
)
def test_shared_people(a, b, expected):
    assert shared_people(faces(a), faces(b)) == shared_people(faces(b), faces(a)) == expected


def test_only_the_selected_rows_count():
    some = faces("ann bob cat bob").select(np.array([1, 2, 3]))
    assert shared_people(some, faces("ann bob")) == 1
    assert rows_of_shared_people(some, faces("ann bob")).tolist() == [True, False, True]
    assert not rows_of_shared_people(faces("0 1"), faces("0 1")).any()
