"""A user's own configs and code, in the folder that `--config-dir` names."""

import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from datamodules.errors import InputError


def check_option(file: Path) -> None:
    """A strategy, benchmark or calibrator whose file builds nothing would just be left out."""
    stored = OmegaConf.to_container(OmegaConf.load(file))
    entries = stored if isinstance(stored, dict) else {}
    # A file with `defaults` selects others, and may only tune them.
    if "defaults" not in entries and ("_target_" in entries or not _targets(file)):
        raise InputError(
            f"{file} must hold its name, `{file.stem}:`, and indented under that "
            "`_target_: FILE.CLASS` and the settings."
        )


def import_strategies(config_dir: Path) -> None:
    """A checkpoint names its adapters but imports nothing, so their files are imported here."""
    for file in sorted(config_dir.glob("strategy/*.yaml")):
        for name in _targets(file):
            import_target(name)


def import_target(name: str) -> Callable[..., Any]:
    """Hydra's own lookup logs three lines that blame a missing package for any fault."""
    module_name, _, attribute = str(name).rpartition(".")
    if not module_name:
        raise InputError(f"_target_: {name} must name the file too, as in my_file.{name}.")
    try:
        module = import_module(module_name)
    except Exception as error:  # a user's file may raise anything
        raise InputError(f"cannot import {name}: {_import_fault(error)}") from error
    if not hasattr(module, attribute):
        raise InputError(f"cannot import {name}: {module.__file__} defines no {attribute}.")
    return getattr(module, attribute)


def _targets(file: Path) -> list[str]:
    stored = OmegaConf.to_container(OmegaConf.load(file))
    entries = stored.values() if isinstance(stored, dict) else ()
    return [one["_target_"] for one in entries if isinstance(one, dict) and "_target_" in one]


def _import_fault(error: Exception) -> str:
    frames = [one for one in traceback.extract_tb(error.__traceback__) if one.name == "<module>"]
    if frames:
        return f"{frames[-1].filename}, line {frames[-1].lineno}: {error}"
    if isinstance(error, ModuleNotFoundError):
        return f"{error}. Your own file goes in the folder of --config-dir, as FILE.py."
    return str(error)
