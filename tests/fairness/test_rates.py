"""Rates and thresholds against scikit-learn and plain loops, with ties."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from datamodules.labels import Labels
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.streams import Block, unrelated

tied = st.integers(0, 12).map(lambda step: step / 4)
group = st.tuples(
    st.lists(tied.map(lambda x: x + 2), min_size=1, max_size=25),
    st.lists(tied, min_size=10, max_size=40),
)


def attribute(pairs, **more):
    return audit_scores(pairs, AuditSettings(**{"full": False} | more))["attributes"]["group"]


def best_tpr(genuine, score, target):
    fpr, tpr, _ = roc_curve(genuine, score, drop_intermediate=False)
    last = np.flatnonzero(fpr <= target + 1e-12)[-1]
    return fpr[last], tpr[last]


@given(group, group, st.sampled_from([0.1, 0.2, 0.29, 0.5, 0.99]))
def test_operating_point_is_the_best_of_roc_curve(scored, one, other, target):
    pairs = scored({"a": one, "b": other})
    point = attribute(pairs, fmr=[target])["operating_points"][0]
    pooled = point["pooled"]
    assert (pooled["fmr"], pooled["tmr"]) == pytest.approx(
        best_tpr(pairs.genuine, pairs.score, target)
    )
    for rates, (genuine, impostor) in zip(point["groups"].values(), (one, other), strict=True):
        assert rates["false_matches"] == sum(s >= point["threshold"] for s in impostor)
        assert rates["false_non_matches"] == sum(s < point["threshold"] for s in genuine)
        labels = [1] * len(genuine) + [0] * len(impostor)
        assert 1 - rates["own_fnmr"] == pytest.approx(
            best_tpr(labels, genuine + impostor, target)[1]
        )


@settings(max_examples=20)
@given(group)
def test_auc_and_eer(scored, both):
    pairs = scored({"a": both})
    genuine, impostor = map(np.array, both)
    if genuine.mean() < impostor.mean():
        pairs = scored({"a": (genuine := genuine + 1, impostor)})
    found = attribute(pairs, full=True, draws=200)["groups"]["a"]
    assert found["auc"] == pytest.approx(roc_auc_score(pairs.genuine, pairs.score))
    values = np.unique(pairs.score)
    rates = [((impostor >= t).mean(), (genuine < t).mean()) for t in (values[1:] + values[:-1]) / 2]
    best = min(reversed(rates), key=lambda two: round(abs(two[0] - two[1]), 12), default=(1, 0))
    assert found["eer"] == pytest.approx(sum(best) / 2)
    assert found["auc_error_bound"] == found["eer_error_bound"] == 0


@given(
    st.lists(st.lists(tied, min_size=1, max_size=30), min_size=1, max_size=8), st.integers(1, 40)
)
def test_largest_scores_of_blocks(blocks, count):
    every = sorted(score for block in blocks for score in block)
    stream = unrelated(len(every), lambda: (Block(np.array(b), None) for b in blocks), None)
    assert stream.largest(count).tolist() == every[-count:]


def test_a_float64_threshold_is_not_rounded_onto_a_float32_tie():
    block = Block(np.float32([0.3, 0.3, 0.4]), None)
    tie = float(np.float32(0.3))
    assert [block.accepts(t).sum() for t in (np.nextafter(tie, 0), tie, np.nextafter(tie, 1))] == [
        3,
        3,
        1,
    ]


@pytest.fixture(scope="module")
def crossed():
    rng = np.random.default_rng(1)
    first, second = rng.integers(3, size=(2, 9000))
    genuine = (first == second) & (rng.random(9000) < 0.3)
    score = rng.normal(3 * genuine + 0.4 * first * (first == second))
    sides = tuple(Labels(side.astype(np.int32), ("a", "b", "c")) for side in (first, second))
    return ScoredPairs(score, genuine, {"group": sides}), first, second


@pytest.mark.parametrize("policy", ["yoked", "global", "reference", "worst"])
def test_policies(crossed, policy):
    pairs, first, second = crossed

    def lowest(rows):
        scores = np.sort(pairs.score[rows & ~pairs.genuine])[::-1]
        return np.nextafter(scores[int(0.02 * len(scores))], np.inf)

    own = [lowest((first == code) & (second == code)) for code in range(3)]
    expected = {
        "yoked": lowest(first == second),
        "global": lowest(first >= 0),
        "reference": own[0],
        "worst": max(own),
    }
    reference = " A" if policy == "reference" else None
    point = attribute(
        pairs, fmr=[0.02], policy=policy, reference_group=reference, full=True, draws=200
    )["operating_points"][0]
    assert point["threshold"] == expected[policy]
    low, high = point["threshold_interval"]
    assert 0.1 < high - low < 0.8
    assert [rates["own_threshold"] for rates in point["groups"].values()] == own

    for one, other in np.ndindex(3, 3):
        cell = (np.minimum(first, second) == min(one, other)) & (
            np.maximum(first, second) == max(one, other)
        )
        accepted = pairs.score[cell & ~pairs.genuine] >= point["threshold"]
        assert point["fmr_matrix"]["fmr"][one][other] == pytest.approx(accepted.mean())
        if one == other:
            rates = point["groups"]["abc"[one]]
            assert rates["false_matches"] == accepted.sum()
            # A group that sets the threshold alone is not pinned to the target.
            assert (
                rates["fmr_interval"][1] > rates["fmr"] * (1 if policy == "worst" else 1.05) - 1e-12
            )


def test_a_given_distance_is_accepted_at_or_below(scored):
    pairs = scored({"a": ([-0.1, -0.4, -0.5], [-0.4, -0.9])}, negated_distances=True)
    rates = attribute(pairs, threshold=0.4)["operating_points"][0]["groups"]["a"]
    assert (rates["false_matches"], rates["false_non_matches"]) == (1, 1)
