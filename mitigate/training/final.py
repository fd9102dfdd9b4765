"""After the last epoch: audits in float32, with and without each calibrator, and the report."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from datamodules.errors import InputError
from datamodules.faces import Benchmark
from mitigate.calibration.audit import audit_calibrated
from mitigate.calibration.fitted import Fitted, fit
from mitigate.calibration.origin import signature
from mitigate.calibration.storage import RUN_CALIBRATORS, save
from mitigate.comparison import draws
from mitigate.distributed import on_first_rank
from mitigate.explain.explanation import Explanation
from mitigate.fairness.replicates import AttributeDraws
from mitigate.fairness.schema import Audit
from mitigate.fairness.settings import AuditSettings
from mitigate.models.encoder import Encoder
from mitigate.report.audit import write_audit
from mitigate.report.run import audit_heading, write_run_report
from mitigate.scoring.audit import audit_embeddings
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.scoring.embedded import EmbeddedFaces
from mitigate.scoring.true_groups import Reading, readings
from mitigate.training.folder import TRUE_GROUPS, VAL, Outcome, RunFolder
from mitigate.training.job import Job
from mitigate.training.module import FaceModule

log = logging.getLogger(__name__)


def finish_run(
    job: Job,
    module: FaceModule,
    sets: Mapping[str, Benchmark],
    embedded: Mapping[str, EmbeddedFaces],
    settings: EmbedSettings,
    folder: RunFolder,
    notes: list[str],
) -> None:
    """`embedded` is the last epoch's pass over `sets`, and empty in a run that resumed after it."""
    log.info("Auditing the last checkpoint.")
    read = {
        name: readings(module.encoder, data, settings, embedded.get(name))
        for name, data in sets.items()
    }
    unseen = None
    if job.calibrators:
        unseen = embed(module.encoder, Benchmark(module.feedback), settings)

    def write() -> None:
        audits = _audit_all(job, module.encoder, read, unseen, settings, folder, notes)
        drawn = {
            key: write_audit(audit, folder.results(*key), f"{audit_heading(*key)}: last epoch")
            for key, audit in audits.items()
        }
        history = module.progress.history
        maps = {
            name: {
                row["epoch"]: Explanation.load(folder.maps(name, row["epoch"])) for row in history
            }
            for name in (sets if job.damv else ())
        }
        folder.write_metrics(history)
        write_run_report(folder, history, audits, drawn, maps, notes)
        last_epoch = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in history[-1].items()
        }
        folder.finish(
            Outcome(
                training_seconds=module.progress.seconds,
                audits=list(audits),
                notes=notes,
                last_epoch=last_epoch,
            )
        )

    on_first_rank(write)


def _audit_all(
    job: Job,
    encoder: Encoder,
    read: Mapping[str, list[Reading]],
    unseen: EmbeddedFaces | None,
    settings: EmbedSettings,
    folder: RunFolder,
    notes: list[str],
) -> dict[tuple[str, str], Audit]:
    """By (set, calibrator), where raw scores have the calibrator ''. Benchmarks come first."""
    fits = {}
    for name, method in job.calibrators.items():
        assert unseen is not None
        with _noting(f"{name} could not be fitted", notes):
            fitted = fit(method, unseen, name=name, seed=job.recipe.seed)
            fitted = replace(fitted, signature=signature(encoder, settings))
            save(fitted, folder.path / RUN_CALIBRATORS / name)
            # The model is the same, however far a benchmark's faces lie from the training set's.
            fits[name] = replace(fitted, check_model=False)
    audits = {}
    for name in sorted(read, key=lambda name: name == VAL):
        for key, reading in zip(("", TRUE_GROUPS), read[name], strict=False):
            audits[name, key] = _audit(reading.faces, job.audit, None, folder.results(name, key))
            audits[name, key]["notes"] += reading.notes
        for key, fitted in fits.items():
            with _noting(f"{key} could not be applied to {name}", notes):
                out = folder.results(name, key)
                audits[name, key] = _audit(read[name][0].faces, job.audit, fitted, out)
    return audits


@contextmanager
def _noting(what: str, notes: list[str]) -> Iterator[None]:
    """A calibrator's fault must not cost a trained model its report."""
    try:
        yield
    except InputError as error:
        notes.append(f"{what}: {error}")
        log.warning("%s", notes[-1])


def _audit(
    faces: EmbeddedFaces, settings: AuditSettings, fitted: Fitted | None, out: Path
) -> Audit:
    """Also stores the draws that `compare` reads."""
    kept: dict[str, AttributeDraws] = {}
    if fitted is None:
        audit = audit_embeddings(faces, settings, kept=kept)
    else:
        audit = audit_calibrated(fitted, faces, settings, kept)
    draws.save({name: draws.collect(drawn) for name, drawn in kept.items()}, out)
    return audit
