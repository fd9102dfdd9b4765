from dataclasses import asdict

import pytest
import timm
import torch

from datamodules.errors import InputError
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import CHECKPOINT_FORMAT, build_encoder
from mitigate.models.onnx_metadata import PixelFormat
from mitigate.models.sources import embed_settings, open_model
from tests.face_files import write_text


def test_opens_a_run_folder(tmp_path):
    spec = EncoderSpec("small_cnn", image_size=32, embedding_size=8, width=4)
    original = build_encoder(spec).eval()
    stored = {
        "mitigate": {"format": CHECKPOINT_FORMAT, "encoder": asdict(spec)},
        "state_dict": original.state_dict(prefix="encoder."),
    }
    (tmp_path / "checkpoints").mkdir()
    torch.save(stored, tmp_path / "checkpoints/last.ckpt")
    encoder, image_size = open_model(tmp_path)
    images = torch.randn(2, 3, image_size, image_size)
    assert torch.equal(encoder(images), original(images))
    with pytest.raises(InputError, match="takes 32 pixels"):
        open_model(tmp_path, image_size=64)
    with pytest.raises(InputError, match="apply only to an"):
        open_model(tmp_path, pixels=PixelFormat("bgr"))


@pytest.mark.parametrize(
    ("file", "model"), [("seed0/checkpoints/last.ckpt", "seed0"), ("model.onnx", "model.onnx")]
)
def test_the_folder_of_a_sweep_or_an_export_points_to_a_model_in_it(tmp_path, file, model):
    write_text(tmp_path / file, "")
    with pytest.raises(InputError, match=f"such as {tmp_path / model}.$"):
        open_model(tmp_path)


def test_a_timm_model_gives_its_pooled_pretrained_features(monkeypatch):
    published = timm.create_model("test_resnet.r160_in1k", num_classes=0).eval()
    requests = []

    def download(name, pretrained, **_):
        requests.append((name, pretrained))
        return published

    monkeypatch.setattr(timm, "create_model", download)
    encoder, image_size = open_model("timm/test_resnet.r160_in1k")
    assert (requests, image_size) == ([("test_resnet.r160_in1k", True)], 160)
    assert not published.training
    pixels = torch.rand(2, 3, 160, 160)
    mean, std = (torch.tensor(published.pretrained_cfg[x]).view(3, 1, 1) for x in ("mean", "std"))
    torch.testing.assert_close(encoder(2 * pixels - 1), published((pixels - mean) / std))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("timm/resnet81", "Did you mean"),
        ("timm/resnet18.no_such_tag", "no_such_tag"),
        ("absent.onnx", "does not exist"),
        ("absent", "does not exist: .* timm/NAME"),
    ],
)
def test_unknown_models(model, message):
    with pytest.raises(InputError, match=message):
        open_model(model)


@pytest.mark.parametrize("fault", [{"device": "cuda:99"}, {"batch_size": 0}, {"workers": "many"}])
def test_refuses_bad_embedding_settings(fault):
    with pytest.raises(InputError, match=next(iter(fault))):
        embed_settings({"device": "cpu", "batch_size": 8, "workers": None} | fault, 112)
