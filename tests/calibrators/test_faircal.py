from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from betacal import BetaCalibration
from sklearn.linear_model import LogisticRegression

from datamodules.labels import Labels
from mitigate.calibrators.beta import beta_terms, fit_beta
from mitigate.calibrators.faircal import FairCal
from mitigate.calibrators.pairs import fitting_pairs
from mitigate.scoring.embedded import Cosine, EmbeddedFaces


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


def test_one_cluster_is_the_betacal_package():
    faces, calibrator = with_pairs(two_groups(0)), FairCal(clusters=1)
    calibrator.fit(faces)
    first, second, genuine = listed(faces)
    cosines = Cosine(faces).pairs(first, second)
    found = calibrator.scorer(faces).pairs(first, second).sigmoid()
    np.testing.assert_allclose(found, betacal(cosines, genuine)(cosines), atol=1e-4)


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


def test_without_a_pair_list_the_probabilities_hold_at_even_odds():
    calibrator, faces = FairCal(clusters=4), two_groups(1)
    calibrator.fit(two_groups(0))
    first, second, genuine = listed(faces)
    chance = calibrator.scorer(faces).pairs(first, second).sigmoid()
    assert (chance[genuine].mean() + chance[~genuine].mean()) / 2 == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("genuine", [[0, 0, 0, 1, 1, 1], [1, 1, 0, 1, 0, 0]])
def test_separable_or_reversed_scores_give_a_finite_map_that_never_falls(genuine):
    cosines = torch.linspace(-0.5, 0.9, 6)
    a, b, c = fit_beta(cosines, torch.tensor(genuine).bool())
    rising, falling = beta_terms(cosines)
    logits = a * rising + b * falling + c
    assert logits.abs().max() < 10
    assert (logits.diff() >= 0).all()
