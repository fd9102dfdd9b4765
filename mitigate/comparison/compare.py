"""Run folders to a comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, product
from pathlib import Path
from statistics import fmean

from datamodules.errors import InputError
from mitigate.comparison import draws
from mitigate.comparison.audits import cautions, fair_ends
from mitigate.comparison.changes import Entrant, changes_of, count_tested, paired_seeds
from mitigate.comparison.marks import levelling, on_front
from mitigate.comparison.measures import FAIR, Measure, Series, measure_runs
from mitigate.comparison.noise import Mean, mean_over_seeds
from mitigate.comparison.results import Comparison, Row, Section
from mitigate.comparison.runs import (
    Method,
    Run,
    choose_sets,
    find_runs,
    group_seeds,
    require_same_evaluation,
)
from mitigate.fairness.schema import AttributeAudit, Audit
from mitigate.training.folder import TRUE_GROUPS, VAL


@dataclass(frozen=True)
class _Result:
    run: Run
    audit: Audit
    figures: dict[str, draws.Figures]


def compare_runs(
    runs: Sequence[Path],
    *,
    baseline: str | None = None,
    set_name: str | None = None,
    attribute: str | None = None,
    fmr: float | None = None,
    disparity: str = "fmr_ratio",
) -> Comparison:
    """Every run in or below `runs`. By default, on each benchmark, attribute and target FMR.

    baseline: a method's label; by default the one method with no strategy and no calibrator.
    disparity: the figure that the Pareto front sets against accuracy.
    """
    if disparity not in FAIR:
        raise InputError(f"disparity={disparity} must be one of: {', '.join(FAIR)}.")
    finished, unfinished = find_runs(runs)
    sets = {name: group_seeds(finished, name) for name in choose_sets(finished, set_name)}
    labels = sorted({method.label for methods, _ in sets.values() for method in methods})
    if baseline is not None and baseline not in labels:
        raise InputError(
            f"baseline={baseline} is no method here. Choose from: {'; '.join(labels)}."
        )
    sections, notes = [], []
    for name, (methods, left_out) in sets.items():
        require_same_evaluation(finished, name)
        chosen = [one for one in methods if (one.label == baseline if baseline else one.plain)]
        base = chosen[0] if len(chosen) == 1 else None
        methods.sort(key=lambda one: (one is not base, not base or one.training != base.training))
        results = [_load(*entry, name) for method in methods for entry in method.runs.values()]
        notes += [*left_out, *_notes(results, name)]
        for by, target in _choices(results, attribute, fmr):
            sections.append(
                _section(name, by, target, Measure(disparity), methods, base is not None, results)
            )
            notes += cautions(f"{name} by {by}", _audits(methods, results, by))
    if not sections:
        found = sorted({key for one in results for key in one.figures})
        raise InputError(f"no set has attribute={attribute}. {name} has: {', '.join(found)}.")
    return Comparison(sections, unfinished, list(dict.fromkeys(notes)))


def _load(run: Run, calibrator: str, name: str) -> _Result:
    folder = run.folder.results(name, calibrator)
    if not (figures := draws.load(folder)):
        raise InputError(f"{run.folder.path} has no draws to compare: train with a full audit.")
    try:
        return _Result(run, run.folder.audit(name, calibrator), figures)
    except ValueError as error:
        raise InputError(f"{folder / 'audit.json'} is damaged. Restore it.") from error


def _choices(
    results: Sequence[_Result], attribute: str | None, fmr: float | None
) -> Iterator[tuple[str, float | None]]:
    """A given threshold is left out: it means something else for every model."""
    offered = [one.run.identity["audit"]["fmr"] for one in results]
    targets = [target for target in offered[0] if all(target in one for one in offered)]
    if not targets or fmr not in (None, *targets):
        lists = " or ".join(dict.fromkeys(map(str, offered)))
        raise InputError(
            f"the runs share no target FMR{f' of {fmr}' if fmr else ''}: they were trained with "
            f"fmr={lists}. Choose one that all have, or compare each kind of run apart."
        )
    names = [name for name in results[0].figures if attribute in (None, name)]
    return product(names, targets if fmr is None else [fmr])


def _section(
    name: str,
    attribute: str,
    target: float | None,
    disparity: Measure,
    methods: Sequence[Method],
    has_baseline: bool,
    results: Sequence[_Result],
) -> Section:
    """`results` follows the runs of `methods`, of which the baseline is the first."""
    figures = [one.figures[attribute] for one in results]
    series = measure_runs(figures, target, results[0].run.identity["audit"]["fmr_weight"])
    numbers = count()
    entrants = [
        Entrant(one.training, one.calibrator, {seed: next(numbers) for seed in one.runs})
        for one in methods
    ]
    audits = _audits(methods, results, attribute)
    means = [
        _means(series, list(one.rows.values()), fair_ends(own, target))
        for one, own in zip(entrants, audits.values(), strict=True)
    ]
    rows = []
    for method, entrant, mean, front in zip(
        methods, entrants, means, on_front(means, disparity), strict=True
    ):
        compared = has_baseline and entrant is not entrants[0]
        changes = changes_of(entrant, entrants[0], entrants, series) if compared else {}
        runs = {seed: run for seed, (run, _) in sorted(method.runs.items())}
        rows.append(
            Row(
                label=method.label,
                calibrated=method.calibrator not in ("", TRUE_GROUPS),
                runs={seed: run.folder.path for seed, run in runs.items()},
                paired_seeds=paired_seeds(entrant, entrants[0]) if compared else [],
                training_seconds=fmean(run.outcome["training_seconds"] for run in runs.values()),
                means=mean,
                changes=changes,
                levelling=levelling(means[0], changes),
                on_front=front,
            )
        )
    return Section(
        set=name,
        attribute=attribute,
        target=target,
        groups=figures[0].groups,
        disparity=disparity,
        baseline=rows[0] if has_baseline else None,
        rows=rows,
        tested=count_tested(entrants, entrants[0]) if has_baseline else 0,
        synthetic=results[0].audit["synthetic"],
    )


def _audits(
    methods: Sequence[Method], results: Sequence[_Result], attribute: str
) -> dict[str, list[AttributeAudit]]:
    audits = (one.audit["attributes"][attribute] for one in results)
    return {method.label: list(islice(audits, len(method.runs))) for method in methods}


def _means(
    series: dict[Measure, Series], rows: list[int], ends: dict[str, float]
) -> dict[Measure, Mean]:
    return {
        measure: mean
        for measure, one in series.items()
        if (mean := mean_over_seeds(measure, one.values[rows], ends.get(measure.key)))
    }


def _notes(results: Sequence[_Result], name: str) -> list[str]:
    notes = [
        note
        for one in results
        for note in one.run.outcome["notes"]
        if f"benchmark {name} ".lower() in note.lower()
    ]
    if results[0].audit["method"]["resampled"] == "pairs":
        notes.append(
            f"{name} names no people, so pairs are resampled. Where pairs share people, the "
            "intervals are too narrow."
        )
    if any(one.run.has_audit(name, TRUE_GROUPS) for one in results):
        notes.append(
            f"In a row marked {TRUE_GROUPS} the model is told each face's group, as it could "
            "seldom be in use. In its other row it predicts the group."
        )
    if name == VAL:
        notes.append(
            "val is for choosing: the figures of whatever you choose by it are optimistic."
        )
    return notes
