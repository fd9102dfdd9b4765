import numpy as np
import pytest
from scipy import stats

from mitigate.comparison.measures import MEAN_ACCURACY, Measure
from mitigate.comparison.noise import change_from_baseline, mean_over_seeds

FNMR, RATIO = Measure("fnmr", "F"), Measure("fmr_ratio")
# Draws of a standard normal, without sampling error.
NORMAL = np.append(0, stats.norm.ppf((np.arange(2000) + 0.5) / 2000))


def runs(estimates, people=0.0):
    return np.array(estimates)[:, None] + people * NORMAL


def change(method, baseline, measure=FNMR, **options):
    return change_from_baseline(
        measure, method, baseline, **{"paired": True, "tested": 1} | options
    )


def test_without_noise_of_people_a_mean_has_students_interval():
    values = [0.30, 0.34, 0.35]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_over_seeds(FNMR, runs(values)).interval == pytest.approx(expected)


def test_the_margins_of_people_and_seeds_add_in_quadrature():
    values = [0.30, 0.34, 0.35]
    margin = np.hypot(1.96 * 0.03, stats.t.ppf(0.975, 2) * stats.sem(values))
    mean = mean_over_seeds(FNMR, runs(values, 0.03))
    assert mean.interval == pytest.approx([0.33 - margin, 0.33 + margin], abs=3e-4)


def test_seeds_that_only_suit_different_people_are_not_counted_twice():
    values = 0.3 + np.random.default_rng(0).normal(0, 0.03, (40, 2001))
    values[:, 0] = 0.3 + 0.03 * stats.zscore(values[:, 0], ddof=1)
    values[:, 1:] += values[:, :1] - 0.3
    low, high = mean_over_seeds(FNMR, values).interval
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, 39) * 0.03 / 40**0.5, rel=0.06)


def test_intervals_stay_within_what_a_figure_can_be():
    assert mean_over_seeds(FNMR, runs([0.1, 0.9])).interval == [0, 1]
    assert mean_over_seeds(RATIO, runs([1.1, 1.9])).interval[0] == 1


@pytest.mark.parametrize("tested", [1, 4])
def test_a_change_is_a_paired_t_test_with_bonferronis_correction(tested):
    method, baseline = [0.28, 0.31, 0.33], [0.30, 0.34, 0.355]
    expected = stats.ttest_rel(method, baseline).confidence_interval(1 - 0.05 / tested)
    found = change(runs(method, 0.05), runs(baseline, 0.05), tested=tested)
    assert found.interval == pytest.approx(expected)
    assert found.verdict == ("better" if tested == 1 else "not distinguishable from noise")


def test_unmatched_seeds_add_their_variances():
    method, baseline = [0.28, 0.31, 0.33], [0.30, 0.34, 0.35, 0.36]
    margin = stats.t.ppf(0.975, 2) * np.hypot(stats.sem(method), stats.sem(baseline))
    found = change(runs(method, 0.05), runs(baseline, 0.05), paired=False)
    assert np.ptp(found.interval) / 2 == pytest.approx(margin)


def test_noise_of_people_can_hide_a_change_that_every_seed_agrees_on():
    found = change(runs([0.28] * 3, 0.08), runs([0.30] * 3, 0.05))
    assert found.interval == pytest.approx([-0.02 - 1.96 * 0.03, -0.02 + 1.96 * 0.03], abs=1e-4)
    assert found.verdict == "not distinguishable from noise"


def test_one_seed_shows_nothing():
    found = change(runs([0.1], 0.02), runs([0.5], 0.01))
    assert (found.verdict, found.beyond_people) == ("seed noise unknown", True)


def test_a_ratio_changes_by_the_factor_between_its_means():
    found = change(runs([1.2, 1.25, 1.3]), runs([2.4, 2.52, 2.58]), RATIO)
    assert (found.value, found.verdict) == (pytest.approx(0.5), "better")
    assert np.prod(found.interval) == pytest.approx(0.25)


def test_lower_accuracy_is_worse():
    assert change(runs([0.8, 0.801, 0.8]), runs([0.9] * 3), MEAN_ACCURACY).verdict == "worse"


def test_undefined_figures_get_no_verdict():
    sparse = runs([2.0, 2.1, 2.2], 0.1)
    sparse[0, 5] = np.inf
    assert change(sparse, runs([4.0] * 3), RATIO).verdict == "too few errors"
    sparse[0, 0] = np.inf
    assert change(sparse, runs([4.0] * 3), RATIO) is mean_over_seeds(RATIO, sparse) is None


def test_a_collapsed_method_does_not_hide_anothers_gain():
    baseline, collapsed = runs([0.30, 0.31, 0.32]), runs([0.3, 0.99, 0.3])
    found = change(runs([0.20, 0.211, 0.219]), baseline, tested=2, peers=[collapsed])
    assert found.verdict == "better"


def flagged(seed_noise, shift, rng):
    """Which of four methods differ from the baseline, which is the first of five."""
    estimates = rng.normal(0.5, np.array(seed_noise)[:, None], (5, 3))
    estimates[-1] += shift
    baseline, *methods = (np.repeat(one[:, None], 3, axis=1) for one in estimates)
    return [
        change(one, baseline, tested=4, peers=methods[:i] + methods[i + 1 :]).verdict
        in ("better", "worse")
        for i, one in enumerate(methods)
    ]


@pytest.mark.parametrize("noise", [[0.01] * 5, [0.05, *[0.01] * 4], [*[0.01] * 4, 0.05]])
def test_equal_methods_are_seldom_flagged(noise):
    rng = np.random.default_rng(0)
    assert np.mean([any(flagged(noise, 0, rng)) for _ in range(700)]) < 0.07


def test_pooling_finds_what_three_seeds_alone_would_mostly_miss():
    rng = np.random.default_rng(0)
    assert np.mean([flagged([0.01] * 5, 0.04, rng)[-1] for _ in range(200)]) > 0.5
