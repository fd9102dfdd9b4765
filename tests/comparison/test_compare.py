import json

import numpy as np
import pytest

from datamodules.errors import InputError
from mitigate.comparison.compare import compare_runs
from mitigate.comparison.measures import MEAN_ACCURACY, Measure
from mitigate.comparison.results import Levelling
from mitigate.report.comparison_text import topics
from tests.sweeps import TARGET, identity, write_method, write_run

EVEN = {"fmr": (0.0105, 0.01)}
FAIRCAL = {"calibrator": {"faircal": {"clusters": 100}}}
RATIO = Measure("fmr_ratio")


def rows(root, **options):
    return {row.label: row for row in compare_runs([root], **options).sections[0].rows}


def test_seeds_are_grouped_and_set_against_the_plain_method(tmp_path):
    write_method(tmp_path / "deep/er", "cifp", rates={"accuracy": (0.87, 0.89)}, seconds=150.0)
    write_method(tmp_path, "balanced")
    write_method(tmp_path)
    (section,) = compare_runs([tmp_path]).sections
    assert (section.set, section.target, section.tested) == ("rfw", TARGET, 2)
    none, balanced, cifp = section.rows
    assert (section.baseline, none.changes, list(cifp.runs)) == (none, {}, [0, 1, 2])
    assert cifp.training_seconds == 150
    assert cifp.means[MEAN_ACCURACY].value == pytest.approx(0.88, abs=1e-3)
    assert cifp.means[RATIO].value == pytest.approx(21 / 8, rel=2e-3)
    gain = cifp.changes[MEAN_ACCURACY]
    assert (gain.value, gain.verdict) == (pytest.approx(0.02, abs=1e-3), "better")
    # The people's own noise is wider than the gain: only pairing shows it.
    assert cifp.means[MEAN_ACCURACY].interval[0] < none.means[MEAN_ACCURACY].value
    assert {one.verdict for one in balanced.changes.values()} == {"not distinguishable from noise"}


def test_a_calibrated_run_gives_two_rows_and_a_copy_is_no_new_seed(tmp_path):
    write_method(tmp_path / "a", seeds=[0])
    write_method(tmp_path / "b", seeds=[0], settings=FAIRCAL, calibrated=EVEN)
    (tmp_path / "loop").symlink_to(tmp_path)
    comparison = compare_runs([tmp_path, tmp_path / "b"])
    raw, calibrated = comparison.sections[0].rows
    assert (raw.label, calibrated.label) == ("none", "none / faircal")
    assert raw.runs == calibrated.runs == {0: next((tmp_path / "b").iterdir())}
    assert calibrated.changes[RATIO].value == pytest.approx(0.4)
    assert calibrated.changes[RATIO].verdict == "seed noise unknown"
    (note,) = comparison.notes
    assert "repeats" in note


def test_seeds_are_paired_where_they_match(tmp_path):
    write_method(tmp_path)
    for name, seeds in {"fewer": [2, 0], "one": [1], "others": [2, 3, 4]}.items():
        write_method(tmp_path, name, seeds=seeds)
    (section,) = compare_runs([tmp_path]).sections
    assert [row.paired_seeds for row in section.rows] == [[], [0, 2], [1], []]
    assert section.tested == 2


def test_pairing_follows_the_seed_and_not_the_folders_order(tmp_path):
    for seed, level in enumerate((0.7, 0.8, 0.9)):
        write_run(tmp_path / f"a{seed}", identity((), seed), {"accuracy": level})
        write_run(tmp_path / f"b{2 - seed}", identity(["cifp"], seed), {"accuracy": level + 0.02})
    assert rows(tmp_path)["cifp"].changes[MEAN_ACCURACY].verdict == "better"


def test_the_baseline_can_be_named_and_is_never_guessed(tmp_path):
    for rate in (0.1, 0.2):
        write_method(tmp_path, settings={"optimizer": {"learning_rate": rate}})
    assert compare_runs([tmp_path]).sections[0].baseline is None
    label = "none optimizer.learning_rate=0.2"
    assert compare_runs([tmp_path], baseline=label).sections[0].baseline.label == label
    with pytest.raises(InputError, match=f"Choose from: .*{label}"):
        compare_runs([tmp_path], baseline="none")


@pytest.mark.parametrize(
    ("rates", "seeds", "mark"),
    [
        (EVEN | {"own_fnmr": (0.50, 0.42)}, 3, "levels down"),
        (EVEN | {"own_fnmr": (0.50, 0.42)}, 1, "may level down"),
        (EVEN | {"fnmr": (0.50, 0.37)}, 3, None),  # a moved threshold
        (EVEN | {"own_fnmr": (0.45, 0.40)}, 3, None),  # the worst-served group gains
        (
            {
                "fmr": (0.03, 0.007),
                "fnmr": (0.5, 0.4),
                "accuracy": (0.8, 0.87),
                "own_fnmr": (0.6, 0.4),
            },
            3,
            None,
        ),
    ],
)
def test_levelling_down(tmp_path, rates, seeds, mark):
    write_method(tmp_path)
    write_method(tmp_path, "new", rates=rates, seeds=range(seeds))
    assert rows(tmp_path)["new"].levelling == (mark and Levelling(mark, Measure("own_fnmr", "M")))


@pytest.mark.parametrize("disparity", ["fmr_ratio", "fdr"])
def test_the_front_holds_what_nothing_beats(tmp_path, disparity):
    write_method(tmp_path)
    write_method(tmp_path, "even", rates=EVEN | {"accuracy": 0.85})
    write_method(tmp_path, "beaten", rates={"fmr": (0.015, 0.009), "accuracy": 0.84})
    found = rows(tmp_path, disparity=disparity)
    assert [label for label, row in found.items() if row.on_front] == ["none", "even"]


def test_a_small_group_gets_no_verdict(tmp_path):
    write_method(tmp_path, freedom=[0, 30])
    write_method(tmp_path, "new", rates=EVEN | {"fnmr": (0.2, 0.2)}, freedom=[0, 30])
    changes = rows(tmp_path)["new"].changes
    assert changes[Measure("fnmr", "F")].verdict == changes[RATIO].verdict == "too few people"
    assert changes[Measure("fnmr", "M")].verdict == "better"


def test_a_metric_spans_the_same_groups_in_every_method(tmp_path):
    write_method(tmp_path, rates={"fmr": (0.02, 0.01, 0.08)}, groups="ABC")
    write_method(tmp_path, "new", rates={"fmr": (0.02, 0.01, np.nan)}, groups="ABC")
    comparison = compare_runs([tmp_path])
    assert comparison.sections[0].rows[1].changes[RATIO].value == pytest.approx(1, abs=0.01)
    assert "C's FMR" in topics(comparison.sections[0])["headline"].means.note


def edit_audit(file, change):
    audit = json.loads(file.read_text())
    change(audit["attributes"]["gender"])
    file.write_text(json.dumps(audit))


def test_a_gap_that_one_seeds_audit_does_not_show_stays_open(tmp_path):
    def unproven(audit):
        audit["operating_points"][0]["fairness_intervals"] = {"fmr_ratio": [1, 4]}
        audit["accuracy"]["intervals"] = {"std": [0, 0.1]}

    write_method(tmp_path, rates={"accuracy": (0.7, 0.9)})
    std = Measure("accuracy_std")
    means = rows(tmp_path)["none"].means
    assert means[RATIO].interval[0] > 2
    assert means[std].interval[0] > 0.1
    edit_audit(next(tmp_path.glob("*/test/rfw/audit.json")), unproven)
    means = rows(tmp_path)["none"].means
    assert (means[RATIO].interval[0], means[std].interval[0]) == (1, 0)


def test_an_interval_claims_no_more_disparity_than_the_audits(tmp_path):
    write_run(tmp_path, identity(), {"fnmr": (0.6, 0.3)})
    edit_audit(
        tmp_path / "test/rfw/audit.json",
        lambda audit: audit["operating_points"][0].update(
            fairness_intervals={"ir": [1.3, 9], "fdr": [0, 0.99], "garbe": None}
        ),
    )
    means = rows(tmp_path)["none"].means
    assert means[Measure("ir")].interval[0] == pytest.approx(1.3)
    assert means[Measure("fdr")].interval[1] == pytest.approx(0.99)


def test_the_audits_cautions_are_passed_on(tmp_path):
    write_method(tmp_path / "a")
    write_method(tmp_path / "b", "cifp")
    for file in tmp_path.glob("*/*/test/rfw/audit.json"):
        edit_audit(file, lambda audit: audit.update(notes=["Lopsided."]))
    collapsed = next(tmp_path.glob("b/*/test/rfw/audit.json"))
    edit_audit(collapsed, lambda audit: audit["notes"].append("Chance."))
    assert compare_runs([tmp_path]).notes == [
        "From the audits on rfw by gender: Lopsided.",
        "From the audits of cifp on rfw by gender: Chance.",
    ]


def test_unfinished_and_untested_runs_are_listed(tmp_path):
    write_run(tmp_path / "done", identity())
    write_run(tmp_path / "cut", identity(seed=1), finished=False)
    write_run(tmp_path / "tuning", identity(["cifp"], benchmark={}))
    comparison = compare_runs([tmp_path])
    assert comparison.unfinished == [tmp_path / "cut"]
    assert comparison.notes == [f"{tmp_path / 'tuning'} is left out: it was not audited on rfw."]
    assert list(rows(tmp_path, set_name="val")) == ["none", "cifp"]
    assert compare_runs([tmp_path / "tuning"]).sections[0].set == "val"
    with pytest.raises(InputError, match="has finished"):
        compare_runs([tmp_path / "cut"])


@pytest.mark.parametrize(
    ("changed", "refused", "allowed", "cause"),
    [
        ({"benchmark": {"rfw": "other"}}, "rfw", "val", "benchmark's images"),
        ({"data": "other"}, "val", "rfw", "training data"),
        ({"holdout": {"val": 0.1, "seed": 1}}, "val", "rfw", r"holdout.seed \(0 and 1\)"),
        ({"audit": {"fmr": [TARGET], "fmr_weight": 0.5, "seed": 1}}, "rfw", None, "audit.seed"),
        ({"audit": {"fmr": [0.1], "fmr_weight": 0.5, "seed": 0}}, "rfw", None, "no target FMR"),
    ],
)
def test_runs_evaluated_differently_are_refused(tmp_path, changed, refused, allowed, cause):
    write_run(tmp_path / "a", identity())
    write_run(tmp_path / "b", identity(["cifp"], **changed))
    with pytest.raises(InputError, match=cause):
        compare_runs([tmp_path], set_name=refused)
    assert allowed is None or len(rows(tmp_path, set_name=allowed)) == 2


@pytest.mark.parametrize("name", ["run.json", "test/rfw/draws.npz", "test/rfw/audit.json"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_damaged_file_is_named(tmp_path, name, kept):
    write_run(tmp_path, identity())
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{name} is .*damaged"):
        compare_runs([tmp_path])


@pytest.mark.parametrize(("version", "remedy"), [(2, "upgrade"), (1, "full audit")])
def test_unusable_draws_are_refused(tmp_path, version, remedy):
    write_run(tmp_path, identity())
    np.savez(
        tmp_path / "test/rfw/draws.npz", index=json.dumps({"format": version, "attributes": []})
    )
    with pytest.raises(InputError, match=remedy):
        compare_runs([tmp_path])
