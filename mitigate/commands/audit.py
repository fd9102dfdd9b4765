"""`mitigate audit`: scores, embeddings or a model to a table, `audit.json` and `report.html`."""

from collections.abc import Collection
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from datamodules.errors import InputError
from mitigate.auditing import audit_embedding_file, audit_model, audit_score_files
from mitigate.commands.config import Settings, build_all
from mitigate.commands.output import check_folder, claim_folder, default_name
from mitigate.fairness.schema import Audit
from mitigate.fairness.settings import AuditSettings
from mitigate.report.audit import write_audits
from mitigate.report.audit_terminal import print_audit

INPUTS = ("scores", "embeddings", "model")
DEFAULT_PARENT = Path("audits")


def run(settings: Settings) -> None:
    kind, paths = _input(settings)
    audit_settings = _audit_settings(settings)
    parent = Path(settings["out"] or DEFAULT_PARENT)
    check_folder(
        parent, "audit", _files(settings.get("benchmark") or ()) if settings["out"] else ()
    )
    audits = _audit(kind, paths, audit_settings, settings)
    subject = ", ".join(Path(path).resolve().name for path in paths)
    if chosen := settings["columns"]["score"] or settings["columns"]["distance"]:
        subject += f": {chosen}"
    named = kind == "model" or len(audits) > 1
    headings = {name: f"{subject}: {name}" if named else subject for name in audits}
    folder = parent
    if not settings["out"]:
        folder /= default_name(subject.split(".")[0], [subject, audits])
    claim_folder(folder, "audit", _files(audits), settings)
    write_audits(audits, headings, folder)
    for name, audit in audits.items():
        print_audit(audit, headings[name])
    print(f"\nReport: {folder / 'report.html'}")


def _input(settings: Settings) -> tuple[str, list[str]]:
    given = [kind for kind in INPUTS if settings[kind] is not None]
    if len(given) != 1:
        raise InputError("give one of scores=FILE, embeddings=FILE or model=MODEL benchmark=NAME.")
    kind, paths = given[0], _listed(settings[given[0]])
    if kind != "scores" and len(paths) != 1:
        raise InputError(f"{kind} takes one path. Audit each by itself.")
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


def _audit_settings(settings: Settings) -> AuditSettings:
    chosen = {f.name: settings[f.name] for f in fields(AuditSettings) if f.name in settings}
    chosen |= {name: _listed(settings[name]) for name in ("fmr", "fpir")}
    # Hydra reads the names 1 and 2020 as numbers.
    chosen["attributes"] = [str(name) for name in _listed(settings["attributes"])]
    if settings["reference_group"] is not None:
        chosen["reference_group"] = str(settings["reference_group"])
    chosen["bins"] = {name: _listed(edges) for name, edges in _given(settings, "bins").items()}
    return AuditSettings(**chosen)


def _audit(
    kind: str, paths: list[str], audit_settings: AuditSettings, settings: Settings
) -> dict[str, Audit]:
    columns = {name: str(theirs) for name, theirs in _given(settings, "columns").items()}
    if kind == "scores":
        return audit_score_files(paths, audit_settings, columns)
    # These import torch, which an audit of scores does without.
    from mitigate.models.onnx_encoder import PixelFormat
    from mitigate.models.sources import choose_device, embed_settings, open_model

    if kind == "embeddings":
        device = choose_device(settings["device"])
        return {kind: audit_embedding_file(paths[0], audit_settings, columns, device)}
    pixels = PixelFormat(**_given(settings, "onnx"))
    encoder, image_size = open_model(paths[0], settings["image_size"], pixels)
    embedding = replace(embed_settings(settings, image_size), progress=True)
    return audit_model(encoder, build_all(settings["benchmark"]), audit_settings, embedding)


def _files(audits: Collection[str]) -> list[str]:
    places = ["", *(f"{name}/" for name in audits if len(audits) > 1)]
    return [place + name for place in places for name in ("report.html", "audit.json")]


def _given(settings: Settings, key: str) -> Settings:
    if not isinstance(settings[key], dict):
        raise InputError(f"{key} has parts: write {key}.NAME=VALUE.")
    return {name: value for name, value in settings[key].items() if value is not None}


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]
