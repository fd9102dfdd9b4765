import os

import pytest
import torch

from datamodules.errors import InputError
from mitigate.models.encoder import EncoderSpec
from mitigate.models.iresnet import MIN_WIDTH
from mitigate.models.loading import build_encoder, load_encoder


# The counts of insightface's arcface_torch networks.
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("iresnet18", 24_025_600),
        ("iresnet34", 34_139_328),
        ("iresnet50", 43_590_848),
        ("iresnet100", 65_156_160),
    ],
)
def test_iresnets_have_the_published_size(name, parameters):
    with torch.device("meta"):
        encoder = build_encoder(EncoderSpec(name))
    assert sum(p.numel() for p in encoder.parameters()) == parameters


@pytest.mark.parametrize("prefix", ["", "module."])
def test_insightface_weights_name_their_own_architecture(tmp_path, prefix):
    original = build_encoder(EncoderSpec("iresnet18", embedding_size=32)).eval()
    weights = original.state_dict()
    assert {"layer2.0.downsample.1.running_var", "layer4.1.prelu.weight", "features.bias"} < {
        *weights
    }
    torch.save({prefix + key: value for key, value in weights.items()}, tmp_path / "backbone.pth")
    images = torch.rand(1, 3, 112, 112)
    assert torch.equal(load_encoder(tmp_path / "backbone.pth")(images), original(images))


@pytest.mark.parametrize("name", ["resnet10t", "test_vit", "test_convnext", "small_cnn"])
def test_any_backbone_gives_embeddings_of_the_asked_size(name):
    encoder = build_encoder(EncoderSpec(name, image_size=64, embedding_size=24, width=16))
    assert encoder(torch.rand(2, 3, 64, 64)).shape == (2, 24)


@pytest.mark.parametrize("name", ["resnet188", "hf-hub:someone/model"])
def test_an_unknown_backbone_is_named(name):
    with pytest.raises(InputError, match=f"unknown backbone '{name}'"):
        build_encoder(EncoderSpec(name))


def test_a_checkpoint_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weights": MakesAFolder()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="more than tensors"):
        load_encoder(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_the_narrowest_iresnet_has_the_gradients_of_float64_and_a_narrower_is_refused():
    def shortcut_gradient(dtype):
        torch.manual_seed(0)
        encoder = build_encoder(EncoderSpec("iresnet18", 32, 8, width=MIN_WIDTH))
        block = encoder.layer1[0].downsample[0].to(dtype, memory_format=torch.channels_last)
        maps = torch.randn(16, MIN_WIDTH, 32, 32).to(dtype, memory_format=torch.channels_last)
        return torch.autograd.grad(block(maps).square().mean(), block.weight)[0].double()

    found, expected = map(shortcut_gradient, (torch.float32, torch.float64))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-6)
    with pytest.raises(InputError, match="width of 16 or more"):
        build_encoder(EncoderSpec("iresnet18", width=15))
