"""`mitigate train` as a user runs it."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from filelock import FileLock

from datamodules.images import load_images
from mitigate.commands import config
from mitigate.commands.main import main
from mitigate.training.folder import RunFolder
from tests import tiny
from tests.docs import pages
from tests.recordio_writer import write_bupt_recordio

TINY = tiny.OVERRIDES
BENCHMARK = ["benchmark=synthetic", "benchmark.synthetic.people_per_group=20"]


def rows(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def settings(*words):
    return config.compose_settings("train", config.prepare_overrides("train", list(words)))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder_of_faces(tmp_path):
    faces, root = tiny.faces(), tmp_path / "Données (1), lr=0.1"
    for row, image in enumerate(load_images(faces, np.arange(len(faces)), 32)):
        group = faces.group.names[faces.group.codes[row]]
        file = root / group / f"person{faces.identity.codes[row]}" / f"{row}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(cv2.imencode(".jpg", image)[1])
    return root


def test_a_run_leaves_metrics_maps_audits_a_report_and_a_wandb_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for variable in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "wandb"))
    words = [*TINY, *BENCHMARK, "calibrator=faircal"]
    words = [word for word in words if word not in ("benchmark=none", "damv=null")]
    assert main(["train", *words, "logger=wandb", "logger.offline=true"]) == 0
    (path,) = Path("runs").iterdir()
    folder, history = RunFolder(path), rows(path)
    assert str(folder.report) in capsys.readouterr().out
    assert [row["epoch"] for row in history] == ["1", "2"]
    keys = ["std", "ser", "fdr@1e-01", "garbe@1e-01", "ir@1e-01"]
    keys += [f"{key}/D" for key in ("accuracy", "fmr@1e-01", "fnmr@1e-01", "damv", "damv_floor")]
    assert {f"{name}/{key}" for name in ("val", "synthetic") for key in keys} < {*history[0]}
    assert float(history[0]["val/probe_chance"]) == 0.25

    raw, calibrated = (folder.audit("synthetic", name)["attributes"] for name in ("", "faircal"))
    point = raw["group"]["operating_points"][0]
    assert float(history[-1]["synthetic/fnmr@1e-01/D"]) == pytest.approx(
        point["groups"]["D"]["fnmr"]
    )
    assert calibrated["group"]["groups"]["D"]["calibration"]["brier"] > 0
    page = folder.report.read_text()
    assert "after faircal" in page
    assert "synthetic.train" not in page

    (log,) = path.glob(f"wandb/offline-run-*-{folder.record()['id']}/*.wandb")
    assert b"synthetic/damv_floor/D" in log.read_bytes()
    assert len(list(log.parent.glob("files/media/images/synthetic/*.png"))) == 2


@pytest.mark.usefixtures("no_final_audit")
def test_paths_are_taken_literally_and_do_not_name_the_run(folder_of_faces, tmp_path):
    words = ["train", "experiment=demo", *tiny.RECIPE, "data=folder"]
    assert main([*words, f"data.root={folder_of_faces}"]) == 0
    moved = folder_of_faces.rename(tmp_path / "2024_01 ${x}")
    assert main([*words, f"data.root={moved.name}", "workers=1"]) == 0
    assert len(list(Path("runs").iterdir())) == 1


def break_an_image(root):
    for file in (root / "A").glob("*/*.jpg"):
        file.write_bytes(file.read_bytes()[:700])


@pytest.mark.parametrize(
    ("damage", "words", "cause"),
    [
        (shutil.rmtree, [], "Données"),
        (lambda root: (root / "E").mkdir(), [], "the group 'E' is empty"),
        (break_an_image, ["workers=1"], ".jpg"),
        (None, ["strategy=cfip"], "unknown strategy 'cfip'. Choose from: adversarial"),
        (None, ["strategy=[cifp,cifp]"], "selected twice"),
        (None, ["strategy.cifp.strength=2"], "strategy.cifp.strength"),
        (None, ["strategy=cifp", "strategy.cifp.strength=-1"], "strength=-1"),
        (None, ["optimizer.learning_rate=fast"], "learning_rate='fast'"),
        (None, ["data.numbered_per_group=no"], "must be true or false"),
        (None, ["+backbone.pretrained=off"], "must be true or false"),
        (None, ["trainer.deterministic=no"], "must be true or false"),
        (None, ["trainer.max_epoch=3"], "Did you mean trainer.max_epochs?"),
        (None, ["seed=0,1"], "add -m for a sweep"),
        (None, ["trainer.limit_train_batches=0"], "nothing to train"),
        (None, ["trainer.limit_train_batches=0.01"], "limit_train_batches"),
        (None, ["trainer.max_time=00:00:00:01"], "count as finished"),
        (None, ["+strategy.cfip.strength=3"], "cfip, which is not selected"),
        (None, ["trainer.devices=3"], "global batch"),
        (None, ["benchmark=rfw"], "benchmark.rfw.root"),
        (None, ["objective=[rfw/accuracy]"], "held-out people"),
        (None, ["weights=absent.pt"], "absent.pt does not exist"),
    ],
)
def test_a_users_fault_gets_one_line(folder_of_faces, capsys, damage, words, cause):
    if damage:
        damage(folder_of_faces)
    recipe = [word for word in tiny.RECIPE if word != "benchmark=none"]
    data = ["data=folder", f"data.root={folder_of_faces}"]
    assert main(["train", *recipe, *data, *words]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


def test_tuning_a_strategy_does_not_select_it(tmp_path):
    (tmp_path / "experiment").mkdir()
    tuned = "# @package _global_\nstrategy:\n  cifp:\n    strength: 2\n"
    (tmp_path / "experiment" / "tuned.yaml").write_text(tuned)

    def selected(strategy):
        words = config.prepare_overrides("train", ["experiment=tuned", strategy], tmp_path)
        chosen = config.compose_settings("train", words)["strategy"]
        return {name: entry["strength"] for name, entry in chosen.items()}

    assert selected("strategy=none") == {}
    assert selected("strategy=[cifp,balanced]") == {"balanced": 1, "cifp": 2}


@pytest.mark.usefixtures("no_final_audit")
def test_an_edit_to_a_users_strategy_starts_a_new_run(tmp_path):
    guide = {block.file: block.text for block in pages.blocks(pages.ROOT / "docs/strategies.md")}
    code, settings_file = guide["mine/hard_faces.py"], guide["mine/strategy/hard_faces.yaml"]
    (tmp_path / "mine" / "strategy").mkdir(parents=True)
    (tmp_path / "mine" / "strategy" / "hard_faces.yaml").write_text(settings_file)
    for edit in ("", "\nEDITED = True\n"):
        (tmp_path / "mine" / "hard_faces.py").write_text(code + edit)
        assert main(["train", "--config-dir", "mine", *TINY, "strategy=[hard_faces,balanced]"]) == 0
    assert len(list(Path("runs").glob("balanced+hard_faces-seed0-*"))) == 2


def test_a_folder_in_use_or_with_other_files_is_refused(monkeypatch, capsys):
    monkeypatch.setattr("mitigate.training.folder.LOCK_PATIENCE_SECONDS", 0)
    with FileLock("busy/.lock"):
        assert main(["train", *TINY, "out=busy"]) == 1
    assert "another job is running" in capsys.readouterr().err
    Path("report.html").write_text("mine")
    assert main(["train", *TINY, "out=."]) == 1
    assert Path("report.html").read_text() == "mine"


@pytest.mark.usefixtures("no_final_audit")
def test_the_bupt_recipes_step_on_28000_people(bupt_records):
    published = settings("experiment=bupt_balanced_r34", "data.root=x")
    # They differ only in the data that the user points them at, so one run serves both.
    assert published == settings("experiment=bupt_global_r34", "data.root=x")
    assert (published["batch_size"], published["trainer"]["max_epochs"]) == (512, 40)
    assert published["compile"]
    assert published["optimizer"]["milestones"] == [8, 18, 30, 34]
    words = ["experiment=bupt_global_r34", f"data.root={bupt_records}", "out=run", "damv=null"]
    words += ["batch_size=4", "trainer.max_steps=2", "holdout.max_people_per_group=2"]
    assert main(["train", *words, "holdout.feedback=0", "compile=false"]) == 0
    weights = tiny.weights(RunFolder(Path("run")))
    assert weights["head.centres"].shape == (28_000 - 8, 512)
    assert weights["encoder.layer3.5.bn1.num_batches_tracked"] == 2


@pytest.fixture(scope="module")
def bupt_records(tmp_path_factory):
    root = tmp_path_factory.mktemp("bupt")
    write_bupt_recordio(root, 28_000, 2, 16)
    return root


def start(*words):
    return subprocess.Popen(
        [sys.executable, "-m", "mitigate", "train", *words],
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_new_checkpoint(process, checkpoint):
    before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
    while (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == before:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.usefixtures("no_final_audit")
def test_after_kill_9_the_same_command_ends_as_an_unbroken_run():
    words = [*TINY, "strategy=[adversarial,balanced]", "trainer.max_epochs=6"]
    assert main(["train", *words, "out=unbroken"]) == 0
    broken = RunFolder(Path("broken"))
    for delay in (0.0, 0.25):
        process = start(*words, "out=broken", "checkpoint_minutes=1e-6")
        wait_for_new_checkpoint(process, broken.checkpoint)
        time.sleep(delay)
        process.kill()
        process.communicate()
    assert broken.outcome() is None
    assert main(["train", *words, "out=broken"]) == 0
    assert tiny.same(tiny.weights(broken, ""), tiny.weights(RunFolder(Path("unbroken")), ""))
    assert Path("broken/metrics.csv").read_bytes() == Path("unbroken/metrics.csv").read_bytes()


@pytest.mark.usefixtures("no_final_audit")
def test_two_signalled_processes_save_and_one_process_resumes():
    words = [*TINY, "strategy=cifp", "trainer.max_epochs=8", "out=run"]
    folder = RunFolder(Path("run"))
    process = start(*words, "trainer.devices=2", "workers=1")
    wait_for_new_checkpoint(process, folder.checkpoint)
    # As a scheduler does: to every process, loader workers included.
    os.killpg(process.pid, signal.SIGTERM)
    messages = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM, messages
    assert "Traceback" not in messages
    begun = rows(folder.path)
    assert main(["train", *words]) == 0
    assert rows(folder.path)[: len(begun)] == begun
    assert [int(row["epoch"]) for row in rows(folder.path)] == list(range(1, 9))
    assert json.loads((folder.path / "run.json").read_text())["format"] == 1
