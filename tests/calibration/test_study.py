from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.labels import Labels
from mitigate.calibration.draws import draw_calibration
from mitigate.calibration.folds import folds_of_named_pairs
from mitigate.calibration.out_of_fold import plan_folds
from mitigate.calibration.results import Figure, Rates
from mitigate.calibration.study import _verdict, cross_validate
from mitigate.calibrators.age_thresholds import AgeThresholds
from mitigate.calibrators.base import Calibrator, Needs, ScoreCalibrator
from mitigate.calibrators.beta import Beta, Oracle
from mitigate.calibrators.thresholds import GroupThresholds
from mitigate.fairness.calibration import calibration_errors
from mitigate.fairness.resampling import person_weights
from mitigate.fairness.settings import AuditSettings
from mitigate.report.calibration_text import findings, notes
from mitigate.scoring.embedded import Cosine
from tests.calibrators.people import biased_faces, same_group_pairs, scored

SETTINGS = AuditSettings(attributes=["kind"], fmr=[0.01], draws=200)
FACES = biased_faces(0, noise=1.0)
PERSON = FACES.identity.codes


class Unchanged(ScoreCalibrator):
    def fit_scores(self, pairs):
        return []

    def rescore(self, pairs):
        return pairs.score


class Blurred(Unchanged):
    """Adds noise to every score, and with `shift` evens the groups' FMRs as well."""

    shift: float = 0

    @property
    def needs(self):
        return Needs(groups_at_inference=True)

    def rescore(self, pairs):
        return pairs.score + 0.12 * (1e5 * pairs.score).sin() - self.shift * pairs.group


@pytest.mark.parametrize("kind", ["embeddings", "scores"])
def test_no_evaluated_person_reaches_a_fit(kind):
    """Each face carries its person's number, so the proof does not trust the labels."""
    sightings = []

    class Spy(Unchanged):
        @property
        def needs(self):
            return Needs(numbers=("who",))

        def fit_scores(self, pairs):
            self.known = set(pairs.numbers["who"].flatten().tolist())
            return []

        def rescore(self, pairs):
            sightings.append((self.known, set(pairs.numbers["who"].flatten().tolist())))
            return pairs.score

    class FaceSpy(Calibrator):
        def fit(self, faces):
            assert not faces.attributes
            self.known = set(faces.embeddings[:, -1].tolist())
            return []

        def scorer(self, faces):
            assert faces.identity is None
            assert not faces.attributes
            sightings.append((self.known, set(faces.embeddings[:, -1].tolist())))
            return Cosine(faces)

    faces = replace(
        FACES,
        embeddings=torch.cat([FACES.embeddings, torch.tensor(PERSON)[:, None] / 1000], dim=1),
        attributes=FACES.attributes | {"who": Labels.from_values(PERSON)},
    )
    spy, data = (FaceSpy(), faces) if kind == "embeddings" else (Spy(), scored(faces, named=True))
    study = cross_validate({"spy": spy}, data, SETTINGS)
    assert study.split_by == "people"
    assert all(len(known) > 150 and not known & met for known, met in sightings)
    assert len(set().union(*(met for _, met in sightings))) == 200


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(4, 60))
def test_every_named_pair_is_scored_once_by_a_fit_on_others(seed, count, people):
    sides = np.random.default_rng(seed).integers(people, size=(2, 200))
    groups = Labels.from_values(sides.reshape(-1) % 2)
    scored_rows = Counter()
    for known, rows in folds_of_named_pairs(sides, groups, np.arange(200) % 3, count, seed):
        assert not set(sides[:, known].flat) & set(sides[:, rows].flat)
        scored_rows.update(rows)
    assert scored_rows == Counter(range(200))


def test_fits_on_named_pairs_see_the_odds_that_they_score():
    pairs = scored(FACES, named=True)
    folds = plan_folds(pairs, SETTINGS, 5).folds
    shares = np.array([[pairs.genuine[rows].mean() for rows in cell] for cell in folds])
    np.testing.assert_allclose(shares.mean(axis=0), pairs.genuine.mean(), atol=0.01)


def test_the_folds_of_a_file_are_kept_where_they_share_no_person():
    pairs = same_group_pairs(FACES)
    within = np.flatnonzero(PERSON[pairs.first] % 3 == PERSON[pairs.second] % 3)
    data = replace(scored(FACES, named=True), fold=PERSON[pairs.first] % 3)
    study = cross_validate({"same": Unchanged()}, data.select(within), SETTINGS)
    assert (study.split_by, study.fits) == ("people", 3)


@pytest.mark.parametrize("listed", ["scores", "embeddings"])
def test_without_people_the_datas_folds_are_used_and_it_says_so(listed):
    pairs = same_group_pairs(FACES)
    faces = replace(FACES, identity=None, pairs=replace(pairs, fold=np.arange(len(pairs)) % 5))
    data = faces if listed == "embeddings" else scored(FACES)
    study = cross_validate({"even": GroupThresholds(fmr=0.01)}, data, SETTINGS, folds=2)
    assert (study.split_by, study.fits) == ("the data's folds", 5)
    assert "names no people, so its own 5 folds" in study.notes[0]
    assert study.calibrators["even"].verdict == "helps"


def test_the_rates_are_those_of_a_plain_loop_over_the_folds():
    unit = functional.normalize(FACES.embeddings).numpy()
    group, fold = FACES.attributes["kind"].codes, plan_folds(FACES, SETTINGS, 5).folds.cell
    i, j = np.triu_indices(len(unit), 1)
    i, j = np.array([i, j])[:, (group[i] == group[j]) & (fold[i] == fold[j])]
    score, genuine = (unit @ unit.T)[i, j], PERSON[i] == PERSON[j]

    def threshold(rows):
        impostors = np.sort(score[rows & ~genuine])
        return impostors[-1 - len(impostors) // 100]

    members = [group[i] == code for code in (0, 1)]
    pooled, own = threshold(np.ones_like(genuine)), list(map(threshold, members))
    study = cross_validate({"same": Unchanged()}, FACES, SETTINGS)
    for rates in study.point.methods.values():
        for found, rows, mine in zip(rates.groups.values(), members, own, strict=True):
            assert found.false_matches == (score[rows & ~genuine] > pooled).sum()
            assert found.fnmr.value == pytest.approx((score[rows & genuine] <= pooled).mean())
            assert found.own_fnmr.value == pytest.approx((score[rows & genuine] <= mine).mean())
        capped = np.mean([(score[rows & genuine] <= max(own)).mean() for rows in members])
        assert rates.summary["capped_fnmr"].value == pytest.approx(capped)
    change = study.point.methods["same"].groups["b"].fnmr
    assert change.interval[1] - change.interval[0] > 0.05
    assert change.change == 0
    assert np.abs(change.change_interval or 0).max() < 0.005


def test_verdicts_and_ranks():
    class Failing(Unchanged):
        def fit_scores(self, pairs):
            raise InputError("too little data.")

    methods = {
        "blurred": Blurred(shift=-0.1),
        "same": Unchanged(),
        "failing": Failing(),
        "both": Blurred(shift=0.14),
        "even": GroupThresholds(fmr=0.01),
    }
    study = cross_validate(methods, biased_faces(0, people=200, noise=1.0), SETTINGS)
    assert {name: one.verdict for name, one in study.calibrators.items()} == {
        "even": "helps",
        "same": "no gain shown",
        "both": "trades off",
        "blurred": "harms",
    }
    assert list(study.calibrators)[::3] == ["even", "blurred"]
    assert study.failed == {"failing": "too little data."}


def test_a_gain_that_one_group_pays_for_is_a_trade_off():
    class Robbing(Unchanged):
        """It evens the FMRs, and moves accuracy from a to b, so that the mean stays."""

        @property
        def needs(self):
            return Needs(groups_at_inference=True, numbers=("who",))

        def rescore(self, pairs):
            mated = pairs.numbers["who"][0] == pairs.numbers["who"][1]
            return pairs.score - 0.14 * pairs.group + 0.03 * mated * (2 * pairs.group - 1)

    faces = replace(FACES, attributes=FACES.attributes | {"who": Labels.from_values(PERSON)})
    study = cross_validate({"robbing": Robbing()}, faces, SETTINGS)
    summary = study.point.methods["robbing"].summary
    assert summary["fmr_ratio"].shown == "better"
    assert summary["mean_own_fnmr"].shown != "worse"
    assert study.calibrators["robbing"].verdict == "trades off"
    assert "the own FNMR rises for a;" in findings(study)[0].replace(".", ";")


@pytest.mark.parametrize(
    ("capped", "verdict"),
    [
        (Figure(0.18), "helps"),
        (Figure(0.23), "no gain shown"),
        (Figure(0.23, shown="worse"), "trades off"),
    ],
)
def test_a_narrower_gap_is_no_help_where_everybody_may_be_served_worse(capped, verdict):
    def rates(*figures):
        keys = ("fmr_ratio", "mean_own_fnmr", "capped_fnmr")
        return Rates(0.5, {}, dict(zip(keys, figures, strict=True)))

    after = rates(Figure(1.1, shown="better"), Figure(0.17), capped)
    assert _verdict(after, rates(Figure(2), Figure(0.15), Figure(0.2))) == verdict


def test_the_report_names_who_pays_and_a_fit_for_another_target():
    study = cross_validate({"even": GroupThresholds(fmr=0.02)}, FACES, SETTINGS)
    assert findings(study)[0].endswith("at the shared threshold the FNMR rises for b.")
    assert any("set calibrator.even.fmr=0.01" in note for note in notes(study))


def test_the_methods_of_a_list_get_the_same_groups():
    faces = replace(FACES, attributes=dict(reversed(FACES.attributes.items())))
    methods = {"ages": AgeThresholds(fmr=0.01), "same": Unchanged()}
    study = cross_validate(methods, faces, replace(SETTINGS, attributes=[], intersect=False))
    assert (study.group_by, study.attribute) == (("kind",), "kind")
    study = cross_validate({"same": Unchanged()}, faces, SETTINGS, group_by=["age"])
    assert "given the groups of age" in study.notes[0]


def test_faces_without_a_genuine_pair_are_refused():
    lone = replace(FACES, identity=Labels.from_values(np.arange(len(PERSON))))
    with pytest.raises(InputError, match="nobody has two images"):
        cross_validate({"beta": Beta()}, lone, SETTINGS)


def test_a_tiny_group_is_reported_and_blocks_no_verdict():
    codes = np.where(PERSON < 3, 2, FACES.attributes["kind"].codes).astype(np.int32)
    faces = replace(FACES, attributes={"kind": Labels(codes, ("a", "b", "tiny"))})
    study = cross_validate({"even": GroupThresholds(fmr=0.01)}, faces, SETTINGS)
    assert study.point.compared == ["a", "b"]
    assert study.calibrators["even"].verdict == "helps"
    tiny = study.point.methods["even"].groups["tiny"]
    assert (tiny.fmr.value, tiny.fnmr.shown) == (None, None)
    assert "too few" in tiny.fmr.reason


def test_a_slow_method_puts_all_on_a_stated_sample():
    class Slow(Unchanged):
        @property
        def needs(self):
            return Needs(sampled_pairs=500)

    study = cross_validate({"slow": Slow()}, FACES, SETTINGS)
    counts = study.attributes["kind"].groups["a"]
    assert (counts.genuine, counts.impostor) == (500, 500)
    assert any("up to 500 pairs" in note for note in study.notes)


def test_calibration_errors_are_the_audits_and_fall_with_a_map_for_each_group():
    pairs = plan_folds(scored(FACES), SETTINGS, 5).grouped(None)["kind"]
    drawn = draw_calibration(pairs, "logit", person_weights(200, 0), even_odds=False)
    rows = pairs.listed_rows[1]
    expected = calibration_errors(expit(pairs.listed.score[rows]), pairs.listed.genuine[rows])
    assert [drawn[key][0, 1] for key in drawn] == pytest.approx([expected[key] for key in drawn])
    squares = (expit(pairs.listed.score[rows]) - pairs.listed.genuine[rows]) ** 2
    assert drawn["brier"][1:, 1].std() == pytest.approx(squares.std() / len(rows) ** 0.5, rel=0.2)

    study = cross_validate({"beta": Beta(), "oracle": Oracle()}, FACES, SETTINGS)
    errors = study.attributes["kind"].calibration
    assert errors["beta"]["b"]["ece"].change == 0
    assert errors["oracle"]["b"]["brier"].shown == "better"
    assert errors["oracle"]["b"]["ece"].value < 0.03 < errors["beta"]["b"]["ece"].value


def test_the_order_of_a_files_rows_changes_nothing():
    pairs = replace(scored(FACES), fold=None)
    shuffled = pairs.select(np.random.default_rng(0).permutation(len(pairs)))
    first, second = (cross_validate({"oracle": Oracle()}, x, SETTINGS) for x in (pairs, shuffled))
    assert first == second
    assert first.split_by == "pairs"


def test_a_gap_too_wide_for_a_ratio_is_still_seen_to_close():
    pairs = scored(FACES)
    pairs = replace(pairs, score=pairs.score + 0.5 * pairs.attributes["kind"][0].codes)
    study = cross_validate({"even": GroupThresholds(fmr=0.01)}, pairs, SETTINGS)
    assert study.point.methods["none"].summary["fmr_ratio"].value is None
    assert findings(study)[0].startswith(
        "even helps: the Gini coefficient of the FMRs goes from 1.00"
    )


def test_too_few_people_get_no_verdict():
    study = cross_validate({"same": Unchanged()}, biased_faces(0, people=6), SETTINGS, folds=2)
    assert study.calibrators["same"].verdict == "not judged"
    assert "cannot be judged" in findings(study)[0]
