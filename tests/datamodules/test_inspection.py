from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.faces import Benchmark, Faces
from datamodules.inspection import inspect
from datamodules.labels import Labels, Pairs
from datamodules.sources import MemoryImages, Packed
from tests.face_files import encoded

SOURCE = MemoryImages(Packed.of([encoded(0)]), ("image",))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-1, 2)), min_size=2), st.booleans())
def test_pair_counts_agree_with_enumeration(rows, named):
    person, group = np.array(rows, dtype=np.int32).T
    first, second = np.array(list(combinations(range(len(rows)), 2))).T
    identity = Labels(person, tuple("vwxyz")) if named else None
    faces = Faces(SOURCE, np.zeros(len(rows), int), identity, {"g": Labels(group, tuple("abc"))})
    pairs = None if named else Pairs(first, second, person[first] == person[second])
    found = inspect(Benchmark(faces, pairs), max_images=1).attributes["g"]
    for code, counts in enumerate(found.groups.values()):
        same = [a[0] == b[0] for a, b in combinations(rows, 2) if a[1] == b[1] == code]
        assert (counts.genuine, counts.impostor) == (same.count(True), same.count(False))
        assert counts.people == (len(set(person[group == code])) if named else None)
    assert found.pooled.impostor == sum(counts.impostor for counts in found.groups.values())
    assert found.images_without_value == (group < 0).sum()
