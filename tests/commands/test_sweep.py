import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_module
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from mitigate.commands import config
from mitigate.commands.main import main
from mitigate.training.folder import RunFolder
from tests import tiny

pytestmark = pytest.mark.usefixtures("no_final_audit")

QUICK = [*tiny.OVERRIDES, "trainer.max_epochs=1"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finished(parent="runs"):
    folders = (RunFolder(path.parent) for path in sorted(Path(parent).glob("*/run.json")))
    return [folder for folder in folders if folder.outcome()]


def test_a_sweep_survives_a_failed_job_and_then_does_only_what_is_missing(capsys):
    words = ["train", "-m", *QUICK, "strategy=none,[balanced,cifp]", "out=my sweep (1)"]
    assert main([*words, "seed=-1,0"]) == 1
    assert "seed=-1" in capsys.readouterr().err
    first = {f.path: f.checkpoint.stat().st_mtime_ns for f in finished("my sweep (1)")}
    assert main([*words, "seed=0,1"]) == 0
    names = [folder.path.name.rpartition("-")[0] for folder in finished("my sweep (1)")]
    assert names == ["balanced+cifp-seed0", "balanced+cifp-seed1", "none-seed0", "none-seed1"]
    assert len(first) == 2
    assert first == {path: RunFolder(path).checkpoint.stat().st_mtime_ns for path in first}


def test_a_sweep_on_two_processes_gets_past_its_first_job():
    every = ["strategy=none,[balanced,mbn,rl_rbn]", "strategy.mbn.every=4"]
    every += ["strategy.rl_rbn.rounds=1", "strategy.rl_rbn.warmup_epochs=1"]
    assert main(["train", "-m", *QUICK, *every, "trainer.devices=2"]) == 0
    assert [len(folder.record()["identity"]["strategy"]) for folder in finished()] == [3, 0]


def test_torchrun_starts_two_nodes_that_share_one_run():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    job = ["-m", "mitigate", "train", *QUICK, "trainer.num_nodes=2"]
    nodes = [subprocess.Popen([*launch, f"--node-rank={node}", *job]) for node in (0, 1)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert len(finished()) == 1


def test_submitit_requeues_a_signalled_job_and_reports_a_killed_one(capsys, monkeypatch):
    """The strategy signals its own process once: SIGTERM, then what its settings name."""
    # It would wait that long for a slow file system to show the killed job's result.
    monkeypatch.setattr("submitit.core.core.Job._results_timeout_s", 1)
    Path("mine/strategy").mkdir(parents=True)
    Path("mine/strategy/signals.yaml").write_text(
        "signals: {_target_: signalling.Signals, name: SIGUSR2}"
    )
    Path("mine/signalling.py").write_text(
        "import os, pathlib, signal\n"
        "from mitigate.strategies.base import Strategy\n"
        "class Signals(Strategy):\n"
        "    name: str\n"
        "    def start_epoch(self, epoch):\n"
        "        pathlib.Path(f'{self.name}-{os.getpid()}').touch()\n"
        "        os.kill(os.getpid(), signal.SIGTERM)\n"
        "        os.kill(os.getpid(), signal.Signals[self.name])\n"
    )
    words = ["train", "-m", "--config-dir", "mine", *QUICK, "hydra/launcher=local"]
    assert main([*words, "strategy=signals", "strategy.signals.name=SIGUSR2,SIGKILL"]) == 1
    assert "the launcher lost a job" in capsys.readouterr().err
    (run,) = finished()
    assert run.record()["identity"]["strategy"]["signals"]["name"] == "SIGUSR2"
    assert len(list(Path().glob("SIGUSR2-*"))) == 1


def test_a_strategys_settings_can_be_swept_beside_the_baseline():
    words = ["strategy=none,cohort", "strategy.cohort.group=A,B", "strategy.cohort.epochs=1"]
    assert main(["train", "-m", *QUICK, *words]) == 0
    chosen = [folder.record()["identity"]["strategy"].get("cohort", {}) for folder in finished()]
    assert sorted(settings.get("group", "") for settings in chosen) == ["", "A", "B"]


@pytest.mark.parametrize("sweep", ["optuna", "optuna_pareto"])
def test_optuna_returns_the_best_of_its_trials_on_held_out_people(sweep):
    words = ["train", "-m", *QUICK, f"sweep={sweep}", "hydra.sweeper.n_trials=3", "fmr=[1e-2]"]
    assert main([*words, "holdout.val=0.4"]) == 0
    (file,) = Path("runs/.sweeps").glob("*/optimization_results.yaml")
    result = yaml.safe_load(file.read_text())
    trials = [folder.outcome()["last_epoch"] for folder in finished()]
    best = (
        result["best_value"]
        if sweep == "optuna"
        else max(s["values"][0] for s in result["solutions"])
    )
    assert len(trials) == 3
    assert best == max(row["val/accuracy"] for row in trials)


def test_the_wandb_sweep_names_settings_that_exist():
    sweep = yaml.safe_load((files("mitigate.conf") / "wandb_sweep.yaml").read_text())
    chosen = [
        f"{key}={space['values'][-1] if 'values' in space else space['max']}"
        for key, space in sweep["parameters"].items()
    ]
    words = config.prepare_overrides("train", [*sweep["command"][2:-1], *chosen])
    settings = config.compose_settings("train", words)
    assert sweep["metric"]["name"].startswith("val/")
    assert settings["optimizer"]["learning_rate"] == 0.5


def test_the_tasks_of_an_srun_step_share_one_run():
    step = {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
    step |= {"SLURM_NTASKS_PER_NODE": "2", "SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1"}
    step |= {"MASTER_PORT": str(find_free_network_port())}
    tasks = [
        subprocess.Popen(
            [sys.executable, "-m", "mitigate", "train", *QUICK, "trainer.devices=2"],
            env=os.environ | step | {"SLURM_PROCID": task, "SLURM_LOCALID": task},
            stdout=subprocess.PIPE,
            text=True,
        )
        for task in "01"
    ]
    assert [task.communicate()[0].count("Report:") for task in tasks] == [1, 0]
    assert [task.returncode for task in tasks] == [0, 0]
    assert len(finished()) == 1


def test_the_slurm_launcher_asks_for_a_task_and_a_gpu_per_device():
    words = ["hydra/launcher=slurm", "trainer.devices=4", "trainer.num_nodes=2"]
    with initialize_config_module(config.CONFIG_MODULE, version_base="1.3"):
        launcher = compose("train", words, return_hydra_config=True).hydra.launcher
    assert (launcher.nodes, launcher.tasks_per_node, launcher.gpus_per_node) == (2, 4, 4)
    assert launcher._target_.endswith("SlurmLauncher")
