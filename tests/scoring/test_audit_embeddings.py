import csv
import json
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from mitigate.fairness import survey
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.scalars import audit_scalars
from mitigate.fairness.settings import AuditSettings
from mitigate.scoring import all_pairs
from mitigate.scoring.audit import audit_embeddings, make_scores
from mitigate.scoring.drawn_pairs import draw_pairs
from mitigate.scoring.embedded import Cosine, EmbeddedFaces
from mitigate.scoring.search import search

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUICK = AuditSettings(draws=200)


class Logits:
    def __init__(self, faces):
        self.cosine = Cosine(faces)

    def block(self, rows, columns):
        return 32 * self.cosine.block(rows, columns) - 16

    def pairs(self, first, second):
        return 32 * self.cosine.pairs(first, second) - 16


def make_faces(people=90, seed=0, noise=0.8):
    """Shuffled float64 faces: one person has many, some lack a label, and one changes group."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.repeat(np.arange(people), [25, *rng.integers(1, 7, people - 1)]))
    embeddings = rng.normal(size=(people, 16))[person] + noise * rng.normal(size=(len(person), 16))
    group = np.array([0, 0, 2], dtype=np.int32)[person % 3]
    group[np.flatnonzero(person == 0)[:5]] = 2
    group[:3], person[3:6] = UNKNOWN, UNKNOWN
    identity = Labels(person.astype(np.int32), tuple(f"Name{i:03}" for i in range(people)))
    attributes = {"group": Labels(group, ("a", "empty", "b"))}
    return EmbeddedFaces(torch.from_numpy(embeddings), identity, attributes)


def cosines(faces):
    unit = faces.embeddings.numpy() / faces.embeddings.norm(dim=1, keepdim=True).numpy()
    return unit @ unit.T


def listed_in_full(faces):
    person, groups = faces.identity, faces.attributes["group"]
    first, second = np.array(list(combinations(np.flatnonzero(person.codes != UNKNOWN), 2))).T
    return ScoredPairs(
        cosines(faces)[first, second],
        person.codes[first] == person.codes[second],
        {"group": (groups.select(first), groups.select(second))},
        (person.select(first), person.select(second)),
    )


def attribute(faces, settings=QUICK, scorer=Cosine):
    return audit_embeddings(faces, settings, scorer)["attributes"]["group"]


def pick(entry, *keys):
    return [entry[key] for key in keys]


@pytest.mark.parametrize("policy", ["yoked", "global", "reference", "worst"])
def test_blocks_give_what_a_list_of_all_pairs_gives(monkeypatch, policy):
    monkeypatch.setattr(all_pairs, "ROWS", 16)
    monkeypatch.setattr(all_pairs, "COLUMNS", 23)
    # Equal numbers give the people of both audits equal weights.
    monkeypatch.setattr("mitigate.fairness.audit._renumbered", lambda people, seed: people)
    faces = make_faces()
    reference = "b" if policy == "reference" else None
    settings = replace(QUICK, policy=policy, reference_group=reference, threshold=0.1)
    found = attribute(faces, settings)
    expected = audit_scores(listed_in_full(faces), settings)["attributes"]["group"]
    assert list(found["groups"]) == ["a", "b"]
    for name, group in found["groups"].items():
        keys = ("genuine", "impostor", "people", "effective_people", "auc", "eer", "d_prime")
        assert pick(group, *keys) == pytest.approx(pick(expected["groups"][name], *keys))
    for ours, theirs in zip(found["operating_points"], expected["operating_points"], strict=True):
        assert ours["threshold"] == pytest.approx(theirs["threshold"])
        assert ours["fmr_matrix"] == theirs["fmr_matrix"]
        for name, rates in ours["groups"].items():
            keys = (
                "false_matches",
                "false_non_matches",
                "own_fnmr",
                "fmr_by_person",
                "fnmr_by_person",
            )
            assert pick(rates, *keys) == pytest.approx(pick(theirs["groups"][name], *keys))
            assert rates["fnmr_interval"] == pytest.approx(
                theirs["groups"][name]["fnmr_interval"], rel=0.02
            )


def test_histograms_and_thinning_leave_counts_exact_and_intervals_alike(monkeypatch):
    faces = make_faces(400)
    settings = replace(QUICK, fpir=())
    exact = attribute(faces, settings)
    for name, value in (("EXACT_SIZE", 10_000), ("TOP_IMPOSTORS", 4000), ("BINS", 256)):
        monkeypatch.setattr(survey, name, value)
    binned = attribute(faces, settings)
    group = binned["groups"]["a"]
    for key in ("auc", "eer"):
        assert abs(group[key] - exact["groups"]["a"][key]) <= group[f"{key}_error_bound"] < 0.01
    assert group["auc"] != exact["groups"]["a"]["auc"]
    for ours, theirs in zip(binned["operating_points"], exact["operating_points"], strict=True):
        ours, theirs = ours["groups"]["b"], theirs["groups"]["b"]
        assert pick(ours, "fmr", "fnmr", "fmr_by_person") == pick(
            theirs, "fmr", "fnmr", "fmr_by_person"
        )
        # Thinning adds noise of its own, here from a sixteenth of the usual sample.
        assert 0.9 < np.ptp(ours["fmr_interval"]) / np.ptp(theirs["fmr_interval"]) < 1.6


def test_a_scorer_on_another_scale_gives_the_same_rates():
    faces = make_faces()
    raw, scaled = attribute(faces), attribute(faces, replace(QUICK, score_scale="logit"), Logits)
    for ours, theirs in zip(scaled["operating_points"], raw["operating_points"], strict=True):
        assert ours["threshold"] == pytest.approx(32 * theirs["threshold"] - 16)
        assert ours["fairness"] == theirs["fairness"]
    for ours, theirs in zip(
        *(one["identification"]["operating_points"] for one in (scaled, raw)), strict=True
    ):
        for name, rates in ours["groups"].items():
            assert pick(rates, "fpir", "fnir") == pick(theirs["groups"][name], "fpir", "fnir")
    assert 0 < scaled["groups"]["a"]["calibration"]["brier"] < 0.25


def test_search_rates_match_a_plain_loop():
    faces = make_faces()
    person, group, scores = faces.identity.codes, faces.attributes["group"].codes, cosines(faces)
    searches = search(make_scores(faces), person, seed=0)
    enrolled = np.unique(searches.person[searches.mated])
    assert searches.gallery_size == 45
    assert not np.isin(searches.person[~searches.mated], enrolled).any()
    for probe, mate in zip(searches.face, searches.mate_score, strict=True):
        if mate > searches.best_other_score[searches.face == probe]:
            others = (person == person[probe]) & ~np.isin(np.arange(len(person)), searches.face)
            assert np.isclose(scores[probe, others], mate, atol=1e-6).any()

    point = attribute(faces)["identification"]["operating_points"][0]
    in_a, passed = (
        group[searches.face] == 0,
        searches.best_other_score >= np.float64(point["threshold"]),
    )
    found = (searches.mate_score > searches.best_other_score) & (
        searches.mate_score >= np.float64(point["threshold"])
    )
    expected = passed[in_a & ~searches.mated].mean(), 1 - found[in_a & searches.mated].mean()
    assert pick(point["groups"]["a"], "fpir", "fnir") == pytest.approx(expected)
    assert passed[~searches.mated & (group[searches.face] != UNKNOWN)].mean() == pytest.approx(
        0.1, abs=0.01
    )


def test_the_recentred_bootstrap_has_the_spread_of_enumerated_photos():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 4)
    embeddings = torch.from_numpy(rng.normal(size=(60, 16))[person] + rng.normal(size=(240, 16)))
    faces = EmbeddedFaces(
        embeddings, Labels.from_values(person), {"group": Labels.from_values(person % 2)}
    )
    found = attribute(faces, replace(QUICK, threshold=0.45))["operating_points"][0]["recentred"][
        "fnmr"
    ]
    rejected = cosines(faces) < 0.45
    draws = np.array(list(product(range(4), repeat=4)))
    first, second = np.triu_indices(4, 1)
    rates = np.array(
        [
            rejected[start + draws[:, first], start + draws[:, second]].mean(1)
            for start in range(0, 240, 4)
        ]
    )
    assert rates.mean() == pytest.approx(found["value"] * 3 / 4)
    std = np.sqrt(rates.var(axis=1).sum()) / 60
    assert found["normalised_uncertainty"] * found["value"] == pytest.approx(std, rel=0.15)
    assert np.mean(found["interval"]) == pytest.approx(found["value"], abs=std / 2)


def test_listed_pairs_serve_accuracy_and_stand_in_for_unnamed_people():
    faces = make_faces()
    person = faces.identity.codes
    rows = np.flatnonzero((faces.attributes["group"].codes == 0) & (person != UNKNOWN))
    pairs = draw_pairs([rows[np.argsort(person[rows])]], person, seed=3)
    assert (pairs.genuine == (person[pairs.first] == person[pairs.second])).all()
    assert pairs.genuine.mean() == 0.5
    assert len(
        {frozenset(two) for two in zip(pairs.first, pairs.second, strict=True) if two[0] != two[1]}
    ) == len(pairs)

    named = audit_embeddings(replace(faces, pairs=pairs), QUICK)
    unnamed = audit_embeddings(replace(faces, pairs=pairs, identity=None), QUICK)
    assert pick(named["method"], "pairs", "accuracy_pairs", "resampled") == [
        "all",
        "listed",
        "people",
    ]
    assert pick(unnamed["method"], "pairs", "resampled") == ["listed", "pairs"]
    ours, theirs = (one["attributes"]["group"]["groups"]["a"] for one in (named, unnamed))
    assert ours["accuracy"] == theirs["accuracy"] > 0.8
    assert theirs["auc"] == pytest.approx(
        roc_auc_score(pairs.genuine, cosines(faces)[pairs.first, pairs.second])
    )
    assert any("balanced draw" in note for note in audit_embeddings(faces, QUICK)["notes"])


@pytest.mark.parametrize("kind", ["tied", "zero", "chance", "collapsed", "singles", "one person"])
def test_degenerate_models_and_data_never_raise(kind):
    faces = make_faces()
    noise = torch.randn(faces.embeddings.shape, generator=torch.Generator().manual_seed(0))
    count = len(noise)
    changes = {
        "tied": {"embeddings": torch.ones_like(noise)},
        "zero": {"embeddings": torch.zeros_like(noise)},
        "chance": {"embeddings": noise},
        "collapsed": {"embeddings": 1 + 1e-4 * noise},
        "singles": {"identity": Labels.from_values(range(count))},
        "one person": {"identity": Labels.from_values([0] * count)},
    }
    keys = list(audit_scalars(audit_embeddings(faces, replace(QUICK, full=False))))
    for full in (False, True):
        audit = audit_embeddings(replace(faces, **changes[kind]), replace(QUICK, full=full))
        assert "Name" not in json.dumps(audit, allow_nan=False)
        assert list(audit_scalars(audit)) == keys
        assert "does not explain" not in audit["finding"]


def test_scores_stay_float32_inside_autocast():
    faces = make_faces()
    faces, cheap = replace(faces, embeddings=faces.embeddings.float()), replace(QUICK, full=False)
    with torch.autocast("cpu", torch.bfloat16):
        inside = audit_embeddings(faces, cheap)
    assert inside == audit_embeddings(faces, cheap)


def test_faulty_faces_are_refused():
    faces = make_faces()
    broken = faces.embeddings.clone()
    broken[7, 2] = torch.nan
    faults = {
        "first in row 7": {"embeddings": broken},
        "do not match their labels": {"embeddings": broken[:5]},
        "neither identities nor a pair list": {"identity": None},
    }
    for message, change in faults.items():
        with pytest.raises(InputError, match=message):
            audit_embeddings(replace(faces, **change), QUICK)


def test_lfw_counts_and_a_gap_that_one_man_makes(real_data):
    with np.load(real_data / "lfw-embeddings.npz") as data:
        embeddings = torch.from_numpy(data["embeddings"]).double()
        faces = EmbeddedFaces(
            embeddings,
            Labels.from_values(data["identity"]),
            {"group": Labels.from_values(data["gender"])},
        )
    audit = attribute(faces, AuditSettings(fmr=[1e-3], fpir=()))
    point = audit["operating_points"][0]
    assert point["threshold"] == pytest.approx(0.5102472, abs=1e-7)
    sizes = [pick(one, "impostor", "genuine") for one in audit["groups"].values()]
    assert sizes == [[4_372_477, 9803], [52_457_791, 232_454]]
    rates = point["groups"].values()
    assert [pick(one, "false_matches", "false_non_matches") for one in rates] == [
        [9626, 2448],
        [47_204, 22_669],
    ]
    assert [one["fnmr_by_person"] for one in rates] == pytest.approx([0.186, 0.184], abs=5e-4)
    assert point["gaps"]["fnmr"]["verdict"] == "not distinguishable from noise"
    assert point["gaps"]["fmr"]["verdict"] == "shown"
    assert any("one person supplies 60%" in note for note in audit["notes"])
    assert point["recentred"]["max_geomean_fnmr"]["interval"][0] == 1
    assert point["fairness_intervals"]["fdr"][1] > 0.999
    assert None not in [end for ends in audit["distribution"]["intervals"].values() for end in ends]


def test_london_labels_by_ethnicity_and_gender_support_no_claim_about_tiny_groups(real_data):
    with (real_data / "london/manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    labels = {
        key: Labels.from_values([row[key] for row in rows])
        for key in ("identity", "ethnicity", "gender")
    }
    identity = labels.pop("identity")
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(102, 32))[identity.codes] + 0.7 * rng.normal(size=(204, 32))
    settings = replace(QUICK, attributes=["ethnicity", "gender"])
    audit = audit_embeddings(
        EmbeddedFaces(torch.from_numpy(embeddings), identity, labels), settings
    )
    crossed = audit["attributes"]["ethnicity × gender"]
    tiny = {name for name, one in crossed["groups"].items() if one["people"] <= 5}
    assert len(tiny) > 3
    point = crossed["operating_points"][0]
    for gap in point["gaps"].values():
        for one in gap["comparisons"]:
            assert (one["verdict"] == "too few people") >= bool(
                tiny & {one["worse"], one["better"]}
            )
    assert all(np.ptp(point["groups"][name]["fnmr_interval"]) > 0.4 for name in tiny)
    assert "distinguishable from noise" in audit["finding"]
    json.dumps(audit, allow_nan=False)
