import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn

from datamodules.batches import network_input
from datamodules.errors import InputError
from mitigate.models.onnx_encoder import OnnxEncoder
from mitigate.models.onnx_metadata import Metadata, PixelFormat
from mitigate.models.sources import open_model

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 4, 4, 3), dtype=np.uint8)
PLANES = PIXELS.transpose(0, 3, 1, 2).astype(float)


@pytest.fixture
def echo(tmp_path):
    """An ONNX model whose embedding is the input that it was given."""

    def write(shape, dtype=TensorProto.FLOAT, last="Flatten"):
        graph = helper.make_graph(
            [
                helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
                helper.make_node(last, ["floats"], ["y"]),
            ],
            "echo",
            [helper.make_tensor_value_info("x", dtype, shape)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        )
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
        onnx.save(model, tmp_path / "echo.onnx")
        return tmp_path / "echo.onnx"

    return write


def assert_given(encoder, expected):
    given = encoder(network_input(torch.from_numpy(PIXELS)))
    np.testing.assert_allclose(given, expected.reshape(5, -1), atol=1e-4)


@pytest.mark.parametrize("batch", ["n", None, 1, 2, 8])
def test_any_batch_axis(echo, batch):
    assert_given(OnnxEncoder(echo([batch, 3, 4, 4]), PixelFormat()), PLANES / 127.5 - 1)


def test_channel_order_and_scaling(echo):
    encoder = OnnxEncoder(echo(["n", 3, 4, 4]), PixelFormat("bgr", [100, 110, 120], 50))
    assert_given(encoder, (PLANES[:, ::-1] - np.reshape([100, 110, 120], (3, 1, 1))) / 50)


def test_bytes_with_channels_last(echo):
    path = echo(["n", 4, 4, 3], TensorProto.UINT8)
    assert_given(OnnxEncoder(path, PixelFormat(mean=0, std=1)), PIXELS)
    with pytest.raises(InputError, match="unscaled"):
        OnnxEncoder(path, PixelFormat())


def test_image_size(echo):
    assert OnnxEncoder(echo([1, 3, 4, 4]), PixelFormat()).image_size == 4
    assert OnnxEncoder(echo([1, 3, "h", "w"]), PixelFormat()).image_size == 112
    assert OnnxEncoder(echo([1, 3, "h", "w"]), PixelFormat(), 64).image_size == 64
    with pytest.raises(InputError, match="image_size"):
        OnnxEncoder(echo([1, 3, 4, 4]), PixelFormat(), 64)


def test_a_narrow_input_gets_the_columns_that_put_the_eyes_on_its_own_template(echo):
    encoder = OnnxEncoder(echo([1, 3, 112, 96]), PixelFormat(mean=0, std=1))
    column = torch.arange(112, dtype=torch.uint8)[:, None].expand(1, 112, 112, 3)
    given = encoder(network_input(column)).reshape(3, 112, 96)[0, 0]
    # The left eye's x in the published templates for 96 and for 112 columns.
    assert np.interp(30.2946, np.arange(96), given) == pytest.approx(38.2946, abs=1e-3)
    assert encoder.image_size == 112


class Squeezed(nn.Sequential):
    def forward(self, images):
        return super().forward(images).squeeze()


def exported(path, training):
    torch.manual_seed(0)
    network = Squeezed(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(32, 16))
    mode = torch.onnx.TrainingMode.TRAINING if training else torch.onnx.TrainingMode.EVAL
    settings = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "do_constant_folding": False}
    example = (torch.randn(2, 3, 8, 8),)
    torch.onnx.export(network, example, path, dynamo=False, training=mode, **settings)
    return network.eval()


@pytest.mark.filterwarnings("ignore")
def test_a_network_must_be_exported_in_eval_mode(tmp_path):
    path = tmp_path / "model.onnx"
    network = exported(path, training=False)
    for images in torch.rand(4, 3, 8, 8).split([1, 3]):
        expected = network(images).reshape(len(images), 16)
        torch.testing.assert_close(open_model(path).encoder(images), expected)
    exported(path, training=True)
    with pytest.raises(InputError, match="rest of its batch"):
        open_model(path)


def test_refuses_what_is_no_face_encoder(echo, tmp_path):
    for shape in (["n", 12], ["n", 1, 4, 4]):
        with pytest.raises(InputError, match="one batch of colour images"):
            OnnxEncoder(echo(shape), PixelFormat())
    with pytest.raises(InputError, match="one embedding a face"):
        OnnxEncoder(echo(["n", 3, 4, 4], last="Identity"), PixelFormat())(torch.zeros(2, 3, 4, 4))
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="cannot load"):
        OnnxEncoder(tmp_path / "text.onnx", PixelFormat())


@pytest.mark.parametrize(
    "fault", [{"channels": "gbr"}, {"mean": [1, 2]}, {"mean": "x"}, {"std": 0}, {"std": 0.229}]
)
def test_refuses_bad_pixel_formats(fault):
    with pytest.raises(InputError, match=f"onnx.{next(iter(fault))}"):
        PixelFormat(**fault)


def described(path, text):
    model = onnx.load(path)
    helper.set_model_props(model, {"mitigate": text})
    onnx.save(model, path)
    return path


def test_a_file_may_record_its_pixels_and_size(echo):
    pixels = PixelFormat("bgr", [100, 110, 120], 50)
    record = Metadata(backbone="", image_size=4, pixels=pixels, sums_mirror=False, calibrator=None)
    encoder = OnnxEncoder(described(echo(["n", 3, "h", "w"]), record.entries()["mitigate"]))
    assert encoder.image_size == 4
    assert_given(encoder, (PLANES[:, ::-1] - np.reshape([100, 110, 120], (3, 1, 1))) / 50)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": "1"}', '{"format": 2}'])
def test_refuses_metadata_that_it_cannot_read(echo, text):
    with pytest.raises(InputError, match="later release" if "2" in text else "damaged"):
        OnnxEncoder(described(echo(["n", 3, 4, 4]), text))
