"""Command-line words to plain settings, through Hydra."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_module
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from datamodules.errors import InputError
from datamodules.files import one_path
from mitigate.commands import advice
from mitigate.commands.own_files import check_option, import_target
from mitigate.commands.words import protect, quote, refuse_repeats

Settings = dict[str, Any]

CONFIG_MODULE = "mitigate.conf"
SEARCH_PATH = "hydra.searchpath="
# Groups from which several options can be selected. Each file keeps its settings under its name.
SELECTIONS = ("strategy", "benchmark", "calibrator")


def _pick(index: Any, *values: Any) -> Any:
    """`${pick:${trial}, 1, 0.3}` lets one swept number step each method through its own values."""
    if type(index) is not int or not 0 <= index < len(values):
        raise InputError(f"pick numbers {list(values)} from 0, and has no value number {index}.")
    return values[index]


OmegaConf.register_new_resolver("pick", _pick, replace=True)


def prepare_overrides(
    verb: str, words: list[str], config_dir: Path | None = None, sweep: bool = False
) -> list[str]:
    if bare := [word for word in words if "=" not in word and not word.startswith("~")]:
        raise advice.no_setting(verb, bare[0])
    # Hydra's own examples write it so.
    words = [re.sub(r"^\+experiment=", "experiment=", word) for word in words]
    overrides = [protect(word, sweep) for word in words]
    given = dict(word.partition("=")[::2] for word in words)
    if verb == "train" and "experiment" not in given and given.get("data") in (None, "synthetic"):
        overrides.insert(0, "experiment=demo")
    if config_dir is not None:
        if not one_path(config_dir).is_dir():
            raise InputError(f"--config-dir: {config_dir} is not a folder.")
        # A user's strategy file can then lie beside its config.
        sys.path.append(str(config_dir.resolve()))
        overrides.append(f"{SEARCH_PATH}[{quote(f'file://{config_dir.resolve()}')}]")
    if sweep and "sweep" in given:
        with config_errors(verb):
            given = _swept_in_file(given["sweep"], overrides) | given
    for group in SELECTIONS:
        refuse_repeats(group, words)
        selected = re.findall(r"[\w-]+", given.get(group, ""))
        for file in config_dir.glob(f"{group}/*.yaml") if config_dir else ():
            if file.stem in selected:
                with config_errors(verb):
                    check_option(file)
        # A sweep's other jobs do not know these settings, and `plain_settings` drops them there.
        tuned = tuple(f"{group}.{name}." for name in selected if sweep)
        overrides = [f"++{word}" if word.startswith(tuned) else word for word in overrides]
    return overrides


def compose_settings(verb: str, overrides: list[str]) -> Settings:
    with config_errors(verb, overrides):
        config = _compose(verb, overrides)
        refuse_unread(verb, config, overrides)
        settings = plain_settings(config)
    for word in overrides:
        group, name, *_ = [*word.lstrip("+").partition("=")[0].split("."), ""]
        if group in SELECTIONS and name and name not in settings[group]:
            raise advice.not_selected(word, group, name)
    return settings


def refuse_unread(verb: str, config: DictConfig, overrides: Sequence[str]) -> None:
    """`+key=value` and a user's experiment can add any key, which the job would run without."""
    if isinstance(config.get("experiment"), DictConfig):
        raise InputError("start your experiment's file with the line `# @package _global_`.")
    root = yaml.safe_load((files(CONFIG_MODULE) / f"{verb}.yaml").read_text("utf-8"))
    groups = [key for one in root.get("defaults", ()) if one != "_self_" for key in one]
    # A variable remains one where the command line has replaced its only use.
    own = (file for folder in _folders(overrides)[1:] for file in folder.glob("*/*.yaml"))
    text = "".join([OmegaConf.to_yaml(config), *(f.read_text("utf-8", "replace") for f in own)])
    variables = re.findall(r"\$\{(?:oc\.select:)?[ .]*([\w-]+)", text)
    for key in map(str, config):
        if key not in (*root, *groups, *variables):
            known = [other for other in _keys(config) if other.partition(".")[0] != key]
            raise advice.unknown_setting(verb, key, known, {})


def plain_settings(config: DictConfig) -> Settings:
    """Resolve a config, and drop the settings of whatever was tuned but not selected."""
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"a value is needed: add {' '.join(f'{key}=...' for key in missing)}")
    settings = cast(Settings, OmegaConf.to_container(config, resolve=True))
    for group in SELECTIONS:
        if group in settings:
            entries = settings[group] or {}
            if not isinstance(entries, dict) or not all(
                isinstance(entry, dict) for entry in entries.values()
            ):
                raise InputError(
                    f"select a {group} with {group}=NAME, or in a file with "
                    f"`defaults: [override /{group}: NAME]`; its settings go under {group}.NAME."
                )
            settings[group] = {
                name: entry for name, entry in sorted(entries.items()) if "_target_" in entry
            }
    return settings


def build(entry: Settings, place: str = "") -> Any:
    """Call an entry's `_target_` with its other keys. Hydra's own call would wrap our errors.

    `place` is where the entry lies, so that a message names its settings as the user types them.
    """
    arguments = dict(entry)
    target = import_target(arguments.pop("_target_"))
    try:
        return checked_call(target, arguments)
    except InputError as error:
        if place and arguments:
            names = "|".join(map(re.escape, arguments))
            setting = rf"(?<![^ (])(?:{names})(?==)|(?<=\b[Ss]et )(?:{names})(?= to )"
            error.args = (re.sub(setting, lambda name: f"{place}.{name[0]}", str(error)),)
        raise


def checked_call[T](target: Callable[..., T], arguments: Settings) -> T:
    """Call with a user's settings, and name the one that does not fit."""
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError as error:
        taken = ", ".join(inspect.signature(target).parameters) or (
            "none: declare each with its type, as in `strength: float = 1.0`"
        )
        raise InputError(
            f"the settings do not fit {target.__name__}: {error}. It takes {taken}."
        ) from error
    try:
        return target(**arguments)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(
            f"{key}={fault['input']!r} does not fit {target.__name__}: {fault['msg'].lower()}."
        ) from error


def build_all(entries: Settings, group: str = "") -> dict[str, Any]:
    return {name: build(entry, group and f"{group}.{name}") for name, entry in entries.items()}


def describe(verb: str, summary: str, overrides: list[str]) -> str:
    with config_errors(verb, overrides):
        config = _compose(verb, overrides)
    groups = [
        f"  {group}: {', '.join(names)}"
        for group, names in _choices(overrides).items()
        if group in config or (verb, group) == ("train", "experiment")
    ]
    choices = "\n".join(["choices (group=name):", *groups, "\n"]) if groups else ""
    recipe = "".join(f", with {word}" for word in overrides if word.startswith("experiment="))
    return (
        f"mitigate {verb}: {summary}\n\nexample:\n  mitigate {verb} {advice.EXAMPLES[verb]}\n\n"
        f"{choices}settings (key=value){recipe}:\n{OmegaConf.to_yaml(config)}"
    )


@contextmanager
def config_errors(verb: str, overrides: Sequence[str] = ()) -> Iterator[None]:
    """Turn Hydra's complaints into one line each."""
    try:
        yield
    except MissingConfigException as error:
        missing = str(error.missing_cfg_file)
        if not error.options:
            raise InputError(f"no config named {missing} was found.") from error
        # The name may be a path, given where a reader's name belongs.
        group, name = missing.rsplit("/", 1) if "hydra/" in missing else missing.split("/", 1)
        raise advice.unknown_choice(group, name, error.options) from error
    except yaml.YAMLError as error:
        raise InputError(f"this is not YAML: {' '.join(str(error).split())}") from error
    except (HydraException, OmegaConfBaseException) as error:
        text = str(error) or str(error.__cause__)
        cause = text.replace(":\n", ": ").splitlines()[0].rstrip(".")
        if cause.startswith("Ambiguous value"):
            raise InputError(f"{cause}: add -m for a sweep, or write a list as [a,b].") from error
        if unknown := re.match(r"Could not override '(.+?)'", cause):
            raise _unknown_setting(verb, unknown[1], overrides) from error
        cause = cause.removeprefix("InputError raised while resolving interpolation: ")
        raise InputError(f"{cause}. `mitigate {verb} --help` lists the settings.") from error


def _unknown_setting(verb: str, key: str, overrides: Sequence[str]) -> InputError:
    """Compare it with the settings of what the other words select; in a sweep, of all it lists."""
    choices = _choices(overrides)
    selecting = [word for word in overrides if word.startswith(SEARCH_PATH)]
    for word in overrides:
        group, _, value = word.partition("=")
        names = [name for name in re.findall(r"[\w-]+", value) if name in choices.get(group, ())]
        if names and group != key:
            listed = f"[{','.join(dict.fromkeys(names))}]"
            selecting.append(f"{group}={listed if group in SELECTIONS else names[0]}")
    with config_errors(verb, selecting):
        config = _compose(verb, selecting)
    offered = {group: names for group, names in choices.items() if group in config}
    return advice.unknown_setting(verb, key, _keys(config), offered)


def _folders(overrides: Sequence[str]) -> list[Path]:
    """Our configs, then those of `--config-dir`."""
    folders = [Path(str(files(CONFIG_MODULE)))]
    for word in overrides:
        if word.startswith(SEARCH_PATH):
            places = OmegaConf.from_dotlist([word]).hydra.searchpath
            folders += [Path(place.removeprefix("file://")) for place in places]
    return folders


def _swept_in_file(name: str, overrides: Sequence[str]) -> dict[str, str]:
    """What `sweep=NAME` adds to the command line."""
    for folder in _folders(overrides):
        if (file := folder / "sweep" / f"{name}.yaml").is_file():
            params = OmegaConf.select(OmegaConf.load(file), "hydra.sweeper.params") or {}
            return {key: str(params[key]) for key in SELECTIONS if key in params}
    return {}


def _choices(overrides: Sequence[str]) -> dict[str, list[str]]:
    """The options of each group."""
    options = (file for folder in _folders(overrides) for file in folder.glob("*/*.yaml"))
    found = sorted({(file.parent.name, file.stem) for file in options})
    return {group: [name for own, name in found if own == group] for group, _ in found}


def _keys(config: DictConfig) -> list[str]:
    def under(node: Any, prefix: str) -> Iterator[str]:
        for key, value in node.items() if isinstance(node, dict) else ():
            yield f"{prefix}{key}"
            yield from under(value, f"{prefix}{key}.")

    return list(under(OmegaConf.to_container(config), ""))


def _compose(verb: str, overrides: list[str]) -> DictConfig:
    with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        return compose(verb, overrides)
