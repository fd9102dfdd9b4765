import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from datamodules.errors import InputError
from datamodules.synthetic import synthetic_benchmark
from mitigate import exporting
from mitigate.calibration.fitted import fit
from mitigate.calibration.origin import signature
from mitigate.calibration.storage import save
from mitigate.commands.main import main
from mitigate.fairness.scalars import audit_scalars
from mitigate.models.encoder import EncoderSpec
from mitigate.models.iresnet import MIN_WIDTH
from mitigate.models.loading import CHECKPOINT_FORMAT, build_encoder, load_encoder
from mitigate.scoring.embed import EmbedSettings, embed
from tests.calibrators.people import calibrator

SYNTHETIC = ["benchmark=synthetic", "benchmark.synthetic.people_per_group=20"]
EMBEDDING = EmbedSettings(32, torch.device("cpu"))


def network(name="small_cnn", seed=0, image_size=32, embedding_size=32):
    torch.manual_seed(seed)
    width = 4 if name == "small_cnn" else MIN_WIDTH
    encoder = build_encoder(EncoderSpec(name, image_size, embedding_size, width=width))
    with torch.no_grad():
        for _ in range(20):  # so that batch norm holds statistics
            coarse = torch.rand(8, 3, 4, 4) * 2 - 1
            encoder(torch.nn.functional.interpolate(coarse, image_size))
    return encoder.eval()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three models, calibrators for the first, and its export with one of them."""
    folder = tmp_path_factory.mktemp("secret place")
    nets = {"net": network(), "other": network(seed=1), "short": network(embedding_size=8)}
    for name, encoder in nets.items():
        stored = {"format": CHECKPOINT_FORMAT, "encoder": asdict(encoder.spec)}
        weights = encoder.state_dict(prefix="encoder.")
        torch.save({"mitigate": stored, "state_dict": weights}, folder / f"{name}.ckpt")
    faces = embed(nets["net"], synthetic_benchmark(seed=1), EMBEDDING)
    method = calibrator("centroid_fairness", steps=30, learning_rate=1e-3)
    fitted = fit(method, faces, name="centroid_fairness")
    save(replace(fitted, signature=signature(nets["net"], EMBEDDING)), folder / "map")
    save(fitted, folder / "unsigned")
    save(fit(calibrator("beta"), faces, name="beta"), folder / "beta")
    words = [f"model={folder}/net.ckpt", f"calibration={folder}/map", f"out={folder}/folded"]
    assert main(["export", *words]) == 0
    return folder


@pytest.fixture(autouse=True)
def scratch_folder_and_no_charts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mitigate.report.audit.audit_section", lambda audit, heading: heading)


def audit(*words):
    assert main(["audit", *words, *SYNTHETIC, "draws=200", "fmr=0.1", "out=audit"]) == 0
    return json.loads(Path("audit/audit.json").read_text())


def assert_runs_alike(content, encoder):
    session = onnxruntime.InferenceSession(content)
    for count in (1, 5):
        images = torch.rand(count, 3, encoder.image_size, encoder.image_size) * 2 - 1
        (found,) = session.run(["embeddings"], {"images": images.numpy()})
        np.testing.assert_allclose(found, encoder(images).detach(), rtol=1e-3, atol=1e-3)


def test_a_plain_export_is_the_encoder_and_is_audited_alike(files):
    assert main(["export", f"model={files}/net.ckpt"]) == 0
    (path,) = Path("exports").glob("net-*/model.onnx")
    assert_runs_alike(path, load_encoder(files / "net.ckpt"))
    found, expected = audit(f"model={path}"), audit(f"model={files}/net.ckpt")
    assert audit_scalars(found) == pytest.approx(audit_scalars(expected), abs=1e-3, nan_ok=True)
    assert "as it records" in found["notes"][-1]


def test_a_folded_calibrator_is_audited_as_the_model_with_that_calibration(files):
    found = audit_scalars(audit(f"model={files}/folded/model.onnx"))
    expected = audit_scalars(audit(f"model={files}/net.ckpt", f"calibration={files}/map"))
    assert found == pytest.approx(expected, abs=1e-3, nan_ok=True)
    raw = audit_scalars(audit(f"model={files}/net.ckpt"))
    assert found != pytest.approx(raw, abs=1e-2, nan_ok=True)


def test_the_file_describes_its_input_and_nothing_of_this_machine(files):
    content = (files / "folded/model.onnx").read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    (entry,) = model.metadata_props
    assert json.loads(entry.value) == {
        "format": 1,
        "backbone": "small_cnn",
        "image_size": 32,
        "pixels": {"channels": "rgb", "mean": 127.5, "std": 127.5},
        "sums_mirror": True,
        "calibrator": "centroid_fairness",
    }
    for text in ("secret", sys.prefix, str(Path(__file__).parents[2]), '.py"', "stack_trace"):
        assert text.encode() not in content


@pytest.mark.parametrize(
    ("name", "size"), [("iresnet18", 32), ("test_resnet", 32), ("test_vit", 48)]
)
def test_each_kind_of_backbone(name, size):
    encoder = network(name, image_size=size)
    assert_runs_alike(exporting.export_onnx(encoder).content, encoder)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("", "add model="),
        ("model=@/net.ckpt out=net.onnx", "out takes a folder"),
        ("model=@/folded/model.onnx", "takes a PyTorch model"),
        ("model=@/net.ckpt calibrator=agenda", "fits nothing"),
        ("model=@/net.ckpt calibration=@/beta", "beta rescores pairs"),
        ("model=@/other.ckpt calibration=@/map", "fitted for another model"),
        ("model=@/short.ckpt calibration=@/map check_model=false", "32 values, and these have 8"),
        ("model=@/net.ckpt calibration=@/unsigned", "it takes faces to tell"),
        ("model=@/other.ckpt calibration=@/unsigned benchmark=synthetic", "from another model"),
    ],
)
def test_refusals_name_the_reason_and_write_nothing(files, words, reason, capsys):
    assert main(["export", *(word.replace("@", str(files)) for word in words.split())]) == 1
    assert reason in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_faces_vouch_for_a_calibrator_that_never_saw_its_model(files):
    words = [f"model={files}/net.ckpt", f"calibration={files}/unsigned", *SYNTHETIC, "out=out"]
    assert main(["export", *words]) == 0
    assert Path("out/model.onnx").read_bytes() == (files / "folded/model.onnx").read_bytes()


def test_a_graph_that_differs_from_pytorch_replaces_nothing(files, monkeypatch, capsys):
    path = files / "folded/model.onnx"
    before = path.read_bytes()
    monkeypatch.setattr(exporting, "_trace", lambda *_: onnx.load(path))
    assert main(["export", f"model={files}/net.ckpt", f"out={path.parent}"]) == 1
    assert "differ from PyTorch's" in capsys.readouterr().err
    assert path.read_bytes() == before


def test_anothers_model_file_is_not_replaced(files, capsys):
    Path("model.onnx").write_text("mine")
    assert main(["export", f"model={files}/net.ckpt", "out=."]) == 1
    assert "would be replaced" in capsys.readouterr().err


def test_a_model_that_cannot_be_traced_or_gives_nan_is_refused():
    encoder = network()
    encoder.neck = lambda features: features.flatten(1) * (2 if features.sum() > 0 else 1)
    with pytest.raises(InputError, match="cannot write this model as ONNX"):
        exporting.export_onnx(encoder)
    encoder.neck = lambda features: features.flatten(1) * torch.nan
    with pytest.raises(InputError, match="NaN"):
        exporting.export_onnx(encoder)


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("onnx.channels=bgr", "leave out onnx settings"),
        ("calibration=@/unsigned", "already holds centroid_fairness"),
        ("calibration=@/map", "already holds centroid_fairness"),
    ],
)
def test_an_audit_refuses_what_the_file_contradicts(files, word, reason, capsys):
    words = [f"model={files}/folded/model.onnx", word.replace("@", str(files)), *SYNTHETIC]
    assert main(["audit", *words]) == 1
    assert reason in capsys.readouterr().err
