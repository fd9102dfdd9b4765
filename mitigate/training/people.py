"""Whom a run trains on and whom it is judged on: the notes on both, and on their overlap."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from datamodules.faces import Benchmark, Faces
from datamodules.holdout import Split
from datamodules.overlap import rows_of_shared_people, shared_people
from mitigate.strategies.base import Stage
from mitigate.training.folder import RunFolder
from mitigate.training.job import Job


def describe_data(job: Job, split: Split) -> list[str]:
    notes = [
        f"{title}: {_census(faces)}."
        for title, faces in (
            ("Training", split.train),
            ("Held out as val", split.val),
            ("Held out as feedback", split.feedback),
        )
    ]
    if job.faces.synthetic:
        notes.insert(0, "The training faces are synthetic: this run says nothing about people.")
    start = job.weights and RunFolder(job.weights).record()
    if start and start["identity"]["holdout"] != asdict(job.holdout):
        notes.append(
            "The starting weights were trained with other holdout settings, so they may have seen "
            "the people of val and feedback, whose figures would be optimistic."
        )
    for name, benchmark in job.benchmarks.items():
        shared = shared_people(split.train, benchmark.faces)
        if shared is None:
            notes.append(
                f"Whether benchmark {name} shares people with the training set cannot be told."
            )
        else:
            warning = ", so its figures are optimistic" if shared else ""
            notes.append(
                f"Benchmark {name} shares {shared:,} people with the training set{warning}."
            )
    return notes


def describe_tasks(stages: list[Stage], sets: Mapping[str, Benchmark]) -> list[str]:
    """A stage's own faces have not had val's people held out."""
    return [
        f"Stage {stage.name} trains on {shared:,} people of {name}, whose figures are optimistic."
        for stage in stages
        for name, benchmark in sets.items()
        if stage.task and (shared := shared_people(stage.task.faces, benchmark.faces))
    ]


def without_tested(feedback: Faces, benchmarks: Mapping[str, Benchmark]) -> Faces:
    """A calibrator is reported only on people that it was not fitted on."""
    for benchmark in benchmarks.values():
        feedback = feedback.select(
            np.flatnonzero(~rows_of_shared_people(feedback, benchmark.faces))
        )
    return feedback


def _census(faces: Faces) -> str:
    assert faces.identity is not None
    parts = []
    for code, name in enumerate(faces.group.names):
        people = faces.identity.codes[faces.group.codes == code]
        count = len(np.unique(people))
        parts.append(
            f"{name} {count:,} {'person' if count == 1 else 'people'} "
            f"({len(people):,} image{'s' * (len(people) != 1)})"
        )
    return ", ".join(parts)
