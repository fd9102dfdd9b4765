"""The mechanisms of the methods that train a network on embeddings."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.labels import Labels
from mitigate.calibration.fitted import fit
from mitigate.calibrators import agenda, ethical_module, learned
from mitigate.calibrators.base import GROUP, Shape
from mitigate.calibrators.centroid_fairness import Alignment
from mitigate.calibrators.sensitive_nets import Mates, triplet_loss
from mitigate.commands.config import build
from mitigate.scoring.embedded import EmbeddedFaces
from tests.calibrators.people import CONF, biased_faces, calibrator, same_group_pairs

ADVERSARIAL = {
    "agenda": {"restart_steps": 15},
    "pass": {"restart_steps": 15, "adversaries": 3},
    "domain_adaptation": {"steps": 500, "learning_rate": 3e-4},
    "sensitive_nets": {"strength": 1, "steps": 480, "rounds": 8, "detector_steps": 25},
}
METHODS = [*ADVERSARIAL, "ethical_module", "centroid_fairness"]
OLD, NEW = biased_faces(0, people=150), biased_faces(1, people=150)
KIND, PAIRS = NEW.attributes["kind"].codes, same_group_pairs(NEW, 20_000)
RAW = functional.normalize(NEW.embeddings).numpy()
quickly = settings(max_examples=25, deadline=None, derandomize=True)


def mapped(name, **chosen):
    method = fit(calibrator(name, **chosen), OLD).method
    return functional.normalize(method(NEW.embeddings)).numpy()


def cosines(unit):
    return (unit[PAIRS.first] * unit[PAIRS.second]).sum(1)


def thresholds(unit):
    """Of groups a and b, at an FMR of 1e-2."""
    own = ((KIND[PAIRS.first] == code) & ~PAIRS.genuine for code in (0, 1))
    return np.array([np.quantile(cosines(unit)[rows], 0.99) for rows in own])


def probe_accuracy(unit):
    """Of a fresh classifier of groups, on people whom neither it nor the calibrator has seen."""
    half = NEW.identity.codes % 2 == 0
    return LogisticRegression(alpha=10).fit(unit[half], KIND[half]).score(unit[~half], KIND[~half])


def training_set(person, group, batch_size=8):
    labels = {GROUP: Labels.from_values(group)}
    faces = EmbeddedFaces(torch.randn(len(person), 4), Labels.from_values(person), labels)
    return learned.TrainingSet(faces, batch_size)


@pytest.mark.parametrize("name", METHODS)
def test_it_starts_as_the_identity(name):
    method = calibrator(name)
    method.build(Shape(32, 2, 1))
    torch.testing.assert_close(functional.normalize(method(NEW.embeddings)), torch.tensor(RAW))


@pytest.mark.parametrize("name", METHODS)
def test_its_config_holds_the_defaults_of_its_class(name):
    configured = build(OmegaConf.to_container(OmegaConf.load(CONF / f"{name}.yaml")[name]))
    assert configured.settings() == type(configured)().settings()


@pytest.mark.parametrize("name", ADVERSARIAL)
def test_the_adversary_and_not_the_identity_term_hides_the_group(name):
    chosen = {"steps": 300, "learning_rate": 5e-4} | ADVERSARIAL[name]
    hidden = mapped(name, **chosen)
    assert probe_accuracy(mapped(name, **chosen | {"strength": 0})) > 0.95
    # Over seeds and processors, sensitive_nets leaves 0.72 to 0.84, and the others 0.6 to 0.72.
    assert probe_accuracy(hidden) < (0.9 if name == "sensitive_nets" else 0.8)
    assert roc_auc_score(PAIRS.genuine, cosines(hidden)) > 0.95


@pytest.mark.parametrize(
    ("name", "cap", "expected"),
    [
        ("agenda", 1, ["abc", "abc", "abc", "abc", "abc", "def", "def"]),
        ("pass", 1, ["abc", "a", "b", "c", "a", "def", "e"]),
        ("pass", 0.4, ["abc", "", "", "", "", "def", ""]),
    ],
)
def test_who_learns_in_each_round(name, cap, expected, monkeypatch):
    def teach(self, adversaries, *_):
        taught.append(
            "".join(letters.setdefault(a, "abcdef"[len(letters) % 6]) for a in adversaries)
        )

    taught, letters = [], {}
    monkeypatch.setattr(agenda.Agenda, "_teach", teach)
    monkeypatch.setattr(agenda._Adversary, "accuracy", lambda *_: 0.5)
    mapped(name, adversaries=3, steps=5, steps_per_round=1, restart_every=4, accuracy_cap=cap)
    assert taught == expected


def test_pass_answers_only_to_the_surest_adversary():
    confusions = torch.tensor([0.1, 0.7, 0.4], requires_grad=True)
    calibrator("pass").penalty(confusions).backward()
    assert confusions.grad.tolist() == [0, 1, 0]


def test_the_triplet_loss_takes_each_anchors_nearest_stranger():
    triplets = torch.randn(3, 6, 5, generator=torch.Generator().manual_seed(0))
    anchors, positives, strangers = functional.normalize(triplets, dim=2)
    expected = 0
    for row, anchor in enumerate(anchors):
        nearest = min(anchor.dist(one) for other, one in enumerate(strangers) if other != row)
        expected += max(float(anchor.dist(positives[row]) ** 2 - nearest**2) + 0.2, 0) / 6
    assert triplet_loss(*triplets, torch.eye(6).bool(), 0.2) == pytest.approx(expected, abs=1e-5)


@quickly
@given(st.lists(st.integers(0, 5), min_size=1, max_size=12))
def test_a_mate_is_any_other_photo_of_the_person(people):
    torch.manual_seed(0)
    person = torch.tensor([*people, people[0]])
    drawn = Mates(person).draw(torch.zeros(500, dtype=torch.long))
    assert set(drawn.tolist()) == {row for row in range(1, len(person)) if person[row] == people[0]}


@quickly
@given(st.sampled_from([32, 128, 512, 2048]), st.floats(0.1, 600))
def test_the_normaliser_makes_the_density_integrate_to_one(size, kappa):
    cosine = np.linspace(-1, 1, 20_001)[1:-1]
    uniform = special.log_softmax((size - 3) / 2 * np.log1p(-(cosine**2)))
    total = special.logsumexp(uniform + kappa * cosine)
    assert ethical_module.log_normaliser(np.array(kappa), size) == pytest.approx(-total, abs=1e-3)


def test_the_ethical_modules_logits_are_von_mises_fisher_densities(monkeypatch):
    def draw(data, among):
        return data.take(torch.tensor(rows))

    def loss(logits, person):
        seen.append(logits.detach().numpy())
        return logits.sum()

    rows, seen = [0, 9, 700, 1100], []
    monkeypatch.setattr(learned.TrainingSet, "draw", draw)
    monkeypatch.setattr(ethical_module, "identity_loss", loss)
    mapped("ethical_module", steps=1, kappa=10, kappas={"B": 45})
    unit = functional.normalize(OLD.embeddings.double())
    centres = functional.normalize(unit.view(-1, 4, 32).sum(1)).numpy()
    densities = [
        stats.vonmises_fisher(centres[row // 4], kappa).logpdf(unit[rows].numpy())
        for row, kappa in zip(rows, (10, 10, 45, 45), strict=True)
    ]
    assert np.ptp(seen[0] - np.transpose(densities)) < 1e-3


@pytest.mark.parametrize(("best", "note"), [(0.25, "a 40, b 10"), (4, "a 10, b 40")])
def test_the_ethical_module_keeps_the_ratio_that_is_fairest_on_held_out_people(
    best, note, monkeypatch
):
    def train(self, data, kappas, steps, among=None):
        learnt.append(set(data.person[among].flatten().tolist()))
        if kappas[1] / kappas[0] == best:
            self.network[0].weight.data[:, 0] = 0  # the bias lies along this axis

    def threshold(self, faces):
        judged.update(faces.person.tolist())
        return plain(self, faces)

    learnt, judged, plain = [], set(), ethical_module.EthicalModule._threshold
    monkeypatch.setattr(ethical_module.EthicalModule, "_train", train)
    monkeypatch.setattr(ethical_module.EthicalModule, "_threshold", threshold)
    assert note in fit(calibrator("ethical_module", ratios=[0.25, 1, 4]), OLD).notes[0]
    *trials, final = learnt
    assert [len(people & judged) for people in trials] == [0, 0, 0]
    assert len(final) == 300


@pytest.mark.parametrize("upper_tail", [True, False])
def test_a_pseudo_scores_target_is_the_references_at_the_same_rate(upper_tail):
    own, reference = stats.norm(0.3, 0.1), stats.norm(0.1, 0.05)
    samples = [kind.ppf((np.arange(50_000) + 0.5) / 50_000) for kind in (reference, own)]
    before, after = np.array([0.1, 0.25, 0.4, 0.55]), np.array([0.2, -0.1, 0.3, 0.0])
    weights = 1 / (own.sf(before) if upper_tail else own.cdf(before))
    expected = np.average((after - reference.ppf(own.cdf(before))) ** 2, weights=weights)
    loss = Alignment(samples, 0, upper_tail)
    found = loss(torch.tensor(before), torch.tensor(after), torch.tensor(1), torch.tensor(True))
    assert found == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("reference", "code"), [(None, 0), ("B", 1)])
def test_centroid_fairness_moves_the_other_group_onto_the_reference(reference, code):
    before = thresholds(RAW)
    after = thresholds(mapped("centroid_fairness", steps=150, reference_group=reference))
    assert abs(after - before[code]).max() < 0.35 * np.ptp(before)


def test_the_identity_loss_is_a_softmax_over_distinct_people():
    logits, person = torch.tensor([[2.0, 2, 1], [0, 0, 3], [1, 1, 4]]), torch.tensor([7, 7, 3])
    expected = -(logits[0, 1:].softmax(0)[0] * logits[1, 1:].softmax(0)[0]).log()
    expected -= logits[2].log_softmax(0)[2]
    assert learned.identity_loss(logits, person) == pytest.approx(float(expected) / 3)


def test_groups_share_a_batch_equally_unless_they_are_tiny():
    torch.manual_seed(0)
    data = training_set(np.arange(443), np.repeat([*"abc"], [400, 40, 3]), batch_size=20_000)
    np.testing.assert_allclose(data.draw().group.bincount() / 20_000 * 63, [30, 30, 3], atol=0.7)


def test_a_large_set_is_cut_evenly_and_keeps_those_with_several_photos(monkeypatch):
    monkeypatch.setattr(learned, "MOST_PEOPLE", 23)
    person = np.repeat(np.arange(83), [1] * 30 + [40] * 10 + [2] * 43)
    data = training_set(person, person // 40)
    assert data.people.tolist() == [10, 10, 3]
    assert sorted(data.photos.tolist()) == [2] * 13 + [learned.MOST_PHOTOS] * 10


@pytest.mark.parametrize(
    ("name", "chosen", "reason"),
    [
        ("ethical_module", {"kappas": {"c": 5}}, "kappas names 'c'. The groups are a, b"),
        ("centroid_fairness", {"reference_group": "c"}, "reference_group names 'c'"),
        ("domain_adaptation", {"learning_rate": 1e38}, "diverged"),
    ],
)
def test_bad_settings_are_named(name, chosen, reason):
    with pytest.raises(InputError, match=reason):
        mapped(name, **chosen)


def test_too_little_data_is_refused():
    alone = replace(OLD, attributes={"kind": Labels.from_values(["a"] * 1200)})
    with pytest.raises(InputError, match="are all a"):
        fit(calibrator("agenda"), alone)
    with pytest.raises(InputError, match="a and b fall short"):
        fit(calibrator("centroid_fairness"), biased_faces(0, people=5))
