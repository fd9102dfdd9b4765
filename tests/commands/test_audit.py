import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mitigate.commands.main import main
from mitigate.models.encoder import EncoderSpec
from mitigate.models.loading import CHECKPOINT_FORMAT, build_encoder

QUICK = ["draws=200", "fmr=0.1"]
SYNTHETIC = ["benchmark=synthetic", "benchmark.synthetic.people_per_group=20"]


@pytest.fixture(autouse=True)
def scratch_folder_and_no_charts(tmp_path, monkeypatch):
    """Drawing takes longer than these audits, and has its own tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mitigate.report.audit.audit_section", lambda audit, heading: heading)


@pytest.fixture
def scores():
    random = np.random.default_rng(0)
    genuine, rows = np.tile([0, 1], 400), np.arange(800)
    columns = {
        "score": random.normal(0.2 + 0.3 * genuine, 0.1),
        "label": genuine,
        "group": np.where(rows < 400, "Données", "007"),
        "age": 20 + rows // 2 % 40,
    }
    lines = [",".join(map(str, row)) for row in (columns, *zip(*columns.values(), strict=True))]
    Path("scores (1).csv").write_text("\n".join(lines), encoding="utf-8")
    return columns


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One network as a checkpoint, and as an ONNX file with its batch axis fixed at 3."""
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    spec = EncoderSpec("small_cnn", image_size=32, embedding_size=32, width=4)
    encoder = build_encoder(spec)
    for _ in range(20):  # so that batch norm holds statistics, and the faces' scores spread out
        encoder(torch.randn(8, 3, 4, 4).repeat_interleave(8, 2).repeat_interleave(8, 3))
    stored = {"format": CHECKPOINT_FORMAT, "encoder": asdict(spec)}
    weights = encoder.state_dict(prefix="encoder.")
    torch.save({"mitigate": stored, "state_dict": weights}, folder / "net.ckpt")
    torch.onnx.export(encoder.eval(), (torch.zeros(3, 3, 32, 32),), folder / "net.onnx")
    return folder


def audit(*words, out="out"):
    assert main(["audit", *words, f"out={out}"]) == 0
    return json.loads(Path(out, "audit.json").read_text())


def errors(result, attribute="group"):
    groups = result["attributes"][attribute]["operating_points"][0]["groups"]
    return {name: (g["false_matches"], g["false_non_matches"]) for name, g in groups.items()}


def test_a_given_threshold_counts_what_a_plain_loop_counts(scores, capsys):
    wrong = (scores["score"] >= 0.37) != scores["label"]
    expected = {
        name: tuple(
            (wrong & (scores["group"] == name) & (scores["label"] == k)).sum() for k in (0, 1)
        )
        for name in ("007", "Données")
    }
    assert errors(audit("scores=scores (1).csv", "threshold=0.37", *QUICK)) == expected
    assert f"{expected['007'][1]} of 200" in capsys.readouterr().out
    assert json.loads(Path("out/settings.json").read_text())["settings"]["threshold"] == 0.37


def test_a_reference_group_sets_the_threshold(scores):
    result = audit("scores=scores (1).csv", "policy=reference", "reference_group=007", *QUICK)
    assert errors(result)["007"][0] == 20


def test_attributes_are_binned_and_crossed(scores):
    result = audit("scores=scores (1).csv", "attributes=[group,age]", "bins.age=30", *QUICK)
    assert list(result["attributes"]) == ["group", "age", "group × age"]
    groups = result["attributes"]["age"]["groups"]
    assert {name: g["genuine"] for name, g in groups.items()} == {
        "under 30": 100,
        "30 and over": 300,
    }


def test_the_default_folder_is_shared_only_by_equal_audits(scores):
    def folders(*words):
        assert main(["audit", "scores=scores (1).csv", *QUICK, *words]) == 0
        return len(list(Path("audits").glob("scores-1-*/audit.json")))

    assert [folders(), folders(), folders("threshold=0.4")] == [1, 1, 2]
    file = Path("scores (1).csv")
    file.write_bytes(file.read_bytes() + b"\n0.1,1,007,20")
    assert folders() == 3


@pytest.mark.parametrize("name", ["report.html", "audit.json", "settings.json"])
def test_out_replaces_no_file_of_another_command(scores, capsys, name):
    Path("run").mkdir()
    Path("run", name).write_text("[]")
    assert main(["audit", "scores=scores (1).csv", "out=run"]) == 1
    assert "was not written by mitigate audit" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path("run").iterdir()} == {name: "[]"}


def test_out_replaces_an_earlier_audit(scores):
    assert audit("scores=scores (1).csv", *QUICK) != audit(
        "scores=scores (1).csv", *QUICK, "seed=1"
    )


def test_insightface_weights_are_audited():
    torch.manual_seed(0)
    torch.save(build_encoder(EncoderSpec("iresnet18", embedding_size=8)).state_dict(), "r18.pth")
    rows = ["path,identity,gender"]
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, 112, 112, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(f"{number}.png")
        rows.append(f"{number}.png,{number // 2},f")
    Path("faces.csv").write_text("\n".join(rows))
    result = audit("model=r18.pth", "benchmark=manifest", "benchmark.manifest.path=faces.csv")
    group = result["attributes"]["gender"]["groups"]["f"]
    assert (group["genuine"], group["impostor"]) == (2, 4)


def test_bfws_table_gets_an_audit_for_each_matcher(scores):
    lines = ["p1,p2,att1,att2,id1,id2,label,vgg16,senet50"]
    for row, (score, label) in enumerate(zip(scores["score"], scores["label"], strict=True)):
        people = f"{row % 40},{(row + 1 - label) % 40}"
        lines.append(f"a.jpg,b.jpg,all,all,{people},{label},{score},{label}")
    Path("bfw.csv").write_text("\n".join(lines))
    assert main(["audit", "scores=bfw.csv", "threshold=0.4", "out=out", *QUICK]) == 0
    vgg, senet = (json.loads(Path(f"out/{x}/audit.json").read_text()) for x in ("vgg16", "senet50"))
    assert errors(senet) == {"all": (0, 0)} != errors(vgg)
    assert "bfw.csv: senet50" in Path("out/report.html").read_text()


def test_scores_need_neither_torch_nor_lightning(scores):
    script = (
        "import sys; from mitigate.commands.main import main;"
        "code = main(['audit', 'scores=scores (1).csv', 'out=out', 'draws=200']);"
        "sys.exit(code or sorted({'torch', 'pytorch_lightning'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "<img" in Path("out/report.html").read_text()


def test_onnx_and_its_pytorch_original_give_the_same_audit(models):
    def largest_gap(result):
        return np.abs(np.subtract(*([*errors(x).values()] for x in (result, original)))).max()

    original = audit(f"model={models}/net.ckpt", *SYNTHETIC, *QUICK)
    exported = audit(f"model={models}/net.onnx", *SYNTHETIC, *QUICK)
    assert original["synthetic"]
    # The runtimes round differently, which may move a pair across the threshold.
    assert largest_gap(exported) <= 1
    assert exported["finding"] == original["finding"]
    ours, theirs = (x["attributes"]["group"] for x in (exported, original))
    for name, group in theirs["groups"].items():
        for key in ("accuracy", "eer", "auc", "d_prime"):
            assert ours["groups"][name][key] == pytest.approx(group[key], abs=1e-3)
    assert "RGB as (pixel − 127.5) / 127.5" in exported["notes"][-1]
    swapped = audit(f"model={models}/net.onnx", "onnx.channels=bgr", *SYNTHETIC, *QUICK)
    assert largest_gap(swapped) > 10


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give one of"),
        (["scores=scores (1).csv", "embeddings=a.npz"], "give one of"),
        (["scores=absent.csv"], "does not exist"),
        (["scores=a.npz"], "write embeddings="),
        (["model=a.onnx"], "a model needs faces"),
        (["embeddings=[a.npz,b.npz]"], "takes one path"),
        (["scores=scores (1).csv", "benchmark=synthetic"], "goes with model="),
        (["scores=scores (1).csv", "columns.distance=score"], "wrong way"),
        (["scores=scores (1).csv", "attributes=race"], "no column is named 'race'"),
        (["scores=scores (1).csv", "fmr=5"], "between 0 and 1"),
        (["scores=scores (1).csv", "out=scores (1).csv/audit"], "cannot write"),
    ],
)
def test_a_fault_gets_one_line_and_leaves_nothing(scores, capsys, words, message):
    assert main(["audit", *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("audits").exists()


def test_rfw_in_one_file_per_group_gives_the_published_counts(real_data):
    rows = [row.split(",") for row in (real_data / "rfw-scores/balanced34.csv").read_text().split()]
    published = {
        "African": (254, 197),
        "Asian": (91, 349),
        "Caucasian": (51, 238),
        "Indian": (190, 192),
    }
    for name in published:
        own = [f"{row[0]};{row[1]}".replace(".", ",") for row in rows if row[2] == name]
        Path(f"{name}.csv").write_text("\n".join(["Score;Label", *own]))
    files = ",".join(f"{name}.csv" for name in published)
    assert errors(audit(f"scores=[{files}]", "threshold=0.36585384607315063", *QUICK)) == published


def test_london_by_ethnicity_and_gender_claims_nothing_of_tiny_groups(real_data, models):
    result = audit(
        f"model={models}/net.ckpt",
        "benchmark=manifest",
        f"benchmark.manifest.path={real_data}/london/manifest.csv",
        "attributes=[ethnicity,gender]",
        "draws=200",
    )
    crossed = result["attributes"]["ethnicity × gender"]
    tiny = {name for name, group in crossed["groups"].items() if group["people"] < 10}
    assert len(tiny) >= 6
    for point in crossed["operating_points"]:
        for gap in point["gaps"].values():
            for pair in gap["comparisons"]:
                assert pair["verdict"] != "shown" or not tiny & {pair["worse"], pair["better"]}
        for rates in point["groups"].values():
            assert [0, 0] not in (rates["fmr_interval"], rates["fnmr_interval"])
