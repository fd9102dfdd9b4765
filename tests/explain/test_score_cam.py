import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from datamodules.errors import InputError
from mitigate.explain.layers import as_maps, find_layer
from mitigate.explain.score_cam import VARIANTS, activation_maps, enlarge, exact_maps
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import build_encoder
from mitigate.scoring.embed import EmbedSettings

SIZE = 48
CPU = EmbedSettings(SIZE, torch.device("cpu"))


def encoder_and_images(name, size=SIZE):
    """Batch norm has seen data, so that the output depends on the input as a trained one's does."""
    torch.manual_seed(0)
    encoder = build_encoder(EncoderSpec(name, size, 16, width=16))
    images = functional.interpolate(torch.rand(8, 3, 6, 6) * 2 - 1, size, mode="bilinear")
    for module in encoder.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        encoder(images)
    return encoder.eval(), images[:2]


@torch.no_grad()
def our_maps(encoder, images, variant):
    layer = find_layer(encoder, None, EmbedSettings(images.shape[-1], images.device))
    coarse = exact_maps(encoder, layer.see(encoder, images), 13, VARIANTS[variant])
    return activation_maps(coarse, images.shape[-1])


@pytest.mark.parametrize("variant", ["cosine", "original"])
@pytest.mark.parametrize("name", ["iresnet18", "small_cnn"])
@torch.no_grad()
def test_matches_score_cam_written_as_a_plain_loop(name, variant):
    encoder, images = encoder_and_images(name)
    for image, found in zip(images[:, None], our_maps(encoder, images, variant), strict=True):
        whole, total = encoder(image)[0], 0
        for channel in functional.interpolate(encoder.trunk(image), SIZE, mode="bilinear")[0]:
            if channel.max() > channel.min():
                mask = (channel - channel.min()) / (channel.max() - channel.min())
                output = encoder(image * mask)[0]
                if variant == "cosine":
                    total += channel * (output @ whole) / output.norm() / whole.norm()
                else:
                    total += channel * output.softmax(0)[whole.argmax()]
        total = total.relu()
        expected = (total - total.min()) / (total.max() - total.min())
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "size"), [("iresnet18", 48), ("test_resnet", 96), ("test_vit", 48)]
)
def test_matches_pytorch_grad_cam(name, size):
    peer = pytest.importorskip("pytorch_grad_cam")
    encoder, images = encoder_and_images(name, size)
    found = our_maps(encoder, images, "grad_cam")
    layer = find_layer(encoder, None, EmbedSettings(size, images.device)).module

    def patches(tokens):
        return tokens[:, 1:].reshape(len(tokens), 3, 3, -1).permute(0, 3, 1, 2)

    with peer.ScoreCAM(encoder, [layer], patches if name == "test_vit" else None) as score_cam:
        expected = score_cam(images, targets=None)
    assert expected.std() > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("align_corners", [False, True])
def test_enlarging_is_bilinear_under_autocast_and_keeps_a_flat_map_flat(align_corners):
    maps = torch.randn(3, 7, 6, generator=torch.Generator().manual_seed(0))
    maps[0] = 0.3
    with torch.autocast("cpu", torch.bfloat16):
        found = enlarge(maps, 45, align_corners)
    expected = functional.interpolate(maps[None], 45, mode="bilinear", align_corners=align_corners)
    torch.testing.assert_close(found, expected[0])
    assert len(found[0].unique()) == 1


def test_no_pass_holds_more_than_a_batch():
    encoder, images = encoder_and_images("iresnet18")
    sizes = []
    encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    our_maps(encoder, images, "cosine")
    assert max(sizes) == 13
    assert sum(sizes) == len(images) * (1 + 128)


@pytest.mark.parametrize(
    ("name", "expected", "side"),
    [
        ("iresnet18", "layer4", 4),
        ("small_cnn", "layers", 8),
        ("test_resnet", "model.layer4", 2),
        ("test_vit", "model.blocks.5.norm1", 4),
    ],
)
def test_default_layer(name, expected, side):
    encoder, images = encoder_and_images(name, 64)
    layer = find_layer(encoder, None, EmbedSettings(64, images.device))
    assert layer.name == expected
    assert layer.see(encoder, images).activations.shape == (2, layer.channels, side, side)


def test_tokens_and_channels_last_maps_keep_their_place():
    maps = torch.rand(2, 5, 3, 3)
    tokens = torch.cat([torch.zeros(2, 2, 5), maps.flatten(2).transpose(1, 2)], dim=1)
    assert torch.equal(as_maps(tokens), maps)
    assert torch.equal(as_maps(maps.permute(0, 2, 3, 1)), maps)


def test_a_layer_is_read_before_the_next_overwrites_it():
    encoder, images = encoder_and_images("small_cnn")
    assert find_layer(encoder, "layers.6.1", CPU).see(encoder, images).activations.min() < 0


@pytest.mark.parametrize("name", ["layer5", "fc"])
def test_a_layer_without_a_map_is_refused_with_a_hint(name):
    with pytest.raises(InputError, match=f"layer '{name}'.*try "):
        find_layer(encoder_and_images("iresnet18")[0], name, CPU)
