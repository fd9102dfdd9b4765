from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest, f_oneway

from benchmarks.coverage import Design, run_once
from mitigate.fairness.audit import audit_scores, group_scores
from mitigate.fairness.replicates import replicate
from mitigate.fairness.settings import AuditSettings


def point(pairs, **more):
    return audit_scores(pairs, AuditSettings(**more))["attributes"]["group"]["operating_points"][0]


def crowd(group, failing, people=40, pairs=20):
    """The first `failing` people fail all their genuine pairs; the rest fail none."""
    names = [f"{group}{index}" for index in range(people)]
    genuine = [(float(i >= failing), name, name, group) for i, name in enumerate(names)] * pairs
    return genuine + [(-1, names[i - 1], name, group) for i, name in enumerate(names)]


def test_independent_pairs_get_binomial_intervals(normal_scores):
    rates = point(normal_scores({"a": 0}, 2000), threshold=0.33, draws=4000)["groups"]["a"]
    for key, errors, pairs in (("fmr", "false_matches", 4000), ("fnmr", "false_non_matches", 2000)):
        wilson = binomtest(rates[errors], pairs).proportion_ci(method="wilson")
        assert rates[f"{key}_interval"] == pytest.approx(wilson, rel=0.05)


def test_people_not_pairs_set_the_width(by_people):
    pairs = by_people(crowd("a", 10))
    by_person = point(pairs, threshold=0.5)["groups"]["a"]["fnmr_interval"]
    assert by_person == pytest.approx(binomtest(10, 40).proportion_ci(method="wilson"), abs=0.03)
    audit = audit_scores(replace(pairs, identities=None), AuditSettings(threshold=0.5))
    by_pair = audit["attributes"]["group"]["operating_points"][0]["groups"]["a"]["fnmr_interval"]
    assert np.ptp(by_pair) < np.ptp(by_person) / 3
    assert audit["method"]["resampled"] == "pairs"
    assert any("resample pairs" in note for note in audit["notes"])


def test_no_errors_get_the_rule_of_three(by_people):
    pairs = by_people(crowd("a", 0))
    for listed, trials in ((pairs, 40), (replace(pairs, identities=None), 800)):
        rates = point(listed, threshold=0.5)["groups"]["a"]
        assert rates["fnmr_interval"] == pytest.approx([0, 1 - 0.05 ** (1 / trials)])
        assert rates["imprecise"] == ["fmr", "fnmr"]


def test_the_threshold_is_refitted_in_every_draw(normal_scores):
    pairs = normal_scores({"a": 0}, 20_000, 1000)
    fitted = point(pairs, fmr=[1e-2], draws=400)
    held = point(pairs, threshold=fitted["threshold"], draws=400)
    widths = [np.ptp(one["groups"]["a"]["fnmr_interval"]) for one in (fitted, held)]
    assert widths[0] > 3 * widths[1]


def test_a_real_gap_is_shown_and_only_that(normal_scores):
    audit = audit_scores(normal_scores({"a": 0, "b": 0, "c": 0.08}), AuditSettings(draws=400))
    first = audit["attributes"]["group"]["operating_points"][0]
    verdicts = {
        frozenset((one["worse"], one["better"])): one["verdict"]
        for one in first["gaps"]["fmr"]["comparisons"]
    }
    assert verdicts[frozenset("ac")] == verdicts[frozenset("bc")] == "shown"
    assert (
        verdicts[frozenset("ab")]
        == first["gaps"]["fnmr"]["verdict"]
        == "not distinguishable from noise"
    )
    assert audit["finding"].startswith("c is worst served on false matches")
    assert first["fairness_intervals"]["fmr_ratio"][0] > 2
    assert first["fairness_intervals"]["fnmr_ratio"][0] == 1


def test_more_groups_widen_each_comparison(normal_scores):
    def width(names):
        found = point(normal_scores(dict.fromkeys(names, 0)), threshold=0.3, fmr=[], draws=400)
        two = (
            one
            for one in found["gaps"]["fmr"]["comparisons"]
            if one["worse"] + one["better"] in "aba"
        )
        return np.ptp(np.log(next(two)["ratio_interval"]))

    assert width("abcdefgh") > 1.25 * width("ab")


def test_a_gap_against_no_errors_is_shown_without_an_upper_bound(by_people):
    gap = point(by_people(crowd("a", 0, 200, 2) + crowd("b", 60, 200, 2)), threshold=0.5)["gaps"][
        "fnmr"
    ]
    assert gap["verdict"] == "shown"
    assert gap["headline"]["ratio"] is gap["headline"]["ratio_interval"][1] is None


def test_one_much_photographed_person_makes_no_gap(by_people):
    pairs = by_people(crowd("a", 4) + crowd("b", 4) + [(0.0, "b0", "b0", "b")] * 3000)
    found = point(pairs, threshold=0.5)
    assert found["groups"]["b"]["fnmr"] > 0.8
    assert found["groups"]["b"]["fnmr_by_person"] == pytest.approx(0.1)
    assert found["gaps"]["fnmr"]["verdict"] == "not distinguishable from noise"
    assert found["schuckers"]["p_value"] is None


@pytest.mark.parametrize("people", [2, 5, 9])
def test_a_tiny_group_gets_no_verdict_and_a_wide_interval(by_people, people):
    found = point(by_people(crowd("a", 0) + crowd("b", people, people, 100)), threshold=0.5)
    assert found["gaps"]["fnmr"]["verdict"] == "too few people"
    assert found["groups"]["b"]["fnmr_interval"] == pytest.approx([0.05 ** (1 / people), 1])
    assert found["fairness_intervals"]["fdr"][1] == 1


def test_schuckers_statistic_is_a_one_way_anova_for_single_trials(by_people):
    for failing, significant in ((12, False), (30, True)):
        test = point(by_people(crowd("a", 10, 80, 1) + crowd("b", failing, 80, 1)), threshold=0.5)[
            "schuckers"
        ]
        anova = f_oneway(*((np.arange(80) < count) * 1.0 for count in (10, failing)))
        assert test["statistic"] == pytest.approx(anova.statistic)
        assert test["p_value"] == pytest.approx(anova.pvalue, abs=0.05)
        assert bool(test["outside_margin"]) == significant
    assert (
        point(by_people(crowd("a", 0) + crowd("b", 0)), threshold=0.5)["schuckers"]["p_value"] == 1
    )


def test_draws_of_two_models_are_paired(normal_scores):
    pairs, settings = normal_scores({"a": 0, "b": 0.05}, 2000), AuditSettings(fmr=[1e-2], draws=200)
    noise = np.random.default_rng(5).normal(0, 0.002, len(pairs))

    def fnmr(score, seed):
        seeded = replace(settings, seed=seed)
        grouped, _ = group_scores(replace(pairs, score=score), seeded)
        return replicate(grouped["group"], seeded)[0][1].fnmr.rates[:, 0]

    base = fnmr(pairs.score, 0)
    assert (base == fnmr(pairs.score, 0)).all()
    assert (base - fnmr(pairs.score + noise, 0)).std() < (base - fnmr(pairs.score, 1)).std() / 3


def test_people_numbered_by_their_scores_get_binomial_intervals(by_people):
    impostors = [(-i, f"{i:05}", f"{i:05}b", "a") for i in range(10_000)]
    found = point(by_people([*impostors, (1, "x", "x", "a")]), threshold=-19.5, fmr=[])
    exact = binomtest(20, 10_000).proportion_ci()
    assert found["groups"]["a"]["fmr_interval"] == pytest.approx(exact, rel=0.15)


def test_a_blended_metric_claims_no_more_than_the_gaps_that_are_shown(by_people):
    rows = crowd("a", failing=6) + crowd("b", failing=2)
    rows += [(1, f"a{i}", f"a{i + 2}", "a") for i in range(38)]
    rows += [(1 - 2 * (i > 3), f"b{i}", f"b{i + 2}", "b") for i in range(38)]
    found = point(by_people(rows), threshold=0.5, fmr=[])
    assert [gap["verdict"] == "shown" for gap in found["gaps"].values()] == [True, False]
    bounds = found["fairness_intervals"]
    assert bounds["garbe"][0] == pytest.approx(bounds["gini_fmr"][0] / 2)
    assert bounds["ir"][0] <= bounds["fmr_ratio"][0] ** 0.5 + 1e-9


def test_intervals_of_accuracy_and_distributions_hold_the_fair_value_of_equal_groups(normal_scores):
    held = []
    for seed in range(6):
        pairs = normal_scores(dict.fromkeys("abcdefgh", 0.15), 400, 400, seed)
        found = audit_scores(pairs, AuditSettings(draws=200))["attributes"]["group"]
        bounds = found["accuracy"]["intervals"] | found["distribution"]["intervals"]
        held += [bounds[key][0] == 0 for key in ("std", "ks_genuine", "ks_impostor", "sed_mean")]
        held += [bounds["ser"][0] == 1, bounds["fdr_auc"][1] == 1]
    assert np.mean(held) > 0.85
    unequal = audit_scores(normal_scores({"a": 0, "b": 0.2}), AuditSettings(draws=200))
    assert unequal["attributes"]["group"]["accuracy"]["intervals"]["std"][0] > 0
    assert unequal["attributes"]["group"]["distribution"]["intervals"]["dfi"][1] < 1


def test_a_short_simulation_keeps_coverage_and_false_alarms():
    design = Design(groups=4, all_pairs=False, equal=True)
    found = defaultdict(list)
    for run in range(40):
        for name, held in run_once(design, [7, run], 200).items():
            found[name.partition("@")[0]] += held
    # Wider than the full simulation's limits, as forty runs are noisy.
    assert 0.89 < np.mean(found["FMR"]) < 0.995
    assert 0.89 < np.mean(found["FNMR"]) < 0.995
    assert np.mean(found["gap shown"]) <= 0.1
