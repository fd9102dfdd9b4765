"""One matcher for each group, picked by the probe."""

import itertools
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import multivariate_normal
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.faces import Benchmark
from datamodules.holdout import Holdout, split_people
from datamodules.labels import Pairs
from mitigate.auditing import audit_model
from mitigate.fairness.settings import AuditSettings
from mitigate.models.loading import load_encoder
from mitigate.scoring.audit import group_embeddings, make_scores
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.scoring.true_groups import embed_with_true_groups
from mitigate.strategies import matcher_selection
from mitigate.training.run import train
from tests import tiny

pytestmark = pytest.mark.usefixtures("no_final_audit")
NAME = "matcher_selection"
EMBEDDING = EmbedSettings(16, torch.device("cpu"))
TRAINER = {"precision": "32-true"}


@cache
def split():
    return split_people(tiny.faces(), Holdout())


@pytest.fixture(scope="module")
def plain(tmp_path_factory, no_final_audit):
    return train(tiny.job(trainer=TRAINER), tmp_path_factory.mktemp("plain")).path


def fine_tuned(plain, out, faces):
    job = tiny.job(NAME, epochs=0, weights=plain, faces=faces, trainer=TRAINER)
    return load_encoder(train(job, out).path)


@pytest.fixture(scope="module")
def model(plain, tmp_path_factory):
    return fine_tuned(plain, tmp_path_factory.mktemp("matchers"), tiny.faces())


def cosines(network, faces):
    unit = functional.normalize(embed(network, Benchmark(faces), EMBEDDING).embeddings.double())
    return (unit @ unit.T).numpy()


def reference_scores(model, faces, picked):
    """[reference, probe], from the matchers one by one."""
    scores, held_out = np.empty((len(faces), len(faces))), split().feedback
    for code, matcher in enumerate(model.matchers):
        own = held_out.select(np.flatnonzero(held_out.group.codes == code))
        impostors = cosines(matcher, own)[own.identity.codes[:, None] != own.identity.codes]
        standard = (cosines(matcher, faces) - impostors.mean()) / impostors.std()
        scores[:, picked == code] = standard[:, picked == code]
    return scores


def test_a_matcher_owes_nothing_to_another_groups_faces(plain, model, tmp_path):
    faces = tiny.faces()
    numbers, rows = faces.numbers.copy(), np.flatnonzero(faces.group.codes == 0)
    numbers[rows] = np.roll(numbers[rows], 2)
    other = fine_tuned(plain, tmp_path, replace(faces, numbers=numbers))
    pairs = zip(model.matchers, other.matchers, strict=True)
    alike = [tiny.same(ours.state_dict(), theirs.state_dict()) for ours, theirs in pairs]
    assert alike == [False, True, True, True]
    start = load_encoder(plain)
    assert tiny.same(model.base.state_dict(), start.state_dict())
    for matcher in model.matchers:
        assert 0 < (matcher.fc.weight - start.fc.weight).norm() < 0.2 * start.fc.weight.norm()


def test_the_main_stage_is_plain_training(plain, tmp_path):
    model = load_encoder(train(tiny.job(NAME, trainer=TRAINER), tmp_path).path)
    assert tiny.same(model.base.state_dict(), load_encoder(plain).state_dict())


@pytest.mark.parametrize("told", [False, True])
def test_the_audit_scores_every_pair_under_its_probes_matcher(model, told):
    faces = split().val
    first, second = np.nonzero(~np.eye(len(faces), dtype=bool))
    person, group = faces.identity.codes, faces.group.codes
    listed = Pairs(first, second, person[first] == person[second])
    embedded = (embed_with_true_groups if told else embed)(
        model, Benchmark(faces, listed), EMBEDDING
    )
    picked = model.read(embedded.embeddings)[1].numpy()
    assert (picked == group).all() == told
    assert (picked == group).mean() > 0.5
    expected = reference_scores(model, faces, picked)
    assert np.abs(expected - expected.T).max() > 0.1
    scores = make_scores(embedded)
    assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=2e-3)
    assert_close(scores.pairs(first, second), expected[first, second])

    found = group_embeddings(embedded, faces.group, scores, AuditSettings())
    wanted = {}
    for low, high in itertools.combinations(range(len(faces)), 2):
        key = (*sorted(group[[low, high]]), person[low] == person[high])
        probe_first = (low + high) % 2
        wanted.setdefault(key, []).append(expected[(high, low) if probe_first else (low, high)])
    for (one, other, genuine), values in wanted.items():
        within = (found.genuine if genuine else found.impostor)[one]
        stream = within if one == other else found.between[one, other]
        assert_close(stream.largest(stream.size), np.sort(values))


def test_there_is_a_second_audit_with_true_groups(model):
    settings = AuditSettings(fmr=(0.1,), full=False)
    audits = audit_model(model, {"val": Benchmark(split().val)}, settings, EMBEDDING)
    assert list(audits) == ["val", "val_true_groups"]
    assert audits["val"]["attributes"] != audits["val_true_groups"]["attributes"]


def test_the_router_gives_the_gaussian_posterior_whatever_the_groups_sizes(monkeypatch):
    monkeypatch.setattr(matcher_selection, "ROUTER_SHRINKAGE", 0)
    random = np.random.default_rng(0)
    groups = [
        random.normal(mean, [1, 2, 3], (size, 3)) for mean, size in [(0, 90), (1, 9), (2, 30)]
    ]
    covariance = np.mean([np.cov(group.T, ddof=0) for group in groups], axis=0)
    points = random.normal(size=(20, 3))
    logs = [multivariate_normal(group.mean(0), covariance).logpdf(points) for group in groups]
    layer = matcher_selection.linear_discriminant([torch.tensor(group) for group in groups])
    found = functional.linear(torch.tensor(points), **layer).softmax(1)
    np.testing.assert_allclose(found, softmax(logs, axis=0).T, atol=1e-9)


def test_the_matchers_come_last_and_refuse_a_changed_network():
    stages = tiny.module(NAME, "score_calibration").stages
    assert [stage.name for stage in stages][1:3] == ["score_calibration", "matcher_A"]
    for names in itertools.permutations([NAME, "deft"]):
        with pytest.raises(InputError, match="plain backbone, which deft changes"):
            tiny.module(*names)
