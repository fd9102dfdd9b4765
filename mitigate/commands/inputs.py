"""The settings that `audit` and `calibrate` share: which input, and what to measure of it."""

from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.errors import InputError
from mitigate.commands.config import Settings, build_all
from mitigate.fairness.settings import AuditSettings

if TYPE_CHECKING:
    from torch import nn

    from mitigate.calibration.fitted import Fitted
    from mitigate.scoring.embed import EmbedSettings

INPUTS = ("scores", "embeddings", "model")


def chosen_input(settings: Settings) -> tuple[str, list[str]]:
    given = [kind for kind in INPUTS if settings[kind] is not None]
    if len(given) != 1:
        raise InputError("give one of scores=FILE, embeddings=FILE or model=MODEL benchmark=NAME.")
    kind, paths = given[0], _listed(settings[given[0]])
    if kind != "scores" and len(paths) != 1:
        raise InputError(f"{kind} takes one path. Run the command on each.")
    if kind == "scores" and any(Path(path).suffix == ".npz" for path in paths):
        raise InputError("scores= takes tables. For an .npz file, write embeddings=FILE.")
    if isinstance(settings["out"], list):
        raise InputError("out takes one folder.")
    if kind == "model" and not settings.get("benchmark"):
        raise InputError("a model needs faces: add, say, benchmark=rfw benchmark.rfw.root=DIR.")
    if kind != "model" and settings.get("benchmark"):
        raise InputError(f"benchmark goes with model=, not with {kind}=. Leave it out.")
    if kind == "model" and _given(settings, "columns"):
        raise InputError("columns is for score and embedding files. A manifest has its own.")
    return kind, paths


def audit_settings(settings: Settings) -> AuditSettings:
    chosen = {f.name: settings[f.name] for f in fields(AuditSettings) if f.name in settings}
    chosen |= {name: _listed(settings[name]) for name in ("fmr", "fpir") if name in settings}
    chosen["attributes"] = names(settings["attributes"])
    if settings.get("reference_group") is not None:
        chosen["reference_group"] = str(settings["reference_group"])
    chosen["bins"] = {name: _listed(edges) for name, edges in _given(settings, "bins").items()}
    return AuditSettings(**chosen)


def subject(paths: list[str], settings: Settings) -> str:
    files = ", ".join(Path(path).resolve().name for path in paths)
    chosen = settings["columns"]["score"] or settings["columns"]["distance"]
    return f"{files}: {chosen}" if chosen else files


def columns(settings: Settings) -> dict[str, str]:
    return {name: str(theirs) for name, theirs in _given(settings, "columns").items()}


def opened_model(path: str, settings: Settings) -> tuple[nn.Module, EmbedSettings]:
    # These import torch, which an audit of scores does without.
    from mitigate.models.onnx_metadata import PixelFormat
    from mitigate.models.sources import embed_settings, open_model

    given = _given(settings, "onnx")
    pixels = PixelFormat(**given) if given else None
    encoder, image_size = open_model(path, settings["image_size"], pixels)
    return encoder, replace(embed_settings(settings, image_size), progress=True)


def calibration(settings: Settings) -> Fitted | None:
    if settings["calibration"] is None:
        if settings.get("calibrator"):
            raise InputError(
                "this command fits nothing. Run mitigate calibrate, then calibration=DIR."
            )
        return None
    from mitigate.calibration.storage import load

    # A saved calibrator imports nothing, so a user's own class is named in their config.
    build_all(settings.get("calibrator") or {})
    return replace(load(settings["calibration"]), check_model=settings["check_model"])


def names(value: Any) -> list[str]:
    # Hydra reads the names 1 and 2020 as numbers.
    return [str(name) for name in _listed(value)]


def _given(settings: Settings, key: str) -> Settings:
    if not isinstance(settings[key], dict):
        raise InputError(f"{key} has parts: write {key}.NAME=VALUE.")
    return {name: value for name, value in settings[key].items() if value is not None}


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]
