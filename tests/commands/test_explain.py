from dataclasses import asdict

import numpy as np
import pytest
import torch

from mitigate.commands.config import compose_settings
from mitigate.commands.main import main
from mitigate.explain.explanation import Explanation
from mitigate.explain.settings import ExplainSettings
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import CHECKPOINT_FORMAT, build_encoder

FACES = [
    "benchmark=synthetic",
    "benchmark.synthetic.people_per_group=20",
    "benchmark.synthetic.images_per_person=2",
    "benchmark.synthetic.pairs_per_fold=1",
    "workers=0",
]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    spec = EncoderSpec("small_cnn", 32, 16, width=4)
    weights = build_encoder(spec).state_dict(prefix="encoder.")
    about = {"format": CHECKPOINT_FORMAT, "encoder": asdict(spec)}
    torch.save({"mitigate": about, "state_dict": weights}, "model (1).ckpt")
    return "model=model (1).ckpt"


def test_writes_maps_a_figure_and_a_report(model, tmp_path, capsys):
    assert (
        main(["explain", model, *FACES, "method=exact", "images_per_group=6", "reference=B"]) == 0
    )
    (folder,) = (tmp_path / "explanations").iterdir()
    written = {path.name for path in folder.iterdir()}
    assert written == {"maps.npz", "damv.png", "report.html", "settings.json"}
    with np.load(folder / "maps.npz") as maps:
        difference = np.abs(maps["amv/A"] - maps["amv/B"])
        np.testing.assert_allclose(maps["damv/A"], (difference + difference[:, ::-1]) / 2)
        assert maps["mam/B"].shape == (32, 32)
        assert "damv/B" not in maps
        assert f"{maps['damv/A'].mean():.4f}" in capsys.readouterr().out
    assert {group.faces for group in Explanation.load(folder / "maps.npz").groups.values()} == {6}


def test_several_benchmarks_get_a_folder_each(model, real_data, tmp_path):
    both = ["benchmark=[rfw,synthetic]", f"benchmark.rfw.root={real_data / 'lfw-gender/test'}"]
    assert main(["explain", model, *both, *FACES[1:], "images_per_group=12", "out=here"]) == 0
    found = Explanation.load(tmp_path / "here/rfw/maps.npz")
    assert (found.reference, found.settings.probes, found.fidelity.faces) == ("Male", 1, 8)
    assert Explanation.load(tmp_path / "here/synthetic/maps.npz").synthetic


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs faces"),
        ([*FACES, "reference=007"], "reference '007'"),
        ([*FACES, "layer=layer9"], "layer 'layer9'"),
        ([*FACES, "images_per_group=many"], "images_per_group"),
    ],
)
def test_a_wrong_setting_is_one_message_and_leaves_nothing(model, words, message, tmp_path, capsys):
    assert main(["explain", model, *words]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "explanations").exists()


def test_a_runs_report_is_not_overwritten(model, tmp_path):
    (tmp_path / "report.html").write_text("the run's")
    assert main(["explain", model, *FACES, "out=."]) == 1
    assert (tmp_path / "report.html").read_text() == "the run's"


def test_the_commands_defaults_are_the_librarys_but_for_probes():
    defaults = asdict(ExplainSettings(probes=None))
    assert defaults.items() <= compose_settings("explain", ["model=any"]).items()
