"""Each method on scores against a slow reference, or against a bias planted for it."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from mitigate.calibration.fitted import fit
from mitigate.calibrators.base import Comparisons
from mitigate.calibrators.ftc import unequal_treatment
from mitigate.fairness.comparisons import ScoredPairs
from tests.calibrators.people import biased_faces, calibrator, same_group_pairs, scored, two_models

OLD, NEW = biased_faces(0), biased_faces(1)
COHORT, UNIT = (normalize(faces.embeddings.double().numpy()) for faces in (OLD, NEW))
COHORT_GROUP, GROUP = (faces.attributes["kind"].codes for faces in (OLD, NEW))
# Within and across groups, either way round.
FIRST, SECOND = np.random.default_rng(0).integers(0, 800, (2, 40))


def rescored(fitted, first=FIRST, second=SECOND):
    return fitted.scorer(NEW).pairs(torch.tensor(first), torch.tensor(second)).numpy()


def each_pair(score):
    return [score(UNIT[i] @ UNIT[j], i, j) for i, j in zip(FIRST, SECOND, strict=True)]


def standard(score, among):
    return (score - among.mean()) / among.std(ddof=1)


def against(face, group=None):
    return (COHORT if group is None else COHORT[group == COHORT_GROUP]) @ UNIT[face]


COHORT_FORMS = {
    "z_norm": lambda s, i, j: standard(s, against(i)),
    "t_norm": lambda s, i, j: standard(s, against(j)),
    "group_z_norm": lambda s, i, j: standard(s, against(i, GROUP[j])),
    "group_t_norm": lambda s, i, j: standard(s, against(j, GROUP[i])),
    "pooled_norm": lambda s, i, j: standard(
        s, COHORT[GROUP[i] == COHORT_GROUP] @ UNIT[GROUP[i] == GROUP].T
    ),
    "s_norm": lambda s, i, j: (standard(s, against(i)) + standard(s, against(j))) / 2,
    "adaptive_s_norm": lambda s, *faces: np.mean(
        [standard(s, np.sort(against(face))[-200:]) for face in faces]
    ),
}


@pytest.mark.parametrize("name", COHORT_FORMS)
def test_a_cohort_norm_equals_scoring_the_cohort_face_by_face(name):
    found = rescored(fit(calibrator(name), OLD))
    np.testing.assert_allclose(found, each_pair(COHORT_FORMS[name]), atol=1e-4)


@pytest.mark.parametrize("name", [*COHORT_FORMS, "group_norm", "fsn", "recommended"])
def test_a_scorer_says_whether_the_order_of_a_pair_matters(name):
    fitted = fit(calibrator(name), OLD)
    same = np.allclose(rescored(fitted), rescored(fitted, SECOND, FIRST), atol=1e-5)
    assert getattr(fitted.scorer(NEW), "directed", False) != same


def test_a_balanced_cohort_is_as_large_as_the_smaller_group_allows_and_ignores_a_stray_label():
    codes = COHORT_GROUP.copy()
    codes[0] = 2
    labelled = replace(OLD, attributes={"kind": Labels(codes, ("a", "b", "c"))})
    fitted = fit(calibrator("balanced_s_norm"), labelled.select(np.arange(520)))
    stored = (fitted.method.cohort.numpy() @ COHORT.T).argmax(1)
    assert np.bincount(codes[stored]).tolist() == [120, 120, 1]


def platt(genuine, impostors, score):
    model = LogisticRegression(class_weight="balanced", tol=1e-10)
    model.fit(np.r_[genuine, impostors][:, None], np.repeat([1, 0], [len(genuine), len(impostors)]))
    return model.decision_function(score[:, None])


GROUP_FORMS = {
    "group_norm": lambda genuine, impostors, score: standard(score, impostors),
    "group_platt": platt,
    "group_cdf": lambda genuine, impostors, score: (
        stats.norm.cdf(standard(score, genuine)) - 1 + stats.norm.cdf(standard(score, impostors))
    ),
}


@pytest.mark.parametrize("name", GROUP_FORMS)
@pytest.mark.parametrize("scale", [1, 1000])
def test_a_group_form_follows_the_references_group(name, scale):
    old, new = scored(OLD), scored(NEW)
    old, new = (replace(one, score=scale * one.score) for one in (old, new))
    references = new.attributes["kind"][0]
    probes = Labels(1 - references.codes, references.names)
    crossed = replace(new, attributes={"kind": (references, probes)})
    found = fit(calibrator(name), old).rescore(crossed).score
    for code in (0, 1):
        own, rows = old.attributes["kind"][0].codes == code, references.codes == code
        kinds = old.score[own & old.genuine], old.score[own & ~old.genuine]
        expected = GROUP_FORMS[name](*kinds, new.score[rows])
        np.testing.assert_allclose(found[rows], expected, atol=1e-3)


def test_fsn_moves_each_clusters_threshold_onto_the_pooled_one():
    pairs = same_group_pairs(OLD, 20_000)
    fitted = fit(calibrator("fsn", clusters=6, fmr=0.01), replace(OLD, identity=None, pairs=pairs))
    centres = fitted.method.centres.numpy()
    old, new = (np.linalg.norm(x[:, None] - centres, axis=2).argmin(1) for x in (COHORT, UNIT))
    first, second = pairs.first[~pairs.genuine], pairs.second[~pairs.genuine]
    cosines = (COHORT[first] * COHORT[second]).sum(1)

    def threshold(scores):
        return np.sort(scores)[-1 - len(scores) // 100]

    own = np.array([threshold(cosines[(old[first] == k) | (old[second] == k)]) for k in range(6)])
    expected = each_pair(lambda s, i, j: s - (own[new[i]] + own[new[j]]) / 2 + threshold(cosines))
    assert np.ptp(own) > 0.1
    np.testing.assert_allclose(rescored(fitted), expected, atol=1e-5)


def test_fsn_leaves_a_cluster_with_too_few_pairs_alone():
    few = replace(OLD, identity=None, pairs=same_group_pairs(OLD, 600))
    fitted = fit(calibrator("fsn"), few)
    np.testing.assert_allclose(rescored(fitted), each_pair(lambda s, *_: s), atol=1e-6)
    assert fitted.notes[0].endswith("own: 20.")


@pytest.mark.parametrize(
    ("name", "fault"),
    [("fsn", "raise the method's fmr"), ("age_thresholds", "1,000"), ("z_norm", "40 faces")],
)
def test_too_little_data_is_refused_with_the_reason(name, fault):
    with pytest.raises(InputError, match=fault):
        fit(calibrator(name), OLD.select(np.arange(16)))


def aged(seed, count=40_000):
    """Strangers score 1 lower from a gap of 10 years, and 2 higher if one is under 18."""
    random = np.random.default_rng(seed)
    ages, genuine = random.integers(5, 40, (2, count)), np.arange(count) < 100
    cell = 2 * (ages.min(0) < 18) + (np.ptp(ages, axis=0) >= 10)
    score = random.normal(size=count) + np.array([0, -1, 2, 1])[cell] + 5 * genuine
    return ScoredPairs(score, genuine, {"age": tuple(map(Labels.from_values, ages))}), cell


def test_age_thresholds_give_new_pairs_of_every_bin_the_same_fmr():
    (old, _), (new, cell) = aged(0), aged(1)
    fitted = fit(calibrator("age_thresholds", gaps=[10], ages=[18], fmr=0.05), old)
    accepted = fitted.rescore(new).score > np.quantile(old.score[~old.genuine], 0.95)
    rates = [accepted[~new.genuine & (cell == code)].mean() for code in range(4)]
    assert rates == pytest.approx([0.05] * 4, abs=0.012)


def test_an_empty_age_bin_takes_its_neighbours_threshold_and_a_missing_age_the_pooled():
    old, _ = aged(0)
    fitted = fit(calibrator("age_thresholds", gaps=[10, 50], fmr=0.05), old)
    ages = torch.tensor([[20, 20, 20, 20], [21, 35, 90, np.nan]]).double()
    pairs = Comparisons(torch.zeros(1, 4).double(), torch.full((2, 4), UNKNOWN), {"age": ages})
    near, far, beyond, undated = fitted.method.rescore(pairs)
    assert near < undated == 0 < far == beyond
    assert "merged with others: 1." in fitted.notes[0]


@pytest.mark.parametrize(
    ("normalise", "rule"), list(product(["z_score", "min_max"], ["sum", "min", "max"]))
)
def test_fusion_scales_each_model_by_the_fits_pairs(normalise, rule):
    old, new = two_models(scored(OLD)), two_models(scored(NEW))
    scaler = {"z_score": StandardScaler, "min_max": MinMaxScaler}[normalise]()
    scaler.fit(np.transpose([one.score for one in old]))
    scaled = scaler.transform(np.transpose([one.score for one in new]))
    found = fit(calibrator("fusion", normalise=normalise, rule=rule), old).rescore(new).score
    np.testing.assert_allclose(found, getattr(np, rule)(scaled, axis=1), rtol=1e-3, atol=1e-9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-1, 2), st.booleans()), min_size=1, max_size=12))
def test_the_comparators_penalty_is_the_sum_over_pairs_of_groups(labels):
    group, genuine = np.array(labels).T
    logits = np.random.default_rng(0).normal(size=(len(labels), 2))
    expected = sum(
        np.sum((logits[i] - logits[j]) ** 2) / np.sum(group == group[i]) / np.sum(group == group[j])
        for i, j in product(np.flatnonzero(group != UNKNOWN), repeat=2)
        if genuine[i] == genuine[j]
    )
    member = torch.tensor(group[:, None] == np.arange(3)).double()
    found = unequal_treatment(torch.tensor(logits), torch.tensor(genuine), member)
    assert float(found) == pytest.approx(expected)


def test_the_comparators_penalty_draws_the_groups_impostors_together():
    pairs = same_group_pairs(NEW)
    first, second = pairs.first[~pairs.genuine], pairs.second[~pairs.genuine]

    def gap(fairness):
        scores = rescored(fit(calibrator("ftc", fairness=fairness), OLD), first, second)
        return abs(scores[GROUP[first] == 0].mean() - scores[GROUP[first] == 1].mean())

    assert gap(0.5) < gap(0) / 4
