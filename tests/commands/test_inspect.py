import json
from importlib.resources import files

import pytest

from mitigate.commands.main import main
from tests.face_files import write_images
from tests.recordio_writer import write_bupt_recordio

PATHS = ["A/ann/1.png", "A/ann/2.png", "A/bob/1.png", "[red]B/cat/1.png"]
CONFIGS = [
    (group, path.name.removesuffix(".yaml"))
    for group in ("data", "benchmark")
    for path in sorted(files("mitigate.conf").joinpath(group).iterdir(), key=str)
    if path.name not in ("none.yaml", "synthetic.yaml")
]


def inspect(tmp_path, *words):
    status = main(["inspect", *words, f"out={tmp_path / 'out'}"])
    return status, json.loads((tmp_path / "out/inspect.json").read_text())


def test_counts_overlap_and_lowest_fmr(tmp_path, capsys):
    train = write_images(tmp_path / "train", ["A/ann/1.png", "A/zoe/1.png"])
    test = write_images(tmp_path / "Données(1)", PATHS)
    words = ["data=folder", f"data.root={train}", "benchmark=folder"]
    status, record = inspect(tmp_path, *words, f"benchmark.folder.root={test}")
    assert (status, record["shared_people"]) == (0, {"folder": 1})
    counts = record["sets"]["folder"]["attributes"]["group"]["groups"]["A"]
    assert counts == {"images": 3, "people": 2, "genuine": 1, "impostor": 2, "listed_pairs": None}
    printed = capsys.readouterr().out
    assert "5.0e-01" in printed
    assert "[red]B" in printed


def test_every_problem_is_listed_with_the_counts(tmp_path, capsys):
    root = write_images(tmp_path / "set", PATHS, size=250)
    for path in PATHS[:2]:
        (root / path).write_bytes(b"")
    words = ["data=folder", f"data.root={root}", "benchmark=rfw", "benchmark.rfw.root=nowhere"]
    status, record = inspect(tmp_path, *words)
    assert (status, len(record["problems"]), record["sets"]["data"]["images"]) == (1, 4, 4)
    printed = capsys.readouterr().out
    for expected in (*PATHS[:2], "has no landmarks", "nowhere does not exist"):
        assert expected in printed


@pytest.mark.parametrize("name", ["bupt_balanced", "bupt_global"])
def test_bupt_configs_read_recordio(tmp_path, name):
    root = write_bupt_recordio(tmp_path / "bupt", 8, 2, 16)
    status, record = inspect(tmp_path, f"data={name}", f"data.root={root}")
    assert status == 0
    assert record["sets"]["data"]["attributes"]["group"]["groups"]["Indian"]["people"] == 2


@pytest.mark.parametrize(("group", "name"), CONFIGS)
def test_every_config_reaches_its_reader_and_names_a_wrong_path(group, name, capsys):
    key = "path" if name in ("manifest", "bin") else "root"
    prefix = "data" if group == "data" else f"benchmark.{name}"
    assert main(["inspect", f"{group}={name}", f"{prefix}.{key}=nowhere"]) == 1
    assert "nowhere does not exist" in capsys.readouterr().err


def test_nothing_to_inspect(capsys):
    assert main(["inspect"]) == 1
    assert "name something to check" in capsys.readouterr().err


def test_ages_are_counted_in_the_bins_that_an_audit_uses(tmp_path):
    rows = [f"{age}.png,{age},{age}" for age in range(20, 32)]
    root = write_images(tmp_path / "faces", [row.split(",")[0] for row in rows])
    (root / "faces.csv").write_text("\n".join(["path,identity,age", *rows]))
    words = [f"benchmark.manifest.path={root}/faces.csv", "benchmark.manifest.aligned=true"]
    _, record = inspect(tmp_path, "benchmark=manifest", *words)
    groups = record["sets"]["manifest"]["attributes"]["age"]["groups"]
    assert [counts["impostor"] for counts in groups.values()] == [3, 3, 3, 3]
