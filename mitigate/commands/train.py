"""`mitigate train`: settings to a job."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.errors import InputError
from mitigate.commands.config import Settings, build, build_all, checked_call

if TYPE_CHECKING:
    from mitigate.training.job import Job


def run(settings: Settings) -> None:
    job = build_job(settings)

    from mitigate.report.run import print_outcome
    from mitigate.training.processes import speaks_for_the_job
    from mitigate.training.run import train

    folder = train(job, settings["out"] and Path(settings["out"]))
    if speaks_for_the_job():
        print_outcome(folder)


def run_in_sweep(settings: Settings, parent: Path) -> float | list[float]:
    """Returns the last epoch's values of the columns in `objective`."""
    job = build_job(settings)

    from mitigate.training.run import train

    # The last job's model and trainer refer to each other, and would stay on the device.
    gc.collect()
    outcome = train(job, parent=parent).outcome()
    row = outcome["last_epoch"] if outcome else {}
    if undefined := [key for key in settings["objective"] if row.get(key) is None]:
        raise InputError(f"the objective {undefined[0]} has no value in this run's metrics.csv.")
    values = [row[key] for key in settings["objective"]]
    return values[0] if len(values) == 1 else values


def build_job(settings: Settings) -> Job:
    objective = settings["objective"]
    if not (isinstance(objective, list) and all(str(key).startswith("val/") for key in objective)):
        raise InputError(
            "objective must list figures of the held-out people, as in objective=[val/accuracy]: "
            "tuning on a benchmark would flatter its results."
        )
    # A wrong path is answered before the seconds that torch and Lightning take to import.
    faces = build(settings["data"], "data")
    benchmarks = build_all(settings["benchmark"], "benchmark")

    from datamodules.holdout import Holdout
    from mitigate.explain.settings import ExplainSettings
    from mitigate.fairness.settings import AuditSettings
    from mitigate.models.encoder import EncoderSpec
    from mitigate.training.job import Job
    from mitigate.training.settings import Recipe, Runtime

    def pick(*keys: str) -> dict[str, Any]:
        return {key: settings[key] for key in keys}

    if not isinstance(settings["damv"], dict | None):
        raise InputError("damv takes settings such as damv.method=exact, or damv=null for no maps.")
    backbone = dict(settings["backbone"])
    return Job(
        faces=faces,
        benchmarks=benchmarks,
        pretrained=backbone.pop("pretrained", False),
        backbone=checked_call(EncoderSpec, backbone),
        weights=settings["weights"] and Path(settings["weights"]),
        head=build(settings["head"], "head"),
        strategies=build_all(settings["strategy"], "strategy"),
        calibrators=build_all(settings["calibrator"], "calibrator"),
        recipe=checked_call(Recipe, pick("seed", "batch_size", "optimizer", "augment", "trainer")),
        holdout=checked_call(Holdout, settings["holdout"]),
        audit=AuditSettings(fmr=settings["fmr"]),
        damv=None if settings["damv"] is None else checked_call(ExplainSettings, settings["damv"]),
        runtime=checked_call(
            Runtime,
            pick("workers", "compile", "checkpoint_minutes")
            | {"wandb": settings["logger"] or None},
        ),
        config=settings,
    )
