import numpy as np
import pytest

from datamodules.errors import InputError
from datamodules.fingerprint import fingerprint
from datamodules.overlap import shared_people
from datamodules.synthetic import synthetic_benchmark, synthetic_faces


def test_faces_follow_their_own_seed():
    first, again, other = (synthetic_faces((4, 3, 2, 1), 2, seed=seed) for seed in (0, 0, 1))
    assert fingerprint(first) == fingerprint(again)
    assert first.source.read(0) != other.source.read(0)
    assert first.synthetic
    assert first.group.counts().tolist() == [8, 6, 4, 2]


def test_the_benchmark_has_other_people_and_ten_folds_in_each_group():
    benchmark = synthetic_benchmark(people_per_group=20, images_per_person=3, pairs_per_fold=4)
    faces, pairs = benchmark.faces, benchmark.pairs
    training = synthetic_faces((1, 1, 1, 1), 3)
    assert shared_people(training, faces) == 0
    assert training.source.read(0) != faces.source.read(0)
    people, group = faces.identity.codes, faces.group.codes
    assert ((people[pairs.first] == people[pairs.second]) == pairs.genuine).all()
    assert (group[pairs.first] == group[pairs.second]).all()
    cells = (group[pairs.first] * 10 + pairs.fold) * 2 + pairs.genuine
    assert np.bincount(cells).tolist() == [4] * 80


def test_impossible_sizes_are_refused():
    with pytest.raises(InputError, match="4 positive counts"):
        synthetic_faces((5, 0, 5, 5))
    with pytest.raises(InputError, match="at most"):
        synthetic_faces(images_per_person=10**6)
