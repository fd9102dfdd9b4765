from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import entropy, ks_2samp
from sklearn.metrics import brier_score_loss

from mitigate.fairness import survey
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.calibration import calibration_errors
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.streams import Block, unrelated


def attribute(pairs, **more):
    return audit_scores(pairs, AuditSettings(draws=200, **more))["attributes"]["group"]


def divergence_index(histograms):
    shares = np.array([one / one.sum() for one in histograms])
    return np.array([entropy(one, shares.mean(0), base=2) for one in shares]) / np.log2(len(shares))


def test_metrics_match_their_definitions(scored):
    rng = np.random.default_rng(0)
    groups = {
        name: (rng.normal(0.4, 0.1 + step / 50, 900 + 200 * step), rng.normal(step / 30, 0.1, 4000))
        for step, name in enumerate("abc")
    }
    audit = attribute(scored(groups), fmr=[1e-1, 1e-2, 1e-3, 1e-4])
    genuine, impostor = zip(*groups.values(), strict=True)
    separation = np.array([(g.mean() - i.mean()) / 2 for g, i in groups.values()])
    compactness = np.array([(g.std() + i.std()) / 2 for g, i in groups.values()])

    def histograms(scores):
        return np.array([np.histogram(one, 100, (-1, 1))[0] / len(one) for one in scores])

    whole = divergence_index(histograms(np.concatenate(both) for both in groups.values()))
    falling = histograms(impostor)[:, ::-1]
    split = np.searchsorted(np.cumsum(falling.mean(0)), 0.05) + 1
    cei = 0.8 * divergence_index(falling[:, :split]) + 0.2 * divergence_index(falling[:, split:])
    threshold = np.mean([one["eer_threshold"] for one in audit["groups"].values()])
    fmr, fnmr = (
        (np.concatenate(impostor) >= threshold).mean(),
        (np.concatenate(genuine) < threshold).mean(),
    )
    sed = [
        abs(1 - (i >= threshold).mean() / fmr) + abs(1 - (g < threshold).mean() / fnmr)
        for g, i in groups.values()
    ]
    fdr = [point["fairness"]["fdr"] for point in audit["operating_points"]]
    # The last target is too low for any one group, whose zero FMR the operating point leaves out.
    top = audit["operating_points"][3]["threshold"]
    fdr[3] = (
        1
        - (
            np.ptp([(i >= top).mean() for i in impostor])
            + np.ptp([(g < top).mean() for g in genuine])
        )
        / 2
    )
    expected = {
        "sfi": 1 - 2 * np.abs(separation - separation.mean()).mean(),
        "cfi_extremal": 1 - 2 * np.abs(compactness - compactness.mean()).max(),
        "dfi": 1 - whole.mean(),
        "dfi_extremal": 1 - whole.max(),
        "cei_impostor": 1 - cei.mean(),
        "ks_genuine": max(
            ks_2samp(*two, method="asymp").statistic for two in combinations(genuine, 2)
        ),
        "d_prime_impostor": (impostor[2].mean() - impostor[0].mean())
        / np.sqrt((impostor[0].var() + impostor[2].var()) / 2),
        "sed_mean": np.mean(sed),
        "sed_std": np.std(sed),
        "fdr_auc": (fdr[0] / 2 + fdr[1] + fdr[2] + fdr[3] / 2) / 3,
        "fdr_auc_lowest_fmr": 1e-4,
    }
    found = audit["distribution"]
    assert {key: found["values"][key] for key in expected} == pytest.approx(expected)
    for key, (low, high) in found["intervals"].items():
        assert 0 <= low <= found["values"][key] <= high
        assert low < high
    d_prime = 2 * separation[0] / np.sqrt((genuine[0].var() + impostor[0].var()) / 2)
    assert audit["groups"]["a"]["d_prime"] == pytest.approx(d_prime)

    det, sweep = audit["curves"]["det"]["b"], audit["curves"]["sweep"]
    assert det["fmr"] == pytest.approx([(impostor[1] >= t).mean() for t in det["threshold"]])
    assert sweep["fnmr"]["c"] == pytest.approx(
        [(genuine[2] < t).mean() for t in sweep["threshold"]]
    )
    assert sum(audit["curves"]["histograms"]["genuine"]["a"]) == pytest.approx(1)


def test_identical_groups_are_fair_and_disjoint_ones_are_not(scored):
    both = np.linspace(0.3, 0.4, 200), np.linspace(0.1, 0.2, 200)
    same = attribute(scored({"a": both, "b": both}))["distribution"]["values"]
    assert [same[key] for key in ("sfi", "cfi", "dfi", "cei_genuine")] == pytest.approx([1] * 4)
    apart = attribute(scored({"a": both, "b": (both[0] + 0.5, both[1] + 0.5)}))["distribution"]
    assert apart["values"]["dfi"] == pytest.approx(0, abs=1e-12)
    assert "tail" in apart["undefined"]["cei_genuine"]


@pytest.mark.parametrize("transform", [np.asarray, lambda x: expit(9 * x), np.round])
def test_histograms_keep_their_error_bound_on_any_scale(monkeypatch, transform):
    monkeypatch.setattr(survey, "EXACT_SIZE", 20_000)
    monkeypatch.setattr(survey, "TOP_IMPOSTORS", 2000)
    scores = transform(np.random.default_rng(0).normal(size=400_000))
    blocks = [Block(part, lambda at: (at, at)) for part in np.array_split(scores, 9)]
    stream = unrelated(len(scores), lambda: iter(blocks), np.arange(50_000))
    found = survey.survey(stream, np.empty(0), impostor=True, seed=0)
    ordered = np.sort(scores)
    truth = 1 - np.searchsorted(ordered, ordered[::50]) / len(scores)
    error = np.abs(found.distribution.accepted(ordered[::50]) - truth)
    assert error.max() <= found.distribution.error + 1e-12 < 3e-4
    assert (error / truth).max() < 0.005
    assert (found.distribution.mean, found.distribution.std) == pytest.approx(
        (scores.mean(), scores.std())
    )

    sample = found.sample
    assert len(sample.score) < 10_000
    for threshold in ordered[[0, -100_000, -10_000, -500]]:
        assert sample.weight @ (sample.score >= threshold) == pytest.approx(
            (scores >= threshold).sum(), rel=0.1
        )


def test_calibration_of_logits(normal_scores):
    pairs = normal_scores({"a": 0}, 500, 500)
    logit = 20 * (pairs.score - 0.3)
    found = attribute(replace(pairs, score=logit), score_scale="logit")["groups"]["a"][
        "calibration"
    ]
    error = (expit(logit) - pairs.genuine)[np.argsort(logit)]
    assert found["brier"] == pytest.approx(brier_score_loss(pairs.genuine, expit(logit)))
    assert found["ece"] == pytest.approx(np.abs(error.reshape(10, -1).mean(axis=1)).mean())
    assert found["ks"] == pytest.approx(np.abs(np.cumsum(error)).max() / 1000)


def test_calibration_ignores_the_order_of_ties():
    assert calibration_errors(np.full(40, 0.5), np.arange(40) < 20) == {
        "ece": 0,
        "brier": 0.25,
        "ks": 0,
    }
