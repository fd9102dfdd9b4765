"""Which runs there are, which of them are seeds of one method, and whether they can be compared."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datamodules.errors import InputError
from datamodules.files import one_path
from mitigate.comparison.labels import Identity, calibrator_labels, training_labels
from mitigate.training.folder import TRUE_GROUPS, VAL, Outcome, RunFolder, flatten

# Each adds figures, and changes no other.
TARGETS = ("fmr", "fpir", "threshold")


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    identity: Identity
    outcome: Outcome

    @property
    def sets(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.outcome["audits"]))

    def has_audit(self, name: str, variant: str) -> bool:
        return [name, variant] in map(list, self.outcome["audits"])


@dataclass(frozen=True)
class Method:
    """`runs` is by seed, and gives each run with the name of its calibrator, '' for raw scores."""

    training: str
    calibrator: str
    runs: dict[int, tuple[Run, str]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.training} / {self.calibrator}" if self.calibrator else self.training

    @property
    def plain(self) -> bool:
        return not any(run.identity["strategy"] or name for run, name in self.runs.values())


def find_runs(roots: Sequence[Path]) -> tuple[list[Run], list[Path]]:
    """The finished runs in and below `roots`, and the folders of the unfinished."""
    finished, unfinished = [], []
    for folder in _run_folders(roots):
        record = folder.record() or {}
        if "identity" not in record:
            raise InputError(f"{folder.path / 'run.json'} is damaged, or is not mitigate's.")
        if record.get("outcome"):
            finished.append(Run(folder, record["identity"], record["outcome"]))
        else:
            unfinished.append(folder.path)
    where = ", ".join(map(str, roots))
    if not finished and unfinished:
        raise InputError(
            f"no run in {where} has finished ({len(unfinished):,} started, as {unfinished[0]}). "
            "Wait for them, or repeat the training command to resume them."
        )
    if not finished:
        raise InputError(f"{where} holds no run. Give the out= of `mitigate train -m`.")
    return finished, unfinished


def choose_sets(runs: Sequence[Run], wanted: str | None) -> list[str]:
    found = sorted({name for run in runs for name in run.sets})
    if wanted is None:
        return [name for name in found if name != VAL] or [VAL]
    if wanted not in found:
        raise InputError(f"no run was audited on set={wanted}. Choose from: {', '.join(found)}.")
    return [wanted]


def group_seeds(runs: Sequence[Run], name: str) -> tuple[list[Method], list[str]]:
    """The methods that were audited on the set `name`, and notes on the runs that add nothing."""
    identities = [run.identity for run in runs]
    labelled = zip(runs, training_labels(identities), calibrator_labels(identities), strict=True)
    methods: dict[tuple[str, str], Method] = {}
    notes = []
    # Of two copies of an experiment, the one that also has calibrated rows pairs best with them.
    for run, training, calibrators in sorted(labelled, key=lambda one: -len(one[2])):
        if name not in run.sets:
            notes.append(f"{run.folder.path} is left out: it was not audited on {name}.")
            continue
        seed, entries = run.identity["seed"], []
        if run.has_audit(name, TRUE_GROUPS):
            calibrators = calibrators | {TRUE_GROUPS: TRUE_GROUPS}
        for key, label in ({"": ""} | calibrators).items():
            if not run.has_audit(name, key):
                notes.append(f"{run.folder.path} has no audit after {key}: its report says why.")
                continue
            method = methods.setdefault((training, label), Method(training, label))
            entries.append(method.runs.setdefault(seed, (run, key))[0])
        if all(entry is not run for entry in entries):
            notes.append(
                f"{run.folder.path} is left out: it repeats {entries[0].folder.path}, seed and all."
            )
    return [methods[key] for key in sorted(methods)], notes


def require_same_evaluation(runs: Sequence[Run], name: str) -> None:
    first, *others = (run for run in runs if name in run.sets)
    ours = _evaluation(first.identity, name)
    for other in others:
        theirs = _evaluation(other.identity, name)
        if keys := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
            values = " and ".join(f"{one.get(keys[0])!s:.24}" for one in (ours, theirs))
            raise InputError(
                f"{first.folder.path} and {other.folder.path} cannot be compared on {name}: they "
                f"differ in {keys[0]} ({values}). Compare each kind of run apart, as "
                "runs=[DIR,DIR], or choose another set=."
            )


def _evaluation(identity: Identity, name: str) -> dict[str, Any]:
    audit = {key: value for key, value in identity["audit"].items() if key not in TARGETS}
    if name == VAL:
        data = {"the training data, from which val is held out": identity["data"]}
        return flatten(data | {"holdout": identity["holdout"], "audit": audit})
    data = {"the benchmark's images, labels or pairs": identity["benchmark"][name]}
    return flatten(data | {"audit": audit})


def _run_folders(roots: Sequence[Path]) -> Iterator[RunFolder]:
    seen = set()
    for root in roots:
        if not one_path(root).is_dir():
            raise InputError(f"runs={root} is not a folder.")
        for parent, children, files in os.walk(root, followlinks=True):
            real = os.path.realpath(parent)
            if real in seen or "run.json" in files:
                children.clear()
            if real not in seen and "run.json" in files:
                yield RunFolder(Path(parent))
            seen.add(real)
            children[:] = sorted(child for child in children if not child.startswith("."))
