import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import InputError
from datamodules.labels import Labels
from mitigate.calibration.audit import audit_calibrated
from mitigate.calibration.fitted import fit
from mitigate.calibration.people import HOLDS_EMBEDDINGS
from mitigate.calibration.storage import RECORD, SEEN, STATE, load, save
from mitigate.calibrators.beta import Beta, Oracle
from mitigate.calibrators.faircal import FairCal
from mitigate.fairness.settings import AuditSettings
from mitigate.inputs.embeddings import read_embeddings
from mitigate.scoring.sampled_pairs import members_by_group, pair_cosines, sample_pairs
from tests.calibrators.people import biased_faces, scored

OLD, NEW = biased_faces(0), biased_faces(1)
SETTINGS = AuditSettings(attributes=["kind"], fmr=[0.01], full=False)


@given(st.lists(st.integers(-1, 5), min_size=1, max_size=14), st.integers(1, 100))
def test_sampled_pairs_are_distinct_same_group_pairs_and_all_of_them_if_they_fit(people, limit):
    person, group = np.array(people), Labels.from_values(np.arange(len(people)) % 2)
    pairs = sample_pairs(members_by_group(person, group), person, limit, 0)
    for code in range(2):
        rows = [row for row in range(code, len(person), 2) if person[row] >= 0]
        for kind in (False, True):
            every = {
                (i, j) for i in rows for j in rows if i < j and (person[i] == person[j]) == kind
            }
            own = (pairs.genuine == kind) & (pairs.first % 2 == code)
            found = np.sort([pairs.first[own], pairs.second[own]], axis=0).T.tolist()
            assert set(map(tuple, found)) <= every
            assert len(set(map(tuple, found))) == len(found) == min(limit, len(every))


def test_pair_cosines_take_any_layout_and_refuse_a_row_that_is_not_there():
    unit, first, second = OLD.embeddings[:, ::2], torch.arange(0, 800, 2), torch.arange(400).int()
    expected = (unit[first] * unit[second]).sum(1)
    torch.testing.assert_close(pair_cosines(unit, first, second), expected, atol=1e-4, rtol=1e-5)
    with pytest.raises(IndexError):
        pair_cosines(unit, torch.tensor([0]), torch.tensor([800]))


def test_real_embeddings_of_another_population_pass_and_a_turned_model_does_not(real_data):
    faces = read_embeddings(real_data / "lfw-embeddings.npz")
    women, men = (np.flatnonzero(faces.attributes["gender"].codes == code) for code in (0, 1))
    turn = torch.linalg.qr(torch.randn(128, 128, generator=torch.Generator().manual_seed(0)))[0]
    for known, new in ((women, men), (men, women)):
        fitted = fit(FairCal(clusters=2, impostors_per_genuine=1), faces.select(known[::3]))
        for size in (2, 20, 200):
            for rows in np.array_split(new, len(new) // size)[:30]:
                fitted.check(faces.select(rows))
        fitted.check(others := faces.select(new))
        turned = replace(others, embeddings=others.embeddings @ turn)
        with pytest.raises(InputError, match="another model"):
            fitted.check(turned)
        replace(fitted, check_model=False).check(turned)


def test_scores_of_another_kind_or_scale_are_refused():
    pairs = scored(OLD)
    fitted = fit(Beta(), pairs)
    with pytest.raises(InputError, match="fitted on similarities, and these are distances"):
        fitted.rescore(replace(pairs, negated_distances=True))
    with pytest.raises(InputError, match="fitted on scores from"):
        fitted.rescore(replace(pairs, score=100 * pairs.score))
    with pytest.raises(InputError, match="fitted on scores from"):
        fit(Beta(), replace(pairs, score=100 * pairs.score)).scorer(NEW)
    with pytest.raises(InputError, match="fitted on scores from"):
        fit(Beta(), replace(pairs, score=pairs.score + 50)).scorer(NEW)
    with pytest.raises(InputError, match="needs embeddings"):
        fit(FairCal(), OLD).rescore(pairs)


def test_embeddings_that_are_not_compared_by_cosine_are_refused():
    odd = replace(OLD, scorer=lambda faces: None)
    with pytest.raises(InputError, match="by their cosine"):
        fit(Beta(), odd)
    with pytest.raises(InputError, match="by their cosine"):
        fit(Beta(), OLD).scorer(odd)


def test_groups_are_found_under_another_title_or_else_asked_for():
    fitted, pairs = fit(Oracle(), OLD), scored(NEW)
    renamed = replace(pairs, attributes={"race": pairs.attributes["kind"]})
    np.testing.assert_array_equal(fitted.rescore(renamed).score, fitted.rescore(pairs).score)
    with pytest.raises(InputError, match="needs each face's kind, and the data has age"):
        fitted.rescore(replace(pairs, attributes={"age": pairs.attributes["age"]}))


def test_groups_are_not_guessed_from_codes_or_among_several_columns():
    kind = OLD.attributes["kind"]
    with pytest.raises(InputError, match="needs each face's kind"):
        fit(Oracle(), OLD).labels({"own": kind, "parents": kind})
    codes = Labels(kind.codes, ("0", "1"))
    with pytest.raises(InputError, match="needs each face's sex, and the data has glasses"):
        fit(Oracle(), replace(OLD, attributes={"sex": codes})).labels({"glasses": codes})


def test_numeric_groups_need_edges_which_are_saved(tmp_path):
    with pytest.raises(InputError, match="quartiles"):
        fit(Oracle(), OLD, group_by=["age"])
    save(fit(Oracle(), OLD, group_by=["kind", "age"], bins={"age": [40]}), tmp_path)
    old_man = replace(
        NEW, attributes={"kind": Labels.from_values(["b"]), "age": Labels.from_values([71])}
    )
    groups = load(tmp_path).labels(old_man.attributes)["group"]
    assert groups.names[groups.codes[0]] == "b × 40 and over"


def test_an_audit_warns_of_people_faces_or_scores_that_were_in_the_fit(tmp_path):
    def warning(fitted, data):
        audit = audit_calibrated(fitted, data, SETTINGS)
        return audit["notes"][0] if audit["finding"].startswith("Optimistic") else None

    save(fit(Beta(), OLD), tmp_path)
    fitted, numbers = load(tmp_path), Labels.from_values(OLD.identity.codes)
    assert "200 of the 200 people" in warning(fitted, replace(NEW, identity=OLD.identity))
    assert "800 of the 800 faces" in warning(fitted, replace(OLD, identity=numbers))
    assert warning(fitted, NEW) is None
    assert (
        warning(fit(Beta(), replace(OLD, identity=numbers)), replace(NEW, identity=numbers)) is None
    )
    pairs = scored(OLD)
    fitted = fit(Beta(), pairs.select(np.flatnonzero(pairs.fold < 2)))
    assert "2 of the 5 sets of scores" in warning(fitted, pairs)
    assert warning(fitted, pairs.select(np.flatnonzero(pairs.fold >= 2))) is None
    assert not any(b"person 0" in file.read_bytes() for file in tmp_path.iterdir())
    (tmp_path / SEEN).unlink()
    assert warning(load(tmp_path), OLD) is None


def test_a_cluster_of_one_person_is_reported_as_holding_their_embedding():
    assert HOLDS_EMBEDDINGS not in " ".join(fit(FairCal(clusters=4), OLD).notes)
    famous = OLD.select(np.append(np.arange(800), np.tile(np.arange(4), 200)))
    assert HOLDS_EMBEDDINGS in fit(FairCal(clusters=4), famous).notes[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "later release"),
        ({"method": "this.Zen"}, "runs no code"),
        ({"method": "mitigate.calibrators.clusters.kmeans"}, "runs no code"),
        ({"method": "mitigate.calibrators.future.Method"}, "this release of mitigate has no"),
        ({"settings": {"min_pairs": -1}}, "damaged"),
        ({"shape": None}, "damaged"),
        ({"scales": [{"low": np.nan, "high": 1}]}, "damaged"),
        ({"state_sha256": "0"}, f"{STATE} is damaged"),
    ],
)
def test_a_changed_record_is_refused(tmp_path, capsys, change, message):
    save(fit(Oracle(), scored(OLD)), tmp_path)
    record = json.loads((tmp_path / RECORD).read_text())
    (tmp_path / RECORD).write_text(json.dumps(record | change))
    with pytest.raises(InputError, match=message):
        load(tmp_path)
    assert not capsys.readouterr().out
