"""`mitigate calibrate`: cross-validate calibrators, report on them, and save their fits."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from torch import Tensor

from datamodules.errors import InputError
from mitigate.calibration import storage
from mitigate.calibration.data import Data, capped, check_cosine, check_needs
from mitigate.calibration.fitted import fit
from mitigate.calibration.grouping import choose_grouping
from mitigate.calibration.origin import signature
from mitigate.calibration.results import STUDY
from mitigate.calibration.study import cross_validate
from mitigate.calibrators.base import Calibrator
from mitigate.commands import inputs
from mitigate.commands.config import Settings, build_all
from mitigate.commands.output import check_folder, claim_folder, default_name
from mitigate.fairness.attributes import choose_groups
from mitigate.fairness.settings import AuditSettings
from mitigate.inputs.embeddings import read_embeddings
from mitigate.inputs.scores import read_score_sets
from mitigate.models.sources import choose_device
from mitigate.report.calibration import print_study, write_study
from mitigate.scoring.embed import embed
from mitigate.scoring.embedded import Cosine

log = logging.getLogger(__name__)

DEFAULT_PARENT = Path("calibrations")


def run(settings: Settings) -> None:
    kind, paths = inputs.chosen_input(settings)
    calibrators = build_all(settings["calibrator"], "calibrator")
    group_by = inputs.names(settings["group_by"])
    if not calibrators:
        raise InputError("name one or more methods, as in calibrator=[faircal,group_thresholds].")
    audit = inputs.audit_settings(settings | {"attributes": settings["attributes"] or group_by})
    group_by = group_by or list(audit.attributes[:1])
    folder = Path(settings["out"] or DEFAULT_PARENT)
    saved = [f"{name}/{file}" for name in calibrators for file in storage.FILES]
    files = ["report.html", STUDY, *saved]
    check_folder(folder, "calibrate", files if settings["out"] else ())

    model: Tensor | None = None
    if kind == "model":
        data, model = _embedded(paths[0], calibrators, group_by, audit, settings)
    else:
        data, audit = _read(kind, paths, calibrators, group_by, audit, settings)
    if (limit := settings["max_images_per_person"]) is not None:
        data = capped(data, limit)
    study = cross_validate(calibrators, data, audit, folds=settings["folds"], group_by=group_by)

    subject = inputs.subject(paths, settings)
    if not settings["out"]:
        folder /= default_name(subject.split(".")[0], [subject, asdict(study)])
    claim_folder(folder, "calibrate", files, settings)
    # The figures go first, so that they survive a last fit that fails or is stopped.
    write_study(study, subject, folder)
    final_fit = partial(fit, group_by=study.group_by, bins=audit.bins, seed=audit.seed)
    for name, method in study.calibrators.items():
        log.info("Fitting %s on all the data.", name)
        fitted = final_fit(calibrators[name], data, name=name)
        storage.save(replace(fitted, signature=model), folder / name)
        method.notes[:] = fitted.notes
    write_study(study, subject, folder)
    print_study(study, subject)
    print(f"\nReport: {folder / 'report.html'}")
    for name in study.calibrators:
        print(f"Saved: {folder / name}")


def _read(
    kind: str,
    paths: list[str],
    calibrators: Mapping[str, Calibrator],
    group_by: Sequence[str],
    audit: AuditSettings,
    settings: Settings,
) -> tuple[Data, AuditSettings]:
    needs, columns = [method.needs for method in calibrators.values()], inputs.columns(settings)
    extra = [*group_by, *(name for one in needs for name in one.numbers)]
    if kind == "embeddings":
        wanted = [*audit.attributes, *extra] if audit.attributes else []
        faces = read_embeddings(paths[0], wanted, columns)
        device = choose_device(settings["device"])
        return replace(faces, embeddings=faces.embeddings.to(device)), audit
    fused = any(one.several_models for one in needs)
    sets, audit = read_score_sets(paths, audit, columns, extra, fused)
    if len(sets) > 1:
        raise InputError(f"choose one of {', '.join(sets)} with columns.score=NAME.")
    return next(iter(sets.values())), audit


def _embedded(
    path: str,
    calibrators: Mapping[str, Calibrator],
    group_by: Sequence[str],
    audit: AuditSettings,
    settings: Settings,
) -> tuple[Data, Tensor]:
    """With the model's signature. What can be refused is, before an hour of embedding."""
    if len(settings["benchmark"]) > 1:
        raise InputError("calibrate on one benchmark, and audit the others with calibration=DIR.")
    (benchmark,) = build_all(settings["benchmark"], "benchmark").values()
    labels, named = benchmark.faces.attributes, benchmark.faces.identity is not None
    choose_groups(labels, audit)
    for name, method in calibrators.items():
        check_needs(name, method, labels, embeddings=True, named=named)
        choose_grouping(method, labels, group_by, audit.bins)
    encoder, embedding = inputs.opened_model(path, settings)
    check_cosine(getattr(encoder, "scorer", Cosine))
    encoder.to(embedding.device)
    return embed(encoder, benchmark, embedding), signature(encoder, embedding)
