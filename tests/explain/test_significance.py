from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mitigate.explain import moments as moments_module
from mitigate.explain.moments import differential, moments
from mitigate.explain.score_cam import activation_maps
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.significance import Sample, permutation_test, quotas

SIZE = 8
PEAK = torch.tensor([[1.0, 2, 2, 1], [2, 6, 6, 2], [2, 4, 4, 2], [1, 3, 3, 1]])


def draw(rng, faces_per_person, noise=0.6):
    """Half of the variance belongs to the person, and the two views of a face are alike."""
    people = np.repeat(np.arange(len(faces_per_person)), faces_per_person)
    values = rng.normal(size=(len(faces_per_person), 1, 4, 4))[people]
    values = values + 0.9 * rng.normal(size=values.shape)
    values = values + 0.4 * rng.normal(size=(len(people), 2, 4, 4))
    coarse = PEAK + torch.as_tensor(noise) * torch.tensor(values / 2**0.5, dtype=torch.float32)
    return Sample(coarse, people, moments(coarse, SIZE))


@given(st.integers(2, 40), st.integers(1, 9), st.integers(0, 99))
def test_streamed_moments_are_numpys(faces, chunk, seed):
    coarse = draw(np.random.default_rng(seed), [faces]).coarse
    maps = activation_maps(coarse, SIZE).flatten(0, 1).double().numpy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moments_module, "CPU_CHUNK_PIXELS", chunk * 2 * SIZE**2)
        found = moments(coarse, SIZE)
    np.testing.assert_allclose(found.mean, maps.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(found.variance, maps.var(axis=0, ddof=1), atol=1e-6)


def test_flat_maps_are_counted_and_one_face_has_no_variance():
    found = moments(torch.stack([-PEAK, PEAK])[None], SIZE)
    assert found.flat_maps == 1
    assert found.variance.isnan().all()


def test_the_absolute_value_comes_before_the_mirroring():
    amv, reference = torch.tensor([[0.3, 0.2, 0.1]]), torch.tensor([[0.2, 0.2, 0.4]])
    torch.testing.assert_close(differential(amv, reference), torch.tensor([[0.2, 0.0, 0.2]]))
    torch.testing.assert_close(differential(reference, amv), differential(amv, reference))


@pytest.mark.parametrize("variance", [False, True])
def test_p_value_and_floor_match_a_full_enumeration(variance):
    rng = np.random.default_rng(1)
    group, reference = draw(rng, [3] * 4, noise=0.7), draw(rng, [3] * 6)
    maps = activation_maps(torch.cat([group.coarse, reference.coarse]), SIZE).numpy()
    by_person = maps.reshape(10, 6, SIZE, SIZE)
    spread = np.var if variance else np.std
    means = []
    for chosen in combinations(range(10), 4):
        inside = np.isin(range(10), chosen)
        first, second = (spread(by_person[side], (0, 1), ddof=1) for side in (inside, ~inside))
        means.append(np.abs(first - second).mean())
    found = permutation_test(
        group, reference, ExplainSettings(permutations=9999, variance=variance)
    )
    assert found.p_value == pytest.approx(np.mean(np.array(means) >= means[0]), abs=0.02)
    assert found.floor == pytest.approx(np.quantile(means, 0.95), rel=0.03)


def test_chunks_do_not_change_the_test(monkeypatch):
    rng = np.random.default_rng(2)
    samples = draw(rng, [1, 17, 2, 3, 1]), draw(rng, rng.integers(1, 6, 12))
    whole = permutation_test(*samples, ExplainSettings())
    monkeypatch.setattr(moments_module, "CPU_CHUNK_PIXELS", 3 * 2 * SIZE**2)
    chunked = permutation_test(*samples, ExplainSettings())
    assert chunked.floor == pytest.approx(whole.floor, rel=1e-4)
    assert chunked.p_value == whole.p_value


@pytest.mark.parametrize(
    ("group", "reference"),
    [
        pytest.param([4] * 30, [4] * 30, id="two halves"),
        pytest.param([4] * 6, [4] * 100, id="few people against many"),
        pytest.param([1] * 40, [10] * 40, id="one image a person against ten"),
        pytest.param([10] * 10, [1] * 150, id="few large against many small"),
        pytest.param([2] * 40, [80] + [2] * 60, id="one person dominates"),
    ],
)
def test_groups_that_do_not_differ_are_flagged_at_the_level(group, reference):
    rng, trials = np.random.default_rng(0), 300
    results = [
        permutation_test(
            draw(rng, group), draw(rng, reference), ExplainSettings(permutations=99, seed=seed)
        )
        for seed in range(trials)
    ]
    limit = 0.05 + 2.5 * (0.05 * 0.95 / trials) ** 0.5
    assert np.mean([result.p_value <= 0.05 for result in results]) <= limit
    assert np.mean([result.regions.any() for result in results]) <= limit


def test_a_mouth_that_varies_more_is_found_where_it_is():
    rng = np.random.default_rng(0)
    noise = torch.full((4, 4), 0.4)
    noise[3, 1:3] = 1.0
    group = draw(rng, rng.integers(1, 6, 60), noise)
    reference = draw(rng, rng.integers(1, 12, 200), 0.4)
    found = permutation_test(group, reference, ExplainSettings())
    assert found.p_value <= 0.01
    assert found.regions[-1, 3:5].all()
    assert not found.regions[: SIZE // 2].any()
    assert (found.regions == found.regions[:, ::-1]).all()


@given(*[st.lists(st.integers(1, 30), min_size=1, max_size=25)] * 2)
def test_everyone_brings_a_face_and_has_a_partner_in_the_other_group(first, second):
    faces = np.array(first + second)
    inside = np.arange(len(faces)) < len(first)
    quota = quotas(faces, inside)
    assert ((quota >= 1) & (quota <= faces)).all()
    assert set(quota[inside]) == set(quota[~inside])


def test_groups_of_the_same_make_up_bring_all_their_faces():
    faces = np.array([1, 3, 9] + [1, 3, 9] * 5)
    assert (quotas(faces, np.arange(len(faces)) < 3) == faces).all()
