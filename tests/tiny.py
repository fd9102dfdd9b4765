"""A job small enough to train in a second."""

from functools import cache
from importlib.resources import files

import torch
import yaml

from datamodules.holdout import split_people
from datamodules.synthetic import synthetic_faces
from mitigate.commands.config import build
from mitigate.fairness.settings import AuditSettings
from mitigate.models.encoder import EncoderSpec
from mitigate.models.heads import ArcFace
from mitigate.models.loading import read_checkpoint
from mitigate.training.assembly import build_module
from mitigate.training.job import Job
from mitigate.training.settings import Recipe

STRATEGY_FILES = {
    file.name.removesuffix(".yaml"): file
    for file in (files("mitigate.conf") / "strategy").iterdir()
}
STRATEGIES = sorted(STRATEGY_FILES.keys() - {"none"})
QUICK = {"mbn": {"every": 4}, "rl_rbn": {"rounds": 1}}

# The same job, for the command line.
RECIPE = [
    "backbone=small_cnn",
    "backbone.image_size=16",
    "backbone.width=4",
    "backbone.embedding_size=16",
    "batch_size=16",
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
    "trainer.enable_progress_bar=false",
    "fmr=[0.1]",
    "benchmark=none",
    "damv=null",
]
OVERRIDES = [*RECIPE, "data.people=[24,12,10,8]", "data.images_per_person=4", "data.image_size=16"]


def strategy(name, **settings):
    return build(
        yaml.safe_load(STRATEGY_FILES[name].read_text())[name] | QUICK.get(name, {}) | settings
    )


@cache
def faces():
    return synthetic_faces(people=(24, 12, 10, 8), images_per_person=4, image_size=16)


def job(*strategies, epochs=2, trainer=(), recipe=(), **settings):
    """A strategy is a name, or a name and its settings."""
    chosen = dict((entry, {}) if isinstance(entry, str) else entry for entry in strategies)
    flags = {"max_epochs": epochs, "accelerator": "cpu", "enable_progress_bar": False}
    defaults = {
        "faces": faces(),
        "backbone": EncoderSpec("small_cnn", 16, 16, dropout=0.1, width=4),
        "head": ArcFace(scale=16, margin=0.2),
        "strategies": {name: strategy(name, **given) for name, given in chosen.items()},
        "recipe": Recipe(**{"batch_size": 16, **dict(recipe)}, trainer=flags | dict(trainer)),
        "audit": AuditSettings(fmr=(0.1,), draws=200),
        "damv": None,
    }
    return Job(**defaults | settings)


def module(*strategies, **settings):
    described = job(*strategies, **settings)
    return build_module(
        described, split_people(described.faces, described.holdout), epochs=2, workers=0
    )


def weights(folder, parts=("encoder.", "head.")):
    state = read_checkpoint(folder.path)["state_dict"]
    return {key: value for key, value in state.items() if key.startswith(parts)}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
