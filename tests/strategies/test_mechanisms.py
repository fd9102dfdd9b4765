"""What sets each method apart, against plain loops."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from datamodules.batches import Batch
from datamodules.errors import InputError
from datamodules.holdout import Holdout, split_people
from mitigate.models.heads import CosFace
from mitigate.strategies.base import Needs, Strategy
from mitigate.training.people import describe_data
from mitigate.training.run import train
from tests import tiny
from tests.tiny import step_of


def random_step(module, seed=0, **settings):
    torch.manual_seed(seed)
    embeddings = torch.randn(16, 16, requires_grad=True)
    identity = torch.arange(16) // 2
    return embeddings, step_of(module, embeddings, identity, identity // 2, **settings)


def test_balanced_sampling_draws_the_groups_equally():
    module = tiny.module("balanced")
    rows = module.stage.sampler.draw(module.faces, 16, np.random.default_rng(0))
    assert module.faces.group.counts().tolist() == [80, 32, 24, 16]
    assert np.bincount(module.faces.group.codes[rows.ravel()]) == pytest.approx([36] * 4, abs=6)


def test_reweighting_gives_each_group_a_quarter_of_the_loss():
    module = tiny.module("reweight").eval()
    images, identity = torch.rand(4, 3, 16, 16), torch.arange(4)
    plain = tiny.module().eval()
    for group, size in enumerate(module.faces.group.counts()):
        batch = Batch(None, identity, torch.full((4,), group), identity)
        ratio = module.losses(images, batch, 0)["loss"] / plain.losses(images, batch, 0)["loss"]
        assert ratio.item() * size == pytest.approx(len(module.faces) / 4)


def test_group_margins_are_of_the_heads_kind_and_hit_only_their_group():
    module = tiny.module(("group_margin", {"margins": {"C": 0.25}}))
    _, step = random_step(module)
    margin = module.strategies["group_margin"].margin(step)
    assert (margin.angle.tolist(), margin.cosine) == ([0] * 8 + [0.25] * 4 + [0] * 4, 0)
    module = tiny.module("group_margin", head=CosFace())
    margin = module.strategies["group_margin"].margin(random_step(module)[1])
    assert margin.cosine.tolist() == pytest.approx([0] * 4 + [0.1] * 12)


def test_a_group_margin_in_degrees_is_refused():
    with pytest.raises(InputError, match="less than or equal to 1"):
        tiny.strategy("group_margin", margins={"C": 10})


def slow_cifp(unit, centres, identity, margin):
    cosines, frozen = unit @ centres.T, unit @ centres.detach().T
    faces, classes = cosines.shape
    candidates = [
        (i, j)
        for i, j in itertools.product(range(faces), range(classes))
        if j != identity[i] and cosines[i, j] <= cosines[i, identity[i]]
    ]
    ranked = sorted((cosines[pair].item() for pair in candidates), reverse=True)
    threshold = ranked[math.ceil(len(candidates) / (classes - 1)) - 1]
    extra = []
    for i, own in enumerate(identity):
        mined = [
            (frozen if cosines[i, j] >= cosines[i, own] - margin else cosines)[i, j] ** 2
            for row, j in candidates
            if row == i and cosines[i, j] > threshold
        ]
        extra.append((1 + frozen[i, own]) * sum(mined) / max(len(mined), 1))
    return torch.stack(extra)


@pytest.mark.parametrize("seed", range(4))
def test_cifp_matches_a_plain_loop_in_value_and_gradient(seed):
    module = tiny.module("cifp", head=CosFace(margin=0.1)).double()
    torch.manual_seed(seed)
    identity = torch.randint(38, (12,))
    embeddings = 100 * module.head.centres.data[identity] + 1.5 * torch.randn(12, 16)
    inputs = [embeddings.requires_grad_(), module.head.centres]
    found = module.strategies["cifp"].margin(step_of(module, embeddings, identity)).cosine
    expected = slow_cifp(*(functional.normalize(x, dim=1) for x in inputs), identity, 0.1)
    assert 0 < (expected > 0).sum() < 12
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(x.sum(), inputs) for x in (found, expected))
    torch.testing.assert_close(*gradients, check_layout=False)


def test_cifp_adds_nothing_when_every_negative_beats_the_target():
    module, identity = tiny.module("cifp"), torch.arange(4)
    step = step_of(module, -module.head.centres.data[identity], identity)
    assert module.strategies["cifp"].margin(step).cosine.tolist() == [0] * 4


def test_the_encoder_gets_the_adversarys_gradient_reversed():
    module = tiny.module(("adversarial", {"strength": 0.3}))
    method = module.strategies["adversarial"]
    embeddings, step = random_step(module, progress=0.2)
    inputs = [embeddings, *method.parameters()]
    found = torch.autograd.grad(method.loss_terms(step)["adversary"], inputs, retain_graph=True)
    loss = functional.cross_entropy(method.adversary(4 * step.unit), step.batch.group)
    plain = torch.autograd.grad(loss, inputs)
    torch.testing.assert_close(found[0], -0.3 * (2 / (1 + math.exp(-2)) - 1) * plain[0])
    torch.testing.assert_close(found[1:], plain[1:])


def test_score_calibration_terms_match_a_plain_loop():
    module = tiny.module(("score_calibration", {"preset_weight": 2, "alignment_weight": 3}))
    method = module.strategies["score_calibration"]
    method.preset.copy_(torch.tensor([[0.6, 0.1], [0.0, 0.2]]))
    _, step = random_step(module)
    scores = [[[], []] for _ in range(4)]
    for i, j in itertools.combinations(range(16), 2):
        if i // 4 == j // 4:
            scores[i // 4][i // 2 != j // 2].append((step.unit[i] @ step.unit[j]).item())
    moments = np.array([[[np.mean(s), np.std(s)] for s in group] for group in scores])
    terms = {name: term.item() for name, term in method.loss_terms(step).items()}
    assert terms == pytest.approx(
        {
            "preset": 2 * np.square(moments - method.preset.numpy()).sum(),
            "alignment": 3 * np.square(moments - moments.mean(0)).sum(),
        },
        rel=1e-4,
    )


def test_score_calibration_takes_its_preset_from_the_starting_model_only():
    module = tiny.module("score_calibration")
    method = module.strategies["score_calibration"]
    one_axis_a_person = lambda faces: torch.eye(38)[faces.identity.codes]  # noqa: E731
    method.start_epoch(replace(module.epoch(), embed=one_axis_a_person))
    method.start_epoch(
        replace(module.epoch(), number=1, embed=lambda faces: torch.ones(len(faces), 1))
    )
    assert method.preset.flatten().tolist() == pytest.approx([1, 0, 0, 0], abs=1e-3)


def test_the_cohort_stage_has_one_groups_faces():
    module = tiny.module(("cohort", {"group": "B"}))
    assert [stage.name for stage in module.stages] == ["main", "cohort"]
    assert module.faces.group.select(module.stages[1].rows).counts().tolist() == [0, 32, 0, 0]
    assert len(tiny.module("cohort").stages[1].rows) == 16


def test_the_control_takes_a_cohort_stages_steps_on_faces_of_every_group():
    cohort = tiny.module("cohort")
    size = len(cohort.stages[1].rows)
    assert f"Stage cohort: 1 × {size} faces." in cohort.notes
    control = tiny.module(("fine_tune", {"faces": size}))
    assert len(control.stages[1].rows) == size
    assert len(set(control.faces.group.codes[control.stages[1].rows])) == 4


@pytest.mark.parametrize("names", [("cohort", "fine_tune"), ("deft", "sensitive_loss")])
def test_the_order_of_selection_changes_neither_the_identity_nor_the_run(names):
    assert tiny.job(*names).identity() == tiny.job(*names[::-1]).identity()
    one, other = tiny.module(*names), tiny.module(*names[::-1])
    assert one.encoder.spec == other.encoder.spec
    for module in (one, other):
        assert [stage.name for stage in module.stages] == ["main", *names]


@pytest.mark.parametrize("name", ["balanced", "db_vae", "gac", "inv_reg", "mbn", "pct", "rl_rbn"])
def test_a_method_of_the_main_stage_is_refused_without_one(name, tmp_path):
    with pytest.raises(InputError, match=f"{name} needs the main stage"):
        train(tiny.job(name, "fine_tune", epochs=0), tmp_path)


@pytest.mark.usefixtures("no_final_audit")
def test_starting_weights_of_another_holdout_are_reported(tmp_path):
    start = train(tiny.job(epochs=1, trainer={"max_steps": 1}), tmp_path)
    for seed in (0, 1):
        job = tiny.job(weights=start.path, holdout=Holdout(seed=seed))
        notes = describe_data(job, split_people(job.faces, job.holdout))
        assert any("other holdout settings" in note for note in notes) == bool(seed)


class WantsMates(Strategy):
    needs = Needs(mates=True)


def test_a_strategy_that_needs_mates_gets_them_and_the_report_says_so():
    module = tiny.module(strategies={"mine": WantsMates()})
    rows = module.stage.sampler.draw(module.faces, 16, np.random.default_rng(0))[0]
    assert set(np.unique(module.faces.identity.codes[rows], return_counts=True)[1]) == {4}
    assert "For mine, the batches of stage main hold 4 faces" in module.notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"strategies": {"mine": WantsMates(), "b": tiny.strategy("balanced")}},
            "mine needs several faces of each person",
        ),
        ({"strategies": {n: tiny.strategy("balanced") for n in "ab"}}, "a and b both choose"),
        ({"strategies": {"a": tiny.strategy("cohort", group="E")}}, "no group 'E'. It has: A, B"),
        ({"strategies": {"a": tiny.strategy("balanced", images_per_identity=3)}}, "multiple"),
        (
            {"strategies": {"a": tiny.strategy("mbn")}, "trainer": {"sync_batchnorm": True}},
            "second",
        ),
        ({"recipe": {"batch_size": 200}}, "152 training faces, fewer than batch_size"),
        (
            {
                "faces": tiny.faces().select(np.arange(96)),
                "strategies": {"a": tiny.strategy("reweight")},
            },
            "two or more groups",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(InputError, match=message):
        tiny.module(**settings)
