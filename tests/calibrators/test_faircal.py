from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from betacal import BetaCalibration
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from datamodules.labels import Labels
from mitigate.calibration.fitted import fit
from mitigate.calibrators.beta import Beta, Oracle
from mitigate.calibrators.beta_maps import beta_terms, fit_maps
from mitigate.calibrators.faircal import FairCal
from mitigate.calibrators.fsn import FairScoreNorm
from mitigate.calibrators.pairs import fitting_pairs
from mitigate.scoring.embedded import Cosine, EmbeddedFaces
from tests.calibrators.people import scored


def two_groups(seed, people=150):
    """Strangers of the second group look much more alike than those of the first."""
    random = np.random.default_rng(seed)
    group = np.repeat([0, 1], people)
    centres = random.normal(size=(2 * people, 16))
    centres[:, 0] = np.where(group, 6, -3)
    embeddings = np.repeat(centres, 4, axis=0) + 0.8 * random.normal(size=(8 * people, 16))
    identity = Labels.from_values(np.repeat(np.arange(2 * people), 4))
    attributes = {"group": Labels.from_values(np.repeat(group, 4))}
    return EmbeddedFaces(torch.tensor(embeddings).float(), identity, attributes)


def with_pairs(faces):
    return replace(faces, pairs=fitting_pairs(faces.identity, faces.attributes["group"], 10, 0))


def listed(faces):
    pairs = with_pairs(faces).pairs
    return torch.tensor(pairs.first), torch.tensor(pairs.second), pairs.genuine


@pytest.fixture(autouse=True)
def converged_betacal(monkeypatch):
    """At scikit-learn's default tolerance, betacal stops well short of the maximum."""
    converged = partial(LogisticRegression, tol=1e-10, max_iter=1000)
    monkeypatch.setattr("betacal.beta_calibration.LogisticRegression", converged)


def betacal(cosines, genuine):
    model = BetaCalibration("abm").fit((cosines.double().numpy()[:, None] + 1) / 2, genuine)
    return lambda scores: model.predict((scores.double().numpy() + 1) / 2)


def test_one_cluster_is_beta_calibration_which_is_the_betacal_package():
    faces, calibrator = with_pairs(two_groups(0)), FairCal(clusters=1)
    calibrator.fit(faces)
    first, second, genuine = listed(faces)
    cosines = Cosine(faces).pairs(first, second)
    found = calibrator.scorer(faces).pairs(first, second).sigmoid()
    beta = fit(Beta(), replace(faces, identity=None)).scorer(faces).pairs(first, second).sigmoid()
    np.testing.assert_allclose(found, beta, atol=1e-5)
    np.testing.assert_allclose(beta, betacal(cosines, genuine)(cosines), atol=1e-4)


def test_a_pair_gets_the_size_weighted_mean_of_its_clusters_maps():
    faces, calibrator = with_pairs(two_groups(0)), FairCal(clusters=3)
    calibrator.fit(faces)
    first, second, genuine = listed(faces)
    cosine = Cosine(faces)
    cosines = cosine.pairs(first, second)
    cluster = torch.cdist(cosine.unit, calibrator.centres).argmin(1)
    inside = [((cluster[first] == k) | (cluster[second] == k)).numpy() for k in range(3)]
    sizes = np.array([mask.sum() for mask in inside])
    chances = np.array([betacal(cosines[mask], genuine[mask])(cosines) for mask in inside])
    i, j, pair = cluster[first].numpy(), cluster[second].numpy(), np.arange(len(first))
    expected = (sizes[i] * chances[i, pair] + sizes[j] * chances[j, pair]) / (sizes[i] + sizes[j])
    scorer = calibrator.scorer(faces)
    assert (i != j).any()
    np.testing.assert_allclose(scorer.pairs(first, second).sigmoid(), expected, atol=1e-4)
    block = scorer.block(first[::400], second[::400]).diagonal()
    torch.testing.assert_close(block, scorer.pairs(first[::400], second[::400]), atol=1e-4, rtol=0)


def test_it_evens_out_the_false_matches_of_unseen_people():
    calibrator = FairCal(clusters=4)
    calibrator.fit(two_groups(0))
    faces = two_groups(1)
    first, second, genuine = listed(faces)

    def share_of_second_group(scorer):
        impostors = scorer.pairs(first, second)[~genuine].numpy()
        group = faces.attributes["group"].codes[first[~genuine]]
        return group[impostors >= np.quantile(impostors, 0.98)].mean()

    assert share_of_second_group(Cosine(faces)) > 0.95
    assert share_of_second_group(calibrator.scorer(faces)) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("within_groups", [True, False])
@pytest.mark.parametrize("kind", [FairCal, FairScoreNorm])
def test_a_clustering_method_says_whether_its_fit_read_group_labels(kind, within_groups):
    faces, method = two_groups(0, people=60), kind(clusters=4, within_groups=within_groups)
    labelled, blind = fit(method, faces), fit(method, replace(faces, attributes={}))
    assert method.needs.groups_for_pairs == within_groups
    assert (
        all(map(torch.equal, labelled.method.buffers(), blind.method.buffers(), strict=True))
        != within_groups
    )
    assert any("used group labels" in note for note in labelled.notes) == within_groups
    assert not any("used group labels" in note for note in blind.notes)


def test_without_a_pair_list_the_probabilities_hold_at_even_odds():
    calibrator, faces = FairCal(clusters=4), two_groups(1)
    calibrator.fit(two_groups(0))
    first, second, genuine = listed(faces)
    chance = calibrator.scorer(faces).pairs(first, second).sigmoid()
    assert (chance[genuine].mean() + chance[~genuine].mean()) / 2 == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("genuine", [[0, 0, 0, 1, 1, 1], [1, 1, 0, 1, 0, 0]])
def test_separable_or_reversed_scores_give_a_finite_map_that_never_falls(genuine):
    cosines = torch.linspace(-0.5, 0.9, 6)
    ((a, b, c),) = fit_maps(cosines, torch.tensor(genuine).bool()).maps
    rising, falling = beta_terms(cosines)
    logits = a * rising + b * falling + c
    assert logits.abs().max() < 10
    assert (logits.diff() >= 0).all()


@given(st.integers(0, 10_000), st.floats(0.02, 0.5), st.floats(0.03, 0.3), st.floats(0.03, 0.3))
def test_any_overlapping_scores_get_the_map_of_betacal(seed, gap, spread, other_spread):
    """Unequal spreads bring about the refits without a or b."""
    random, genuine = np.random.default_rng(seed), np.arange(600) < 200
    scores = np.where(genuine, random.normal(gap, spread, 600), random.normal(0, other_spread, 600))
    scores[[0, 1, 2, -1, -2, -3]] = [0, 0.01, 0.02, gap, gap + 0.01, gap + 0.02]
    cosines = torch.tensor(scores).tanh()
    expected = betacal(cosines, genuine)(cosines)
    ((a, b, c),) = fit_maps(cosines, torch.tensor(genuine)).maps
    rising, falling = beta_terms(cosines)
    if (np.diff(expected[cosines.argsort()]) >= 0).all():
        np.testing.assert_allclose((a * rising + b * falling + c).sigmoid(), expected, atol=1e-3)
    assert min(a, b) >= 0


def test_tiny_one_class_and_separable_subsets_get_the_global_map():
    random = np.random.default_rng(0)
    genuine = torch.arange(1000) % 2 == 0
    cosines = torch.tensor(random.normal(0, 0.2, 1000)) + 0.3 * genuine
    subset = torch.zeros(1000, dtype=torch.long)
    subset[:20], subset[100:300:2], subset[301:500:2], subset[500:700] = 1, 2, 3, 4
    cosines[500:700] = 0.5 * genuine[500:700]
    maps, counts, own = fit_maps(cosines, genuine, subset[None], count=6, fewest=30)
    assert own.tolist() == [True] + [False] * 6
    assert counts[1:6].tolist() == [[10, 10], [0, 100], [100, 0], [100, 100], [0, 0]]
    torch.testing.assert_close(maps[1:], maps[-1].expand(6, 3), atol=0, rtol=0)
    torch.testing.assert_close(maps[-1], fit_maps(cosines, genuine).maps[0], atol=1e-2, rtol=0)


def test_the_oracle_has_each_groups_map_and_the_global_one_across_groups():
    faces = two_groups(0)
    pairs = scored(faces, with_pairs(faces).pairs)
    group, score = pairs.attributes["group"][0], torch.tensor(pairs.score)
    oracle = fit(Oracle(), pairs)
    found = torch.tensor(oracle.rescore(pairs).score).sigmoid()
    for rows in (group.codes == 0, group.codes == 1):
        expected = betacal(score[rows], pairs.genuine[rows])(score[rows])
        np.testing.assert_allclose(found[rows], expected, atol=1e-4)
    crossed = replace(pairs, attributes={"group": (group, Labels(1 - group.codes, group.names))})
    found = torch.tensor(oracle.rescore(crossed).score).sigmoid()
    np.testing.assert_allclose(found, betacal(score, pairs.genuine)(score), atol=1e-4)


def test_distances_far_outside_the_cosines_range_keep_their_order():
    faces = two_groups(0)
    pairs = scored(faces, with_pairs(faces).pairs)
    pairs = replace(pairs, score=300 * (pairs.score - 1), negated_distances=True)
    logits = fit(Beta(), pairs).rescore(pairs).score
    assert (np.diff(logits[np.unique(pairs.score, return_index=True)[1]]) > 0).all()
    assert torch.tensor(logits).sigmoid().mean() == pytest.approx(pairs.genuine.mean(), abs=1e-4)


def test_well_separated_people_stay_so():
    random, person = np.random.default_rng(0), np.arange(600) // 4
    embeddings = random.normal(size=(150, 512))[person] + 2 * random.normal(size=(600, 512))
    for people in np.split(np.arange(600), 5):
        known = np.delete(np.arange(600), people)
        faces = EmbeddedFaces(
            torch.tensor(embeddings[known]).float(), Labels.from_values(person[known]), {}
        )
        assert (fit(FairCal(), faces).method.maps[:, :2].sum(1) > 0).all()
