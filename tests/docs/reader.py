"""Does what a page says, block by block, in this process and at a tiny size."""

import json
import re
import runpy
import sys
import tomllib
from pathlib import Path
from unittest.mock import patch

from hydra.plugins.sweeper import Sweeper
from omegaconf import OmegaConf

from mitigate.commands import config, sweep
from mitigate.commands.main import main
from mitigate.commands.train import build_job
from tests import tiny
from tests.calibrators import people
from tests.docs import examples
from tests.docs.pages import ROOT, commands

# Commands that cannot run here, by how they start. `check_only` says what is checked of them.
NOT_RUN = {
    "make ": "it would install, and run this suite",
    "pip install ": "it needs the network",
    "source .venv/bin/activate": "it only changes the shell",
}
# Settings that cannot run here. The command is composed with them, and then run without.
LEFT_OUT = {
    r"hydra[/.]launcher": "it needs SLURM, or new processes",
    r"trainer\.(devices|num_nodes)=": "it needs several GPUs",
    r"logger[=.]": "it needs a W&B account",
}
# The scripts that may run, and the words that shorten them.
SCRIPTS = {
    "benchmarks/ageing.py": [],
    "benchmarks/coverage.py": ["--runs=1", "--rows=0"],
    "benchmarks/verdicts.py": ["--samples=1"],
}
SMALL_TRAINING = {"batch_size": 16, "workers": 0, "compile": False}
SMALL_BACKBONE = {"name": "small_cnn", "image_size": 16, "embedding_size": 16, "width": 4}
SMALL_TRAINER = {"accelerator": "cpu", "precision": 32, "enable_progress_bar": False}
# For the other verbs, which each have some of these.
AT_MOST = {"draws": 200, "folds": 2, "images_per_group": 8}


class Reader:
    """Works in the current folder. `data` has `examples.data_sets` for each tuple of groups."""

    def __init__(self, data):
        self.data, self.unused = data, set()
        given = examples.arrays()
        self.names = {"__name__": "__main__", "numpy": examples.np, "vectors": given["embeddings"]}
        self.names |= {"people": given["identity"], "genders": given["gender"]}

    def follow(self, block):
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.text, "utf-8")
            self.unused.add(Path(block.file))
        elif block.language == "sh":
            self.run(block.text)
        elif block.language == "python":
            exec(compile(block.text, "<block>", "exec"), self.names)
        elif block.language == "json":
            self.names["shown_json"] = json.loads(block.text)
        else:
            assert block.language == "text", f"say in which file this {block.language} is saved"

    def run(self, script):
        for words in commands(script):
            if " ".join(words).startswith(tuple(NOT_RUN)):
                check_only(words)
            elif words[0] == "mitigate":
                self._mitigate(words[1:])
            else:
                self._script(words)
            used = set(re.findall(r"[\w-]+", " ".join(words)))
            self.unused -= {file for file in self.unused if file.stem in used | sys.modules.keys()}

    def _script(self, words):
        script = words[1] if words[0] == "python" else None
        assert script in SCRIPTS or (script and Path(script) in self.unused), (
            f"{' '.join(words)} cannot run: list it in {Path(__file__).name}"
        )
        with patch.object(sys, "argv", [*words[1:], *SCRIPTS.get(script, ())]):
            runpy.run_path(str(ROOT / script if script in SCRIPTS else script), run_name="__main__")

    def _mitigate(self, words):
        kept = [word for word in words if not re.match("|".join(LEFT_OUT), word)]
        if kept != words:
            compose(words)
        data = self.data[examples.GENDERS if "lfw" in "".join(words).lower() else examples.RACES]
        plain_settings = config.plain_settings

        def shrunk(composed):
            return _shrink(plain_settings(composed), data)

        with (
            patch.object(config, "plain_settings", shrunk),
            patch.object(sweep, "plain_settings", shrunk),
            patch.object(Sweeper, "validate_batch_is_legal", _keep_two_jobs),
        ):
            assert main(kept) == 0, f"mitigate {' '.join(words)} failed"


def compose(words):
    """Every setting must exist. Of a sweep's values, this takes the first."""
    if {"-m", "--multirun"} & set(words):
        words = [re.sub(r"=(\[[^]]*]|[^,[]*),.*", r"=\1", word) for word in words]
    assert main([*words, "--help"]) == 0, f"mitigate {' '.join(words)} does not compose"


def check_only(words):
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text(), f"no target {words[1]}"
    elif words[0] == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        extras = re.findall(r"\w+", words[-1].partition("[")[2])
        assert set(extras) <= project["optional-dependencies"].keys(), f"no extra {extras}"


def _keep_two_jobs(sweeper, jobs):
    """Both ends of the sweep's longest list train. Each other value is checked in one job."""
    longest = max(
        zip(*jobs, strict=True), key=lambda words: (len(set(words)), "seed=" not in words[0])
    )
    kept = [jobs[place] for place in sorted({0, longest.index(longest[-1])})]
    seen = set().union(*kept)
    for job in jobs:
        if not seen.issuperset(job):
            seen.update(job)
            whole = sweeper.hydra_context.config_loader.load_sweep_config(sweeper.config, list(job))
            config.plain_settings(OmegaConf.masked_copy(whole, [*whole.keys() - {"hydra"}]))
    jobs[:] = kept


def _shrink(settings, data):
    """A value is checked as the page gives it before a smaller one takes its place."""
    for entry in (settings.get("data"), *settings.get("benchmark", {}).values()):
        if entry:
            entry |= json.loads(json.dumps(data[entry["_target_"].split(".")[-1]], default=str))
    if "trainer" in settings:
        build_job(settings)
        settings |= SMALL_TRAINING | {"backbone": dict(SMALL_BACKBONE)}
        epochs = min(settings["trainer"]["max_epochs"], 1)
        settings["trainer"] |= SMALL_TRAINER | {"max_epochs": epochs}
    config.build_all(settings.get("calibrator", {}))
    for name, entry in settings.get("strategy", {}).items():
        if name in tiny.STRATEGY_FILES:
            entry |= tiny.case(name)["quick"]
    for name, entry in settings.get("calibrator", {}).items():
        if (quick := people.CASES / f"{name}.yaml").exists():
            entry |= OmegaConf.to_container(OmegaConf.load(quick))
    for key, most in AT_MOST.items():
        if settings.get(key):
            settings[key] = min(settings[key], most)
    return settings
