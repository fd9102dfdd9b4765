"""Inputs that are odd or wrong, and the form of the result."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from mitigate.fairness.attributes import choose_groups
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.scalars import audit_scalars
from mitigate.fairness.settings import AuditSettings

pytestmark = pytest.mark.filterwarnings("error")
QUICK = AuditSettings(draws=200)


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from([3, 12, 60, 600]),
    st.sampled_from([0, 1e-9, 1, 1e12]),
    st.sampled_from(["yoked", "global", "reference", "worst"]),
    st.booleans(),
)
def test_any_small_file_gives_plain_json_with_reasons(
    check_audit, seed, size, scale, policy, named
):
    rng = np.random.default_rng(seed)
    genuine = np.append([True, False], rng.random(size - 2) < 0.3)
    first = np.append(0, rng.choice([UNKNOWN, 0, 1, 2], size - 1, p=[0.05, 0.6, 0.3, 0.05]))
    second = np.where(rng.random(size) < 0.8, first, rng.integers(3, size=size))
    sides = tuple(Labels(side.astype(np.int32), tuple("abcd")) for side in (first, second))
    people = rng.integers(UNKNOWN, 30, size=(2, size), dtype=np.int32)
    people[1, genuine] = people[0, genuine]
    identities = tuple(Labels(side, tuple(f"Name{i}" for i in range(30))) for side in people)
    score = scale * np.round(rng.normal(3 * genuine), seed % 3)
    pairs = ScoredPairs(score, genuine, {"group": sides}, identities if named else None)
    reference = "a" if policy == "reference" else None
    chosen = replace(
        QUICK, fmr=[0.2, 0.01], threshold=scale, policy=policy, reference_group=reference
    )
    audit = audit_scores(pairs, chosen)
    check_audit(audit)
    assert "Name" not in json.dumps(audit)


def test_one_group_has_rates_but_no_gap(normal_scores):
    audit = audit_scores(normal_scores({"a": 0}), QUICK)
    point = audit["attributes"]["group"]["operating_points"][0]
    assert point["groups"]["a"]["fmr"] == 0.01
    assert point["fairness"]["fdr"] is None
    assert "fewer than two groups" in point["undefined"]["fairness/fdr"]
    assert "has one group" in audit["finding"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: {"score": -p.score}, r"x\.csv: the scores run the wrong way: .*`distance`"),
        (lambda p: {"score": -p.score, "negated_distances": True}, "the distances run the wrong"),
        (lambda p: {"score": np.where(np.arange(len(p)) < 4400, -p.score, p.score)}, "way in a:"),
        (lambda p: {"score": np.where(np.arange(len(p)) == 6, np.nan, p.score)}, "NaN.*pair 7"),
        (lambda p: {"score": p.score * np.inf}, "infinite"),
        (lambda p: {"genuine": np.ones(len(p), bool)}, "every pair is genuine"),
        (lambda p: {"genuine": np.zeros(len(p), bool)}, "every pair is an impostor"),
        (lambda p: {"genuine": p.genuine[1:]}, "every column"),
        (lambda p: {"fold": np.arange(len(p))}, "limit is 100"),
        (lambda p: {"attributes": {}}, "no group labels"),
    ],
)
def test_faulty_pairs_are_refused(normal_scores, change, message):
    pairs = normal_scores({"a": 0, "b": 0, "c": 0}, source="x.csv")
    with pytest.raises(InputError, match=message):
        audit_scores(replace(pairs, **change(pairs)), QUICK)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"fmr": [1]}, "between 0 and 1"),
        ({"fmr": 1e-3}, "must list"),
        ({"fmr": []}, "give a target"),
        ({"threshold": math.nan}, "finite"),
        ({"policy": "best"}, "yoked"),
        ({"policy": "reference"}, "go together"),
        ({"policy": "reference", "reference_group": "z"}, "names no group"),
        ({"attributes": "group"}, "must list"),
        ({"attributes": ["age"]}, "Choose from: group"),
        ({"bins": {"group": [2, 1]}}, "rising"),
        ({"bins": {"group": [1]}}, "'a' is not a number"),
        ({"score_scale": "probability"}, "not probabilities"),
        ({"draws": 10}, "draws=10 must be greater than or equal to 200"),
        ({"seed": -1}, "seed=-1 must be greater than or equal to 0"),
        ({"fmr": [0.1, 0.1]}, "distinct fractions"),
        ({"threshold": True}, "valid number"),
        ({"intersect": "no"}, "intersect=no must be a valid boolean"),
    ],
)
def test_faulty_settings_are_refused(normal_scores, fault, message):
    with pytest.raises(InputError, match=message):
        audit_scores(normal_scores({"a": 0}), AuditSettings(**fault))


@pytest.mark.parametrize(("threshold", "word"), [(5, "rejected"), (-5, "accepted")])
def test_a_threshold_beyond_all_scores_is_pointed_out(normal_scores, threshold, word):
    chosen = AuditSettings(threshold=threshold, fmr=[], full=False)
    audit = audit_scores(normal_scores({"a": 0, "b": 0}), chosen)
    assert f"every pair is {word}" in audit["attributes"]["group"]["notes"][0]


def test_ages_with_decimal_commas_are_binned():
    ages = Labels.from_values([f"{age},5" for age in range(20, 40)])
    chosen, _ = choose_groups({"age": ages}, AuditSettings(bins={"age": [25]}))
    assert chosen["age"].counts().tolist() == [5, 15]


@pytest.mark.parametrize("named", [False, True])
def test_the_order_of_rows_changes_nothing(by_people, named):
    rng = np.random.default_rng(0)
    people = rng.integers(40, size=(600, 2))
    people[::2, 1] = people[::2, 0]
    rows = [(round(rng.normal(2 * (a == b)), 1), a, b, "xy"[a % 2]) for a, b in people]
    as_given, by_score = (
        audit_scores(pairs if named else replace(pairs, identities=None), QUICK)
        for pairs in map(by_people, (rows, sorted(rows)))
    )
    assert as_given == by_score


def test_bins_and_intersections():
    age = Labels(np.int32([*range(12), UNKNOWN]), tuple(str(5 * step) for step in range(1, 13)))
    labels = {"age": age, "sex": Labels.from_values(list("fm" * 6 + "f"))}
    chosen, _ = choose_groups(
        labels, AuditSettings(attributes=["age", "sex"], bins={"age": [30, 90]})
    )
    assert chosen["age"].names == ("under 30", "30 to under 90")
    assert chosen["age"].codes.tolist() == [0] * 5 + [1] * 7 + [UNKNOWN]
    both = chosen["age × sex"]
    assert (both.names[both.codes[5]], both.codes[12]) == ("30 to under 90 × m", UNKNOWN)
    unasked, _ = choose_groups(labels, AuditSettings())
    assert list(unasked) == ["age", "sex"]
    assert unasked["age"].counts().tolist() == [3, 3, 3, 3]


def test_an_attribute_with_too_many_groups_is_passed_over_unless_named():
    labels = {
        "file": Labels.from_values([f"f{i}" for i in range(70)]),
        "sex": Labels.from_values(["f"] * 70),
    }
    chosen, notes = choose_groups(labels, AuditSettings())
    assert (list(chosen), len(notes)) == (["sex"], 1)
    with pytest.raises(InputError, match="70 groups"):
        choose_groups(labels, AuditSettings(attributes=["file"]))


def test_scalar_keys_do_not_depend_on_the_scores(normal_scores):
    pairs, cheap = normal_scores({"a": 0, "b": 0.05}), AuditSettings(fmr=[1e-2, 2.5e-5], full=False)
    pairs = replace(pairs, attributes=pairs.attributes | {"again": pairs.attributes["group"]})
    scalars = audit_scalars(audit_scores(pairs, cheap))
    for score in (np.zeros(len(pairs)), -pairs.score):
        assert list(audit_scalars(audit_scores(replace(pairs, score=score), cheap))) == list(
            scalars
        )
    per_group = ("fmr", "fnmr", "false_matches", "false_non_matches")
    expected = {"accuracy", "accuracy/a", "accuracy/b", "std", "ser"}
    for at in ("1e-02", "2.5e-05"):
        expected |= {f"{key}@{at}/{group}" for key in per_group for group in "ab"}
        expected |= {f"{key}@{at}" for key in ("fnmr", "threshold", "fdr", "garbe", "ir")}
    assert set(scalars) == expected | {f"again/{key}" for key in expected}
    assert scalars["false_matches@1e-02/a"] + scalars["false_matches@1e-02/b"] == 80
    assert math.isnan(scalars["fdr@2.5e-05"])
    np.testing.assert_equal(
        audit_scalars(audit_scores(pairs, replace(cheap, full=True, draws=200))), scalars
    )


def test_auditing_scores_imports_no_torch():
    code = "import sys, mitigate.fairness.audit; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
