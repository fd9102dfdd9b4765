import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.holdout import Holdout, split_people
from datamodules.labels import Labels
from datamodules.sampling import Sampler, apportion


def table(**images_by_person):
    """Each keyword is a group, with the number of images of each of its people."""
    rows = [
        (group, f"{group}{person}")
        for group, counts in images_by_person.items()
        for person, count in enumerate(counts)
        for _ in range(count)
    ]
    group, identity = map(Labels.from_values, zip(*rows, strict=True))
    return Faces(None, np.arange(len(rows)), identity, {"group": group})


def people(faces):
    return {faces.identity.names[code] for code in faces.identity.codes}


SKEWED = table(a=[10] * 90, b=[62] + [2] * 19)


def draw(sampler, seed=0):
    return sampler.draw(SKEWED, 40, np.random.default_rng(seed))


def test_the_default_is_a_shuffle():
    assert sorted(draw(Sampler()).ravel()) == list(range(1000))
    assert not np.array_equal(draw(Sampler(), 0), draw(Sampler(), 1))


@pytest.mark.parametrize(("balance", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_balance_sets_the_small_groups_share(balance, share):
    assert SKEWED.group.codes[draw(Sampler(balance))].mean() == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize(("by_identity", "expected"), [(False, 310), (True, 25)])
def test_by_identity_tames_a_person_with_many_images(by_identity, expected):
    drawn = SKEWED.identity.codes[draw(Sampler(1, by_identity))]
    assert (drawn == SKEWED.identity.names.index("b0")).sum() == pytest.approx(expected, abs=10)


def test_pk_batches_hold_distinct_people_and_equal_groups():
    for rows in draw(Sampler(1, images_per_identity=4)):
        assert np.bincount(SKEWED.group.codes[rows]).tolist() == [20, 20]
        persons, counts = np.unique(SKEWED.identity.codes[rows], return_counts=True)
        assert counts.tolist() == [4] * 10
        assert len(set(rows)) == np.minimum(SKEWED.identity.counts()[persons], 4).sum()


def test_each_ranks_slice_of_pk_batches_has_both_groups_and_whole_people():
    batches = draw(Sampler(1, images_per_identity=4))
    for own in np.split(batches, 2, axis=1):
        assert SKEWED.group.codes[own].mean() == pytest.approx(0.5, abs=0.1)
    assert (np.ptp(SKEWED.identity.codes[batches.reshape(-1, 4)], axis=1) == 0).all()


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=30), st.integers(1, 200))
def test_every_item_comes_its_expected_number_of_times_rounded(weights, total):
    weights = np.array(weights)
    counts = np.bincount(
        apportion(weights, total, np.random.default_rng(0)), minlength=len(weights)
    )
    assert counts.sum() == total
    assert (abs(counts - total * weights / weights.sum()) < 1 + 1e-9).all()


def test_held_out_people_are_disjoint_and_taken_from_each_group():
    split = split_people(SKEWED, Holdout(val=0.2, feedback=0.1, max_images_per_person=3))
    train, feedback, val = map(people, (split.train, split.feedback, split.val))
    assert len(train) + len(feedback) + len(val) == len(train | feedback | val) == 110
    assert [sum(name[0] == group for name in val) for group in "ab"] == [18, 4]
    assert [sum(name[0] == group for name in feedback) for group in "ab"] == [9, 2]
    assert split.val.identity.counts().max() == 3
    assert sorted(set(split.train.identity.codes)) == list(range(len(train)))


def test_folds_hold_everybody_out_once():
    def split(fold):
        return split_people(SKEWED, Holdout(val=0.26, feedback=0.1, fold=fold))

    folds = [split(fold) for fold in range(4)]
    assert sorted(name for one in folds for name in people(one.val)) == sorted(people(SKEWED))
    for one in folds:
        assert sum(map(len, map(people, (one.train, one.feedback, one.val)))) == 110
    with pytest.raises(InputError, match="past the last fold"):
        split(4)


def test_held_out_people_do_not_depend_on_file_order():
    shuffled = SKEWED.select(np.random.default_rng(0).permutation(len(SKEWED)))
    assert people(split_people(shuffled, Holdout()).val) == people(
        split_people(SKEWED, Holdout()).val
    )


def test_too_few_people_to_hold_out():
    with pytest.raises(InputError, match="too few people"):
        split_people(table(a=[5] * 3, b=[1] * 50), Holdout())
