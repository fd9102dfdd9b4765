"""`mitigate audit`: scores, embeddings or a model to a table, `audit.json` and `report.html`."""

from collections.abc import Collection
from pathlib import Path

from mitigate.auditing import audit_embedding_file, audit_model, audit_score_files
from mitigate.commands import inputs
from mitigate.commands.config import Settings, build_all
from mitigate.commands.output import check_folder, claim_folder, default_name
from mitigate.fairness.schema import Audit
from mitigate.fairness.settings import AuditSettings
from mitigate.report.audit import write_audits
from mitigate.report.audit_terminal import print_audit

DEFAULT_PARENT = Path("audits")


def run(settings: Settings) -> None:
    kind, paths = inputs.chosen_input(settings)
    audit_settings = inputs.audit_settings(settings)
    parent = Path(settings["out"] or DEFAULT_PARENT)
    check_folder(
        parent, "audit", _files(settings.get("benchmark") or ()) if settings["out"] else ()
    )
    audits = _audit(kind, paths, audit_settings, settings)
    subject = inputs.subject(paths, settings)
    if settings["calibration"]:
        subject += f", after {Path(settings['calibration']).resolve().name}"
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


def _audit(
    kind: str, paths: list[str], audit_settings: AuditSettings, settings: Settings
) -> dict[str, Audit]:
    columns, fitted = inputs.columns(settings), inputs.calibration(settings)
    if kind == "scores":
        return audit_score_files(paths, audit_settings, columns, fitted)
    if kind == "embeddings":
        from mitigate.models.sources import choose_device

        device = choose_device(settings["device"])
        return {kind: audit_embedding_file(paths[0], audit_settings, columns, device, fitted)}
    encoder, embedding = inputs.opened_model(paths[0], settings)
    benchmarks = build_all(settings["benchmark"], "benchmark")
    return audit_model(encoder, benchmarks, audit_settings, embedding, fitted)


def _files(audits: Collection[str]) -> list[str]:
    places = ["", *(f"{name}/" for name in audits if len(audits) > 1)]
    return [place + name for place in places for name in ("report.html", "audit.json")]
