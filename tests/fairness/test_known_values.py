"""Published figures, and figures that other programs give for published scores."""

import csv
import gzip

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from datamodules.labels import Labels
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.calibration import calibration_errors
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.distribution import fdr_auc
from mitigate.fairness.outcome import accuracy_metrics, outcome_metrics
from mitigate.fairness.settings import AuditSettings

IMPOSTORS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.8, 0.9]
GENUINE = [0.55, 0.8, 0.85, 0.88, 0.95]


def read(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        header, *rows = csv.reader(file)
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    distances = "distance" in columns
    score = np.array(columns[header[0]], dtype=float) * (-1 if distances else 1)
    groups = Labels.from_values(columns["group"])
    genuine = np.array(columns["label"]) == "1"
    return ScoredPairs(score, genuine, {"group": (groups, groups)}, negated_distances=distances)


def first_point(pairs, **settings):
    audit = audit_scores(pairs, AuditSettings(full=False, **settings))
    return audit["attributes"]["group"]["operating_points"][0]


def counts(point):
    return [(one["false_matches"], one["false_non_matches"]) for one in point["groups"].values()]


@pytest.mark.parametrize(
    ("target", "rates"), [(0.1, (0.1, 0.4)), (0.2, (0.1, 0.4)), (0.3, (0.3, 0.2))]
)
def test_threshold_never_splits_a_tie(scored, target, rates):
    found = first_point(scored({"a": (GENUINE, IMPOSTORS)}), fmr=[target])["groups"]["a"]
    assert (found["fmr"], found["fnmr"]) == rates


def test_a_target_below_one_error_is_unresolved(scored):
    pairs = scored({"a": (GENUINE, IMPOSTORS)})
    point = first_point(pairs, fmr=[0.05])
    assert point["threshold"] is point["groups"]["a"]["fmr"] is None
    assert "at least 20 impostor pairs" in point["undefined"]["threshold"]
    above_all = first_point(pairs, threshold=np.nextafter(0.9, 1))["groups"]["a"]
    assert (above_all["fmr"], above_all["fnmr"]) == (0, 0.8)


def test_eer_as_bob_and_pyeer_give_it(scored):
    audit = audit_scores(scored({"a": (GENUINE, IMPOSTORS)}), AuditSettings(draws=200))
    group = audit["attributes"]["group"]["groups"]["a"]
    assert (group["eer"], group["eer_threshold"]) == pytest.approx((0.25, 0.75))


def test_mamede_rfw_row():
    metrics = outcome_metrics(
        np.array([254, 91, 51, 190]) / 3000, np.array([197, 349, 238, 192]) / 3000
    )
    published = {"ir": 3.008804, "garbe": 0.288797, "ser": 1.560554, "std_ddof0": 0.01069949}
    for key, value in (published | {"pairwise_mad_fmr": 0.0295, "fdr": 0.94}).items():
        assert metrics[key] == pytest.approx(value, rel=1e-6)


def test_fu_and_damer_bfw_row():
    fmr = np.array([10 / 81571, 153 / 82965, 78 / 81275, 86 / 81900])
    fnmr = np.array([3790 / 59117, 10267 / 60319, 6816 / 59084, 6625 / 59298])
    metrics = outcome_metrics(fmr, fnmr, 1e-3)
    for key, value in {"fdr": 0.946088, "ir": 6.319714, "garbe": 0.336543, "mape": 45.2979}.items():
        assert metrics[key] == pytest.approx(value, rel=2e-6)


def test_linghu_werm():
    # For two groups, max/geomean is the root of their ratio; the lower rate makes room for ε.
    fmr, fnmr = (np.array([0.5, (0.5 / term) ** 2 / 0.50001 - 1e-5]) for term in (5.8430, 1.0908))
    assert outcome_metrics(fmr, fnmr)["werm"] == pytest.approx(2.5246, abs=5e-5)


def test_fdr_auc_example():
    fdr = np.array([0.991286, 0.996935, 0.997892, 0.990046, 0.978705])
    assert fdr_auc(fdr) == pytest.approx(0.992467, abs=5e-7)


@pytest.mark.parametrize(
    ("accuracies", "ddof1", "ddof0"),
    [
        ([96.18, 94.67, 93.72, 93.98], 1.104, 0.956),
        ([96.27, 94.68, 94.82, 95.00], 0.730, 0.632),
        ([96.20, 94.98, 94.87, 94.77], 0.669, 0.579),
    ],
)
def test_both_standard_deviations(accuracies, ddof1, ddof0):
    metrics = accuracy_metrics(np.array(accuracies) / 100)
    assert (100 * metrics["std"], 100 * metrics["std_ddof0"]) == pytest.approx(
        (ddof1, ddof0), abs=5e-4
    )


def test_frcsyn_trade_off():
    accuracies = (93.54 + np.array([-1.28, 0, 1.28])) / 100
    assert 100 * accuracy_metrics(accuracies)["trade_off"] == pytest.approx(92.25, abs=0.011)


def test_calibration_example():
    errors = calibration_errors(
        np.array([0.1, 0.4, 0.6, 0.9]), np.array([False, True, False, True])
    )
    assert errors == pytest.approx({"ks": 0.125, "brier": 0.185, "ece": 0.35})


def test_rfw_balanced34(real_data):
    point = first_point(
        read(real_data / "rfw-scores/balanced34.csv"), threshold=0.36585384607315063
    )
    assert counts(point) == [(254, 197), (91, 349), (51, 238), (190, 192)]
    found = [point["fairness"][key] for key in ("ir", "garbe", "ser", "std_ddof0", "fdr")]
    assert found == pytest.approx([3.008804, 0.288797, 1.560554, 0.01069949, 0.94], rel=1e-6)


def test_rfw_global34(real_data):
    point = first_point(read(real_data / "rfw-scores/global34.csv"), threshold=0.39758288860321045)
    found = [point["fairness"][key] for key in ("ir", "garbe", "ser")]
    assert found == pytest.approx([4.893292, 0.251270, 1.296053], abs=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "bfw-distances.csv.gz",
        *(f"rfw-scores/{data}{depth}.csv" for data in ("balanced", "global") for depth in (34, 50)),
    ],
)
def test_real_scores_get_the_best_accuracy_and_binomial_intervals(real_data, check_audit, name):
    pairs = read(real_data / name)
    audit = audit_scores(pairs, AuditSettings(fmr=[1e-2], draws=400))
    check_audit(audit)
    groups, (labels, _) = audit["attributes"]["group"]["groups"], pairs.attributes["group"]
    rates = audit["attributes"]["group"]["operating_points"][0]["groups"]
    for code, (group, found) in enumerate(groups.items()):
        genuine, rows = found["genuine"], labels.codes == code
        fmr, tmr, _ = roc_curve(pairs.genuine[rows], pairs.score[rows])
        best = (tmr * genuine + (1 - fmr) * found["impostor"]).max() / rows.sum()
        assert best - 0.005 < found["accuracy"] <= best + 0.001
        found = found | rates[group]
        trials = {"accuracy": rows.sum(), "eer": rows.sum(), "fmr": found["impostor"]}
        for key, count in (trials | {"fnmr": genuine}).items():
            binomial = 3.92 * np.sqrt(found[key] * (1 - found[key]) / count)
            # Refitting the threshold narrows an FMR's interval, and widens an FNMR's.
            assert 0.4 < np.ptp(found[f"{key}_interval"]) / binomial < 2.5, (group, key)
        assert np.ptp(found["auc_interval"]) < 0.02
        assert np.ptp(found["d_prime_interval"]) < 0.3


def test_bfw_distances(real_data):
    point = first_point(read(real_data / "bfw-distances.csv.gz"), fmr=[1e-3])
    assert counts(point) == [(78, 6816), (153, 10267), (10, 3790), (86, 6625)]
    assert point["fairness"]["fdr"] == pytest.approx(0.946088, abs=1e-6)
