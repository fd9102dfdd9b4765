"""`mitigate inspect`: check data sets, and fail if a job on them would."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from datamodules.errors import AlignmentError, InputError
from datamodules.faces import Benchmark, Faces
from datamodules.files import write_text
from datamodules.inspection import inspect
from datamodules.overlap import shared_people
from mitigate.commands.config import Settings, build
from mitigate.fairness.attributes import binned
from mitigate.report.inspection import print_inspection, print_overlap, print_problems

FORMAT = 1
TRAINING = "data"


def run(settings: Settings) -> None:
    entries = {TRAINING: settings[TRAINING]} if settings.get(TRAINING) else {}
    entries |= settings.get("benchmark") or {}
    if not entries:
        raise InputError("name something to check, as in data=folder data.root=DIR.")
    for key in ("max_images", "threads"):
        value = settings[key]
        if not (isinstance(value, int) and value > 0) and (key, value) != ("max_images", None):
            raise InputError(f"{key}={value} must be a positive whole number.")
    problems: list[str] = []
    faces, inspections = {}, {}
    for name, entry in entries.items():
        place = name if name == TRAINING else f"benchmark.{name}"
        if (data := _read(entry, place, problems)) is None:
            continue
        if isinstance(data, Benchmark):
            data = _as_audited(data)
        faces[name] = data.faces if isinstance(data, Benchmark) else data
        inspections[name] = inspect(data, settings["max_images"], settings["threads"])
        problems += inspections[name].unusable
        print_inspection(name, inspections[name], isinstance(data, Benchmark))
    training = faces.pop(TRAINING, None)
    shared = {name: shared_people(training, test) for name, test in faces.items() if training}
    print_overlap(shared)
    if settings["out"] is not None:
        sets = {name: asdict(inspection) for name, inspection in inspections.items()}
        record = {"format": FORMAT, "sets": sets, "shared_people": shared, "problems": problems}
        write_text(Path(settings["out"]) / "inspect.json", json.dumps(record, indent=1) + "\n")
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        print_problems(problems)
        raise InputError(f"{len(problems):,} problems would stop a job.")


def _as_audited(benchmark: Benchmark) -> Benchmark:
    """With numbers such as ages in an audit's default bins, which decide the lowest FMR."""
    labels = benchmark.faces.attributes
    attributes = {name: binned(name, labels[name].compact(), None) for name in labels}
    return replace(benchmark, faces=replace(benchmark.faces, attributes=attributes))


def _read(entry: Settings, place: str, problems: list[str]) -> Faces | Benchmark | None:
    """A fault in one set does not hide the others, nor do missing landmarks hide its counts."""
    try:
        return build(entry, place)
    except InputError as error:
        problems.append(str(error))
        if isinstance(error, AlignmentError) and entry.get("aligned", True) is not True:
            return _read(entry | {"aligned": True}, place, problems)
        return None
