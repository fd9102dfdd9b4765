"""What newcomers type and write, and what they are told."""

import errno
import os
import sys
from pathlib import Path

import pytest

from mitigate.commands import config
from mitigate.commands.main import VERBS, main
from mitigate.models import adapter
from tests import tiny
from tests.face_files import write_images, write_text

STRATEGY = "from mitigate.strategies.base import Strategy\n\nclass Mine(Strategy):\n    {}\n"
GLOBAL = "# @package _global_\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("my_file", None)


@pytest.fixture
def answer(capsys):
    def run(command):
        assert main(command.split()) == 1
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return run


def settings(verb, *words, folder=None):
    return config.compose_settings(verb, config.prepare_overrides(verb, list(words), folder))


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train epochs=2", "Did you mean trainer.max_epochs?"),
        ("train +lr=0.1", "Did you mean optimizer.learning_rate?"),
        ("train data=folder root=x", "Did you mean data.root?"),
        ("train data.root=x", "Choose first with data=NAME: bupt_balanced"),
        ("train strategy=cifp strategy.cifp.strenght=1", "Did you mean strategy.cifp.strength?"),
        ("train strategy.cifp.strength=1", "add strategy=cifp."),
        ("train -m strategy=none,cifp strength=1,2", "Did you mean strategy.cifp.strength?"),
        ("train strategy=mine", "DIR/strategy/NAME.yaml, with --config-dir DIR"),
        ("train strategy=[balanced, cifp]", "Put quotes around a value with spaces"),
        ("inspect data=./faces/", "unknown data './faces/'"),
        ("inspect benchmark=rfw benchmark.root=x", "Did you mean benchmark.rfw.root?"),
        ("audit model=x data=folder strategy=cifp", "no setting"),
        ("audit model=x data=folder data.root=x", "Did you mean benchmark?"),
        ("audit score=x.csv", "Did you mean scores?"),
        ("train sweep=tuning trial=2", "train: pick numbers [1, 0.3] from 0, and has no value"),
        ("train sweep=study", "add -m"),
        ("train sweep=tuning trial=-1", "has no value number -1"),
        ("compare study", "as in `mitigate compare runs=DIR`"),
    ],
)
def test_a_wrong_word_is_answered_with_the_right_one(answer, command, advice):
    assert advice in answer(command)


@pytest.mark.parametrize("verb", VERBS)
def test_the_example_in_the_help_composes(verb, capsys):
    assert main([verb, "--help"]) == 0
    example = capsys.readouterr().out.split("example:\n")[1].splitlines()[0].split()
    assert example[1] == verb
    assert settings(*example[1:])["out"] is None


def test_a_remedy_can_be_pasted(answer):
    write_images(Path("aligned=no"), ["A/ann/1.png"], 250)
    for selection in ("data=folder data", "benchmark=folder benchmark.folder"):
        command, place = f"inspect {selection}.root=aligned=no", selection.split()[1]
        message = answer(command)
        assert "/aligned=no/A/ann/1.png is 250×250 and" in message
        assert f" {place}.aligned=true " in message
        assert main([*command.split(), f"{place}.aligned=true"]) == 0


def test_hydras_habits_are_understood():
    assert settings("audit", "scores='my scores.csv'")["scores"] == "my scores.csv"
    assert settings("audit", "scores=['a b', \"c\"]")["scores"] == ["a b", "c"]
    assert settings("audit", "scores='tis o'clock'")["scores"] == "'tis o'clock'"
    assert settings("train", "+experiment=cpu_small") == settings("train", "experiment=cpu_small")


@pytest.mark.parametrize(
    ("text", "code", "advice"),
    [
        ("", "", "must hold its name, `own:`"),
        ("own: {strength: 1}", "", "must hold its name"),
        ("_target_: my_file.Mine\nstrength: 1", "", "must hold its name"),
        ("own:\n\t_target_: x", "", 'own.yaml", line 2'),
        ("own: {_target_: Mine}", "", "must name the file too"),
        ("own: {_target_: mine.my_file.Mine}", "", "in the folder of --config-dir"),
        ("own: {_target_: my_file.mine}", "pass", "my_file.py defines no mine"),
        ("own: {_target_: my_file.Mine}", "def f()", "my_file.py, line 4"),
        ("own: {_target_: my_file.Mine}", "import absent", "my_file.py, line 3: No module"),
        ("own: {_target_: my_file.Mine, power: 1}", "power = 1", "declare each with its type"),
        ("own: {_target_: my_file.Mine, power: x}", "power: int", "strategy.own.power='x'"),
    ],
)
def test_a_faulty_strategy_never_trains_as_the_baseline(answer, text, code, advice):
    write_text(Path("mine/strategy/own.yaml"), text)
    write_text(Path("mine/my_file.py"), STRATEGY.format(code))
    assert advice in answer(f"train --config-dir mine strategy=own {' '.join(tiny.OVERRIDES)}")


def test_own_files_are_listed_and_may_bundle_others(capsys):
    write_text(Path("mine/strategy/both.yaml"), "defaults: [balanced, cifp]")
    chosen = settings("train", "strategy=both", folder=Path("mine"))["strategy"]
    assert list(chosen) == ["balanced", "cifp"]
    assert main(["train", "--help", "--config-dir", "mine"]) == 0
    assert "balanced, both, cifp" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("batch_size: 8", "# @package _global_"),
        (GLOBAL + "epochs: 3", "Did you mean trainer.max_epochs?"),
        (GLOBAL + "strategy: cifp", "override /strategy: NAME"),
        (GLOBAL + "strategy: [balanced, cifp]", "Cannot merge"),
    ],
)
def test_no_line_of_an_experiment_is_passed_over(answer, text, advice):
    write_text(Path("mine/experiment/own.yaml"), text)
    assert advice in answer("train --config-dir mine experiment=own")


@pytest.mark.parametrize("use", ["${size}", "${.size}", "${oc.select:size,4}"])
def test_an_experiment_may_have_variables(use):
    text = f"defaults: [override /strategy: cifp]\nsize: 8\nbatch_size: {use}"
    write_text(Path("mine/experiment/own.yaml"), GLOBAL + text)
    chosen = settings("train", "experiment=own", folder=Path("mine"))
    assert (chosen["batch_size"], list(chosen["strategy"])) == (8, ["cifp"])
    replaced = settings("train", "experiment=own", "batch_size=4", folder=Path("mine"))
    assert replaced["batch_size"] == 4


def test_an_own_field_may_be_named_like_a_switch():
    write_text(Path("mine/strategy/own.yaml"), "own: {_target_: my_file.Mine, pretrained: a}")
    chosen = settings("train", "strategy=own", "strategy.own.pretrained=b", folder=Path("mine"))
    assert chosen["strategy"]["own"]["pretrained"] == "b"


def test_strategies_that_a_sweeps_file_lists_are_tuned_and_checked(monkeypatch, answer, capsys):
    jobs = []
    monkeypatch.setattr("mitigate.commands.sweep.run_in_sweep", lambda job, _: jobs.append(job))
    listed = GLOBAL + "hydra: {sweeper: {params: {strategy: 'none, pct, %s'}}}"
    write_text(Path("mine/sweep/own.yaml"), listed % "cifp")
    command = "train -m --config-dir mine sweep=own strategy.pct.strength=2"
    assert main(command.split()) == 0
    assert [list(job["strategy"]) for job in jobs] == [[], ["pct"], ["cifp"]]
    assert jobs[1]["strategy"]["pct"]["strength"] == 2
    capsys.readouterr()
    write_text(Path("mine/sweep/own.yaml"), listed % "own")
    write_text(Path("mine/strategy/own.yaml"), "own: {strength: 1}")
    assert "must hold its name" in answer(command)


def test_config_dir_brings_a_models_own_adapter(no_final_audit, answer, capsys):
    page = (Path(__file__).parents[2] / "docs/strategies.md").read_text("utf-8")
    code = page.split("### Changing the model")[1].split("```python\n")[1].split("```")[0]
    write_text(Path("mine/my_file.py"), code)
    write_text(Path("mine/strategy/own.yaml"), "own: {_target_: my_file.Projection}")
    assert main(["train", "--config-dir", "mine", "strategy=own", *tiny.OVERRIDES, "out=run"]) == 0
    capsys.readouterr()
    # As in a new process.
    del sys.modules["my_file"], adapter._KINDS["projection"]
    audit = "audit model=run benchmark=synthetic benchmark.synthetic.people_per_group=20 draws=200"
    assert "Add the --config-dir" in answer(audit)
    assert main([*audit.split(), "--config-dir", "mine"]) == 0


@pytest.mark.parametrize(
    "command",
    [
        "audit scores=loop/scores.csv",
        "audit embeddings=loop/faces.npz",
        "audit model=loop/model.onnx benchmark=synthetic",
        "inspect data=folder data.root=loop/faces",
        "compare runs=loop/sweep",
        "train weights=loop/run",
        "train --config-dir loop/mine",
    ],
)
def test_a_path_out_of_reach_is_not_called_missing(command, answer):
    """A link to itself stands in for a folder without permission, which root could enter."""
    Path("loop").symlink_to("loop")
    assert os.strerror(errno.ELOOP) in answer(command)
