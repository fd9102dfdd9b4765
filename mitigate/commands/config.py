"""Command-line words to plain settings, through Hydra."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar, cast

from hydra import compose, initialize_config_module
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.utils import get_object
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from datamodules.errors import InputError

Settings = dict[str, Any]
T = TypeVar("T")

CONFIG_MODULE = "mitigate.conf"
# Values under these names bypass Hydra's grammar, which rejects `Données` and `RFW(1)` and reads
# `2024_01` and `007` as numbers.
PATH_KEYS = {
    "root",
    "out",
    "path",
    "scores",
    "embeddings",
    "model",
    "weights",
    "runs",
    "calibration",
}
TEXT_KEYS = {"attribute", "baseline", "group", "reference", "reference_group"}
# No typed field checks these. Hydra reads `no` and `off` as text, which would count as true.
SWITCH_KEYS = {
    "check_model",
    "detect_anomaly",
    "enable_progress_bar",
    "numbered_per_group",
    "pretrained",
    "sync_batchnorm",
}
SWITCH_VALUES = {"true", "false", "null", "0", "1"}
# Groups from which several options can be selected. Each file keeps its settings under its name.
SELECTIONS = ("strategy", "benchmark", "calibrator")

# `${pick:${trial}, 1, 0.3}` lets one swept number step each method through its own values.
OmegaConf.register_new_resolver("pick", lambda index, *values: values[index], replace=True)


def prepare_overrides(
    verb: str, words: list[str], config_dir: Path | None = None, sweep: bool = False
) -> list[str]:
    overrides = [_protect(word, sweep) for word in words]
    given = dict(word.partition("=")[::2] for word in words)
    if verb == "train" and "experiment" not in given and given.get("data") in (None, "synthetic"):
        overrides.insert(0, "experiment=demo")
    if config_dir is not None:
        if not config_dir.is_dir():
            raise InputError(f"--config-dir: {config_dir} is not a folder.")
        # A user's strategy file can then lie beside its config.
        sys.path.append(str(config_dir.resolve()))
        overrides.append(f"hydra.searchpath=[{quote(f'file://{config_dir.resolve()}')}]")
    for group in SELECTIONS:
        _refuse_repeats(group, words)
        # A sweep's other jobs do not know these settings, and `plain_settings` drops them there.
        swept = re.findall(r"[\w-]+", given.get(group, "")) if sweep else []
        tuned = tuple(f"{group}.{name}." for name in swept)
        overrides = [f"++{word}" if word.startswith(tuned) else word for word in overrides]
    return overrides


def compose_settings(verb: str, overrides: list[str]) -> Settings:
    with config_errors(verb):
        settings = plain_settings(_compose(verb, overrides))
    for word in overrides:
        group, name, *_ = [*word.lstrip("+").partition("=")[0].split("."), ""]
        if group in SELECTIONS and name and name not in settings[group]:
            raise InputError(f"{word} tunes {name}, which is not selected: add {group}={name}.")
    return settings


def plain_settings(config: DictConfig) -> Settings:
    """Resolve a config, and drop the settings of whatever was tuned but not selected."""
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"a value is needed: add {' '.join(f'{key}=...' for key in missing)}")
    settings = cast(Settings, OmegaConf.to_container(config, resolve=True))
    for group in SELECTIONS:
        if group in settings:
            entries = sorted((settings[group] or {}).items())
            settings[group] = {name: entry for name, entry in entries if "_target_" in entry}
    return settings


def build(entry: Settings) -> Any:
    """Call an entry's `_target_` with its other keys. Hydra's own call would wrap our errors."""
    arguments = dict(entry)
    name = arguments.pop("_target_")
    try:
        target = get_object(name)
    except ImportError as error:
        raise InputError(f"cannot import {name}: {error.__cause__ or error}") from error
    return checked_call(target, arguments)


def checked_call(target: Callable[..., T], arguments: Settings) -> T:
    """Call with a user's settings, and name the one that does not fit."""
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError as error:
        raise InputError(f"the settings do not fit {target.__name__}: {error}") from error
    try:
        return target(**arguments)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(
            f"{key}={fault['input']!r} does not fit {target.__name__}: {fault['msg'].lower()}."
        ) from error


def build_all(entries: Settings) -> dict[str, Any]:
    return {name: build(entry) for name, entry in entries.items()}


def describe(verb: str, summary: str, overrides: list[str]) -> str:
    with config_errors(verb):
        config = _compose(verb, overrides)
    groups = [
        f"  {group.name}: {', '.join(sorted(Path(file.name).stem for file in group.iterdir()))}"
        for group in sorted(files(CONFIG_MODULE).iterdir(), key=lambda group: group.name)
        if group.is_dir()
        and (group.name in config or (verb, group.name) == ("train", "experiment"))
    ]
    choices = "\n".join(["choices (group=name):", *groups, "\n"]) if groups else ""
    return (
        f"mitigate {verb}: {summary}\n\n{choices}settings (key=value):\n{OmegaConf.to_yaml(config)}"
    )


@contextmanager
def config_errors(verb: str) -> Iterator[None]:
    """Turn Hydra's complaints into one line each."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise InputError(f"no config named {error.missing_cfg_file} was found.") from error
        choices = ", ".join(error.options)
        raise InputError(f"unknown {group} '{name}'. Choose from: {choices}.") from error
    except (HydraException, OmegaConfBaseException) as error:
        cause = (str(error) or str(error.__cause__)).splitlines()[0].rstrip(".")
        if cause.startswith("Ambiguous value"):
            raise InputError(f"{cause}: add -m for a sweep, or write a list as [a,b].") from error
        raise InputError(f"{cause}. `mitigate {verb} --help` lists the settings.") from error


def _compose(verb: str, overrides: list[str]) -> DictConfig:
    with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        return compose(verb, overrides)


def _protect(word: str, sweep: bool) -> str:
    key, equals, value = word.partition("=")
    name = key.lstrip("+").rpartition(".")[2]
    if equals and name in SWITCH_KEYS and not set(value.lower().split(",")) <= SWITCH_VALUES:
        raise InputError(f"{word} must be true or false.")
    if key.lstrip("+").startswith("trainer."):
        # Any of Lightning's flags may be set, listed in our config or not.
        return f"++{word.lstrip('+')}"
    if not equals or value == "null":
        return word
    if name in TEXT_KEYS:
        return f"{key}={','.join(map(quote, value.split(',') if sweep else [value]))}"
    if name not in PATH_KEYS and not name.endswith("_path"):
        return word
    if not value:
        raise InputError(f"{key} is empty: give a path.")
    if value.startswith("[") and value.endswith("]") and not Path(value).exists():
        paths = (quote(str(Path(item.strip()).expanduser())) for item in value[1:-1].split(","))
        return f"{key}=[{','.join(paths)}]"
    # In a sweep, a comma parts paths only where each of them exists.
    choices = [Path(item).expanduser() for item in value.split(",")]
    if not (sweep and name != "out" and all(path.exists() for path in choices)):
        choices = [Path(value).expanduser()]
    return f"{key}={','.join(quote(str(path)) for path in choices)}"


def quote(text: str) -> str:
    without_interpolation = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(without_interpolation, Quote.single).with_quotes()


def _refuse_repeats(group: str, words: list[str]) -> None:
    values = [word.partition("=")[2] for word in words if word.startswith(f"{group}=")]
    if len(values) > 1:
        raise InputError(f"{group} is given twice. To combine several, write {group}=[a,b].")
    for listed in re.findall(r"\[([^]]*)]", "".join(values)):
        names = [name.strip() for name in listed.split(",")]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"{group} '{repeated.pop()}' is selected twice.")
