"""What holds for every file in conf/calibrator. MITIGATE_CALIBRATORS=a,b limits it to some."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from mitigate.calibration.fitted import fit
from mitigate.calibration.storage import load, save
from mitigate.calibrators.base import EmbeddingTransform, ScoreCalibrator
from mitigate.scoring.embedded import Cosine
from tests.calibrators.people import (
    NAMES,
    biased_faces,
    calibrator,
    same_group_pairs,
    scored,
    two_models,
)

OLD, NEW = biased_faces(0), biased_faces(1)
PAIRS = same_group_pairs(NEW, 1000)
FIRST, SECOND = torch.tensor(PAIRS.first), torch.tensor(PAIRS.second)


def such(condition):
    names = [name for name in NAMES if condition(calibrator(name))]
    return pytest.mark.parametrize("name", names)


every = such(lambda _: True)
on_faces = such(lambda method: not method.needs.several_models)


def fit_on(name, faces):
    method = calibrator(name)
    return fit(method, two_models(scored(faces)) if method.needs.several_models else faces)


@cache
def fitted(name):
    return fit_on(name, OLD)


def scores(fitted, faces=NEW, pairs=PAIRS):
    if fitted.method.needs.several_models:
        return fitted.rescore(two_models(scored(faces, pairs))).score
    return fitted.scorer(faces).pairs(torch.tensor(pairs.first), torch.tensor(pairs.second)).numpy()


def regrouped(faces, labels):
    return replace(faces, attributes=faces.attributes | {"kind": labels})


@every
def test_it_still_tells_new_people_apart(name):
    assert roc_auc_score(PAIRS.genuine, scores(fitted(name))) > 0.85


@every
def test_a_saved_one_gives_the_same_scores(name, tmp_path):
    save(fitted(name), tmp_path)
    np.testing.assert_array_equal(scores(load(tmp_path)), scores(fitted(name)))


@every
def test_a_fit_is_repeatable_and_leaves_its_data_alone(name):
    before = OLD.embeddings.clone()
    np.testing.assert_array_equal(scores(fit_on(name, OLD)), scores(fitted(name)))
    assert torch.equal(OLD.embeddings, before)


@on_faces
def test_a_block_holds_the_scores_of_its_pairs(name):
    rows, columns = torch.arange(0, 800, 90), torch.arange(5, 800, 61)
    scorer = fitted(name).scorer(NEW)
    expected = scorer.pairs(*torch.cartesian_prod(rows, columns).T).view(len(rows), -1)
    torch.testing.assert_close(scorer.block(rows, columns), expected, atol=1e-3, rtol=1e-4)


@such(lambda method: not (method.needs.several_models or method.needs.other_faces))
def test_a_pair_is_scored_alone_as_in_a_crowd(name):
    for row in (0, len(PAIRS) - 1):
        two = NEW.select(np.array([PAIRS.first[row], PAIRS.second[row]]))
        alone = fitted(name).scorer(two).pairs(torch.tensor([0]), torch.tensor([1]))
        assert float(alone) == pytest.approx(scores(fitted(name))[row], abs=1e-3)


@such(lambda method: method.needs.groups_at_inference)
@pytest.mark.parametrize("case", ["unseen", "missing", "crossed"])
def test_no_label_buys_a_free_rejection(name, case):
    kind, rows = NEW.attributes["kind"], np.arange(len(NEW.embeddings))
    labels = {
        "unseen": Labels(kind.codes, ("c", "d")),
        "missing": Labels(np.where(rows > 0, UNKNOWN, 0).astype(np.int32), kind.names),
        "crossed": Labels((rows % 2).astype(np.int32), kind.names),
    }[case]
    odd = PAIRS.first % 2 != PAIRS.second % 2
    found, usual = scores(fitted(name), regrouped(NEW, labels)), scores(fitted(name))
    assert roc_auc_score(PAIRS.genuine[odd], found[odd]) > 0.85
    threshold = np.quantile(usual[~PAIRS.genuine], 0.9)
    assert (found[odd & PAIRS.genuine] > threshold).mean() > 0.5


@such(lambda method: method.needs.groups_at_inference)
def test_groups_go_by_name_not_by_code(name):
    swapped = Labels(1 - NEW.attributes["kind"].codes, ("B", "A"))
    np.testing.assert_array_equal(
        scores(fitted(name), regrouped(NEW, swapped)), scores(fitted(name))
    )


@every
def test_a_group_of_one_face_and_faces_without_one_can_be_fitted_on(name):
    codes = OLD.attributes["kind"].codes.copy()
    codes[0], codes[-4:] = 2, UNKNOWN
    odd = regrouped(OLD, Labels(codes, ("a", "b", "c")))
    found = scores(fit_on(name, odd), regrouped(NEW, odd.attributes["kind"]))
    assert np.isfinite(found).all()
    assert roc_auc_score(PAIRS.genuine, found) > 0.85


@such(lambda method: not (method.needs.several_models or method.needs.identities))
def test_a_pair_list_will_do_for_people(name):
    listed = replace(OLD, identity=None, pairs=same_group_pairs(OLD))
    assert roc_auc_score(PAIRS.genuine, scores(fit_on(name, listed))) > 0.85


@such(lambda method: not method.needs.stores_embeddings)
def test_the_state_holds_no_face_unless_it_says_so(name):
    unit = functional.normalize(OLD.embeddings)
    for tensor in fitted(name).method.state_dict().values():
        for rows in (tensor, tensor.mT) if tensor.ndim > 1 else ():
            if rows.shape[-1] == unit.shape[1]:
                assert (functional.normalize(rows.float(), dim=-1) @ unit.T).max() < 0.999


@on_faces
def test_it_refuses_another_models_embeddings(name):
    turned = NEW.embeddings.roll(1, dims=1)
    for embeddings in (turned, NEW.embeddings[:, :16]):
        with pytest.raises(InputError, match="another model"):
            fitted(name).scorer(replace(NEW, embeddings=embeddings))


@such(lambda method: isinstance(method, ScoreCalibrator) and not method.needs.several_models)
def test_a_score_file_is_rescored_as_its_embeddings_are(name):
    from_file = fit(calibrator(name), scored(OLD))
    found = from_file.rescore(scored(NEW, PAIRS)).score
    np.testing.assert_allclose(found, scores(from_file), atol=1e-5)


@such(lambda method: isinstance(method, EmbeddingTransform))
def test_a_transform_can_be_exported(name):
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        fitted(name).method, (OLD.embeddings[:3],), dynamic_shapes=[batch]
    )
    mapped = replace(NEW, embeddings=program.module()(NEW.embeddings))
    np.testing.assert_allclose(Cosine(mapped).pairs(FIRST, SECOND), scores(fitted(name)), atol=1e-5)
