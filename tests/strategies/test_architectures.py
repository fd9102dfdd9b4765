"""What sets DebFace, GABN, PCT and the decomposition apart, and which backbones they take."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional

from datamodules.batches import Batches, network_input
from datamodules.errors import InputError
from mitigate.models.encoder import EncoderSpec
from mitigate.strategies.gabn import gradient_attention, patches_at_peaks
from mitigate.strategies.group_classifiers import confusion, group_loss
from mitigate.strategies.pct import HEADS, KEY_SIZE, CrossAttention
from mitigate.training.freezing import frozen
from tests import tiny

ROWS = np.arange(0, 160, 10)
IRESNET = EncoderSpec("iresnet18", 16, 16, width=16)
VIT = EncoderSpec("test_vit", 32, 16)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def terms_of(module):
    batch = Batches(module.faces, module.encoder.image_size)[ROWS]
    return module.losses(network_input(batch.image).to(module.head.centres), batch, 0.5)


def trained_by(term, module):
    """The names of the weights that get a gradient from the term."""
    weights = {name: w for name, w in module.named_parameters() if w.requires_grad}
    slopes = torch.autograd.grad(term, weights, retain_graph=True, allow_unused=True)
    return {name for name, slope in slopes.items() if slope is not None and slope.any()}


def owners(term, module):
    names = (name.split(".") for name in trained_by(term, module))
    return {name[2] if name[0] == "strategies" else name[0] for name in names}


def test_confusion_is_the_divergence_from_the_uniform_distribution():
    logits = torch.randn(6, 5)
    uniform = functional.cross_entropy(logits, torch.full((6, 5), 0.2))
    torch.testing.assert_close(confusion(logits), uniform - math.log(5))
    assert confusion(torch.full((6, 5), 3.0)).item() == pytest.approx(0, abs=1e-6)


def test_a_group_classifier_gains_nothing_from_the_larger_groups_size():
    logits, group = torch.zeros(2, requires_grad=True), torch.tensor([0] * 9 + [1])
    loss = group_loss(logits.expand(10, 2), group)
    assert loss.item() == pytest.approx(math.log(2))
    torch.testing.assert_close(torch.autograd.grad(loss, logits)[0], torch.zeros(2))


@pytest.mark.parametrize("name", ["adversarial", "deft", "gac", "pct"])
@pytest.mark.parametrize("drawn", [[4, 4, 4, 4], [10, 3, 2, 1], [15, 0, 1, 0]])
def test_groups_count_equally_whatever_shares_the_sampler_draws(name, drawn):
    module = tiny.module(name).eval()
    codes = module.faces.group.codes
    rows = [np.flatnonzero(codes == code)[:count] for code, count in enumerate(drawn) if count]

    def classifier_loss(rows):
        return list(module.strategies[name].loss_terms(tiny.step_through(module, rows)).values())[
            -1
        ]

    expected = torch.stack([classifier_loss(own) for own in rows]).mean()
    torch.testing.assert_close(classifier_loss(np.concatenate(rows)), expected)


def test_debfaces_confusions_train_the_parts_and_no_classifier():
    module = tiny.module("debface")
    group_part = {"encoder", "group_neck", "group_norm"}
    assert {name: owners(term, module) for name, term in terms_of(module).items()} == {
        "loss": {"encoder", "head"},
        "debface/group": group_part | {"classifier"},
        "debface/dependence": group_part | {"discriminator"},
        "debface/group_confusion": {"encoder"},
        "debface/identity_confusion": group_part,
        "debface/dependence_confusion": group_part,
    }


@pytest.mark.parametrize("dependent", [True, False])
def test_debfaces_discriminator_wins_only_if_the_parts_depend_on_each_other(dependent):
    module = tiny.module("debface")
    debface, step = module.strategies["debface"], tiny.step_through(module, np.arange(128))
    optimizer = torch.optim.Adam(debface.discriminator.parameters(), 0.03)
    for _ in range(60):
        features, other = torch.randn(2, *step.features.shape)
        embeddings = debface.group_neck((features if dependent else other).flatten(1)).detach()
        loss = debface.loss_terms(replace(step, features=features, embeddings=embeddings))
        optimizer.zero_grad()
        loss["dependence"].backward()
        optimizer.step()
    assert loss["dependence"] < 0.3 if dependent else loss["dependence"] > 0.65


def test_gabns_map_is_each_faces_own_image_gradient():
    module = tiny.module("gabn").double().eval()
    batch = Batches(module.faces, 16)[ROWS[:3]]
    images = network_input(batch.image).double().requires_grad_()
    maps = gradient_attention(module.step(images, batch, 0.5))
    for image, person, ours in zip(images, batch.identity, maps, strict=True):
        cosines = functional.cosine_similarity(module.encoder(image[None]), module.head.centres)
        (slopes,) = torch.autograd.grad(cosines[person] - cosines.mean(), image)
        torch.testing.assert_close(ours[0], slopes.abs().amax(0) / slopes.abs().max())


def test_gabns_confusion_trains_the_encoder_through_the_second_derivative():
    module = tiny.module("gabn", backbone=IRESNET).double()
    terms, weight = terms_of(module), module.encoder.layer1[0].conv1.weight
    assert owners(terms["gabn/confusion"], module) == {"encoder"}
    assert owners(terms["gabn/discriminator"], module) == {"discriminator"}
    (slope,) = torch.autograd.grad(terms["gabn/confusion"], weight)
    weight.data += 1e-9 * slope / slope.norm()
    rise = terms_of(module)["gabn/confusion"] - terms["gabn/confusion"]
    assert rise.item() / 1e-9 == pytest.approx(slope.norm().item(), rel=1e-3)


@pytest.mark.parametrize("side", [1, 3, 4])
def test_gabns_patches_surround_the_highest_pixels(side):
    maps, expected = torch.rand(5, 1, 9, 9), torch.zeros(5, 1, 9, 9, dtype=torch.bool)
    for face, values in enumerate(maps):
        for peak in values.flatten().argsort()[-3:].tolist():
            top, left = (at - side // 2 for at in divmod(peak, 9))
            expected[face, 0, max(top, 0) : top + side, max(left, 0) : left + side] = True
    assert torch.equal(patches_at_peaks(maps, 3, side), expected)


def test_gabn_also_trains_on_the_face_without_its_most_telling_place():
    module = tiny.module(("gabn", {"patches": 1, "patch_size": 1 / 16})).eval()
    batch = Batches(module.faces, 16)[ROWS]
    images = network_input(batch.image).requires_grad_()
    maps = gradient_attention(module.step(images, batch, 0.5))
    erased = module.step(images * (maps < 1), batch, 0.5).identity_losses().mean()
    terms = terms_of(module)
    torch.testing.assert_close(terms["gabn/erased"], erased / 2)
    whole = module.step(images, batch, 0.5).identity_losses().mean()
    torch.testing.assert_close(terms["loss"], whole / 2)
    assert not torch.allclose(whole, erased)


def test_pcts_attention_takes_its_keys_from_the_other_branch():
    attention, own, other = (
        CrossAttention(6, 4, 3),
        torch.randn(2, 6, 3, 3),
        torch.randn(2, 4, 3, 3),
    )
    nn.init.normal_(attention.value.weight)
    query, key, value = (
        maps.view(2, HEADS, -1, 9).mT
        for maps in (attention.query(own), attention.key(other), attention.value(own))
    )
    assert query.shape[-1] == KEY_SIZE
    expected = functional.scaled_dot_product_attention(query, key, value).mT.reshape(own.shape)
    torch.testing.assert_close(attention(own, other), expected)


def test_pct_subtracts_from_both_branches_after_every_stage():
    encoder = tiny.module("pct", backbone=replace(IRESNET, image_size=40)).encoder.eval()
    plain = tiny.module(backbone=replace(IRESNET, image_size=40)).encoder.eval()
    for name, weight in encoder.named_parameters():
        if name.endswith("value.weight"):
            nn.init.normal_(weight, std=0.3)
    group = images = torch.randn(2, 3, 40, 40)
    identity = plain.prelu(plain.bn1(plain.conv1(images)))
    for stage, exchange in zip(plain.stage_ends()[1:], encoder.exchanges, strict=True):
        identity, group = stage(identity), exchange.group_stage(group)
        identity, group = (
            identity - exchange.in_identity(identity, group),
            group - exchange.in_group(group, identity),
        )
    torch.testing.assert_close(encoder(images), plain.neck(identity))
    before = encoder(images)
    nn.init.normal_(encoder.exchanges[0].group_stage[0][0].weight)
    assert not torch.allclose(encoder(images), before)


def test_the_decomposition_moves_a_planted_group_direction_into_the_group_part():
    module = tiny.module(("decomposition", {"group_rank": 1}))
    method, kept = module.strategies["decomposition"], module.encoder.part
    torch.manual_seed(0)  # building the module has drawn from it
    direction, group = functional.normalize(torch.randn(16), dim=0), torch.arange(2000) % 2
    whole = torch.randn(2000, 16) + 3 * (2 * group[:, None] - 1) * direction
    # Four groups' logits would be confused by two; the layers get the planted number.
    method.classifier, method.adversary = nn.Linear(16, 2), nn.Linear(16, 2)
    optimizer = torch.optim.Adam([*method.parameters(), *kept.parameters()], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
    for _ in range(400):
        optimizer.zero_grad()
        sum(method.split_losses(whole[:1000], group[:1000], kept).values()).backward()
        optimizer.step()
        schedule.step()

    def probe(part):
        values = part(whole).detach()
        return (
            LogisticRegression().fit(values[:1000], group[:1000]).score(values[1000:], group[1000:])
        )

    assert probe(method.group_part) > 0.95
    assert probe(kept) < 0.6
    assert torch.linalg.matrix_rank(kept(whole), rtol=1e-4) == 15


def test_the_decomposition_acts_only_in_its_stage_and_on_a_frozen_network():
    module, images = tiny.module("decomposition", "pct"), torch.rand(2, 3, 16, 16)
    encoder = module.encoder.eval()
    assert torch.equal(encoder(images), encoder.base(images))
    module.progress.position.stage = 1
    module.start_epoch()
    torch.testing.assert_close(encoder(images), encoder.part(encoder.base(images)))
    with frozen(module.train(), module.resting()):
        assert not any(layer.training for layer in encoder.base.modules())
        moved = trained_by(terms_of(module)["loss"], module)
    assert moved == {"encoder.part.basis", "encoder.part.coordinates", "head.centres"}


def test_the_decomposition_refuses_to_leave_identity_nothing():
    with pytest.raises(InputError, match="leaves none for identity"):
        tiny.module(("decomposition", {"group_rank": 16}))


@pytest.mark.parametrize("name", ["gac", "pct"])
@pytest.mark.parametrize("backbone", ["small_cnn", "iresnet18", "test_resnet", "test_convnext"])
def test_layers_inside_a_backbone_start_without_effect(name, backbone):
    spec, images = EncoderSpec(backbone, 40, 16, width=16), torch.rand(2, 3, 40, 40)
    adapted, plain = (tiny.module(*names, backbone=spec) for names in ([name], []))
    torch.testing.assert_close(adapted.encoder.eval()(images), plain.encoder.eval()(images))
    sum(terms_of(adapted.train()).values()).backward()
    # Several processes would hang on a weight without a gradient.
    assert all(w.grad is not None for w in adapted.parameters() if w.requires_grad)


@pytest.mark.parametrize("name", ["gac", "pct"])
def test_a_transformer_has_no_maps_to_act_on(name):
    with pytest.raises(
        InputError, match=f"{name} acts on the feature maps .* test_vit offers none"
    ):
        tiny.module(name, backbone=VIT)


@pytest.mark.parametrize("name", ["debface", "gabn"])
def test_a_transformer_learns_from_the_confusion(name):
    module = tiny.module(name, backbone=VIT)
    term = sum(term for key, term in terms_of(module).items() if key.endswith("confusion"))
    assert "encoder.model.blocks.0.attn.qkv.weight" in trained_by(term, module)
