from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

from mitigate.fairness.accuracy import cross_validate
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.settings import AuditSettings


def lfw_protocol(cosine, genuine):
    distance, limits = 2 - 2 * cosine, np.arange(0, 4, 0.01)
    accuracies = []
    for train, test in KFold(10).split(cosine):
        best = limits[np.argmax([((distance[train] < t) == genuine[train]).mean() for t in limits])]
        accuracies.append(((distance[test] < best) == genuine[test]).mean())
    return np.mean(accuracies), np.std(accuracies)


def groups(pairs):
    return audit_scores(pairs, AuditSettings(full=False))["attributes"]["group"]["groups"]


def test_cosines_follow_the_lfw_protocol(scored):
    rng = np.random.default_rng(0)
    genuine = np.tile(np.arange(60) < 30, 10)
    cosine = rng.normal(0.1 + 0.3 * genuine, 0.13)
    pairs = replace(scored({"a": (cosine[:1], cosine[1:])}), genuine=genuine)
    found = groups(replace(pairs, fold=np.arange(600) // 60 + 1))["a"]
    assert (found["accuracy"], found["accuracy_fold_std"]) == pytest.approx(
        lfw_protocol(cosine, genuine)
    )


@given(st.lists(st.tuples(st.integers(-9, 9), st.booleans()), min_size=6, max_size=40))
def test_other_scales_use_the_best_midpoint(rows):
    score, genuine = map(np.array, zip(*rows, strict=True))
    fold = np.arange(len(rows)) % 3
    expected = np.empty(len(rows), dtype=bool)
    for held in (fold == index for index in range(3)):
        values = np.unique(score[~held])
        candidates = [values[-1] + 1e-9, *((values[1:] + values[:-1]) / 2)[::-1], -np.inf]
        best = max(candidates, key=lambda t: ((score[~held] >= t) == genuine[~held]).sum())
        expected[held] = (score[held] >= best) == genuine[held]
    assert (cross_validate(score.astype(float), genuine, fold, on_grid=False) == expected).all()


@pytest.mark.parametrize("scale", [1e-3, 40])
def test_accuracy_survives_any_scale(normal_scores, scale):
    pairs = normal_scores({"a": 0}, 500, 500)
    scaled = groups(replace(pairs, score=pairs.score * scale))["a"]["accuracy"]
    assert scaled == pytest.approx(groups(pairs)["a"]["accuracy"], abs=0.005)


def test_a_shared_threshold_exposes_what_own_thresholds_hide(scored):
    low, high = np.tile([0.001, 0.101], 25), np.tile([0.201, 0.301], 25)
    found = groups(scored({"a": (high, low), "b": (high + 0.5, low + 0.5)})).values()
    assert [one["accuracy"] for one in found] == [1, 1]
    assert sum(one["accuracy_shared_threshold"] for one in found) == pytest.approx(1.5, abs=0.02)
