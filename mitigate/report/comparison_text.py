"""A comparison's tables and sentences, which every format shares."""

from collections.abc import Sequence
from dataclasses import dataclass

from mitigate.comparison.measures import MEAN_ACCURACY, TITLES, Measure
from mitigate.comparison.noise import Change
from mitigate.comparison.results import Row, Section
from mitigate.fairness.resampling import MIN_PEOPLE
from mitigate.report.audit_text import UNDEFINED, Cell, Table, number, precise, signed, span

SHORT_TITLES = {
    "accuracy_mean": "accuracy",
    "accuracy_std": "accuracy STD",
    "accuracy_std_ddof0": "accuracy STD (ddof 0)",
    "accuracy_ser": "accuracy SER",
    "fmr_ratio": "FMR ratio",
    "fnmr_ratio": "FNMR ratio",
    "ir": "IR",
    "fdr": "FDR",
}
IN_PERCENT = ("accuracy_mean", "accuracy_std", "accuracy_std_ddof0")
HEADLINE = ("accuracy_mean", "accuracy_std", "fmr_ratio", "fnmr_ratio")
FAIRNESS = ("accuracy_ser", "ir", "garbe", "fdr")
BY_GROUP = {
    "accuracy": "Ten-fold accuracy, %",
    "fmr": "FMR at the shared threshold, %",
    "fnmr": "FNMR at the shared threshold, %",
    "own_fnmr": "FNMR at each group's own threshold, %",
}
LACKING = "undefined in at least one run: its audit.json says why"
NO_VERDICT = {
    "too few people": f"no verdict: a group has fewer than {MIN_PEOPLE} people",
    "too few errors": "no verdict: some draws of people leave a group with no error",
}
INTERVALS = "Brackets are 95% intervals over people and, given two or more, seeds."
DAGGER = " †"
ONE_SEED = "† One seed: seed noise is unknown, and intervals cover people alone."


@dataclass(frozen=True)
class Topic:
    title: str
    means: Table
    changes: Table


def heading(section: Section) -> str:
    synthetic = " (synthetic faces, not real people)" * section.synthetic
    return f"{section.set} by {section.attribute}, at a target FMR of {section.target:g}{synthetic}"


def header(measure: Measure) -> str:
    if measure.group is not None:
        return measure.group
    title = name(measure)
    return title[0].upper() + title[1:] + " %" * (measure.key in IN_PERCENT)


def name(measure: Measure) -> str:
    return SHORT_TITLES.get(measure.key, TITLES[measure.key])


def scale(measure: Measure) -> int:
    return 100 if measure.group is not None or measure.key in IN_PERCENT else 1


def topics(section: Section) -> dict[str, Topic]:
    headline = list(dict.fromkeys([*map(Measure, HEADLINE), section.disparity]))
    columns = {"headline": ("Accuracy and disparity", headline)}
    for key, title in BY_GROUP.items():
        columns[key] = title, [Measure(key, group) for group in section.groups]
    columns["fairness"] = "Fairness metrics", list(map(Measure, FAIRNESS))
    return {
        key: Topic(title, _means(section, measures), _changes(section, measures))
        for key, (title, measures) in columns.items()
    }


def methods_table(section: Section) -> Table:
    """Its rows are numbered as the Pareto plot's points are."""
    rows = []
    for place, row in enumerate(section.rows, 1):
        cost = duration(row.training_seconds)
        if section.baseline and section.baseline.training_seconds:
            cost += f" (×{row.training_seconds / section.baseline.training_seconds:.2f})"
        shown = row.levelling is not None and row.levelling.mark == "levels down"
        cells = [
            Cell(str(len(row.runs))),
            Cell(cost),
            Cell("yes" * row.on_front),
            Cell("yes" if shown else "perhaps" * bool(row.levelling), strong=shown),
        ]
        rows.append((f"{place}. {row.label}{' (baseline)' * (row is section.baseline)}", cells))
    note = (
        "Training is the mean wall time of a run, without evaluation or calibration. The front is "
        f"of the means of accuracy and {name(section.disparity)}, and is no verdict."
    )
    if any(row.levelling for row in section.rows):
        note += (
            " Levels down: a gap narrows, and at its own threshold the best-served group loses "
            "while the worst-served does not gain. Perhaps: the means say so, without a verdict."
        )
    return Table(["Method", "Seeds", "Training", "Pareto front", "Levels down"], rows, note)


def findings(section: Section) -> list[str]:
    if len(section.rows) == 1:
        return [f"{section.rows[0].label} is the only method, so there is nothing to test."]
    if section.baseline is None:
        return ["No single method is the baseline, so none is tested: name one with baseline=."]
    others = section.rows[1:]
    lines = [line for row in others if (line := _finding(row, section))]
    what = f"accuracy or {name(section.disparity)}"
    shown = any(_shown(row, [MEAN_ACCURACY, section.disparity]) for row in others)
    if section.tested and not shown:
        lines.insert(0, f"No method is shown to differ from {section.baseline.label} in {what}.")
    if untested := len(others) - section.tested:
        lines.append(
            f"No verdict on {untested} of {len(others)} methods: with one seed, seed noise is "
            "unknown. Train them and the baseline with three seeds or more."
        )
    return lines


def method_note(section: Section) -> str:
    note = INTERVALS
    if section.tested:
        note += (
            " Changes are paired: a difference in the table's unit, or with × a factor. Those of "
            "one figure share a 5% risk of a false verdict among "
            f"{section.tested} tested method{'s' * (section.tested > 1)}; each figure takes its "
            "own risk. An unmarked change is not distinguishable from noise."
        )
    return note


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds)} s"


def _shown(row: Row, measures: Sequence[Measure]) -> list[Measure]:
    return [
        measure
        for measure in measures
        if measure in row.changes and row.changes[measure].verdict in ("better", "worse")
    ]


def _finding(row: Row, section: Section) -> str:
    parts = []
    for measure in _shown(row, [MEAN_ACCURACY, section.disparity]):
        change = row.changes[measure]
        value, bounds = _written(change, measure)
        points = " points" * (scale(measure) == 100)
        parts.append(f"{name(measure)} is {change.verdict}, {value}{points} {bounds}")
    if levelling := row.levelling:
        value, bounds = _written(row.changes[levelling.loss], levelling.loss)
        parts.append(
            f"{levelling.mark}, as the FNMR of {levelling.loss.group} at its own threshold moves "
            f"by {value} points {bounds}"
        )
    return f"{row.label}: {'; '.join(parts)}." if parts else ""


def _means(section: Section, measures: Sequence[Measure]) -> Table:
    rows = [
        (row.label + DAGGER * (len(row.runs) == 1), [_mean(row, measure) for measure in measures])
        for row in section.rows
    ]
    notes = [ONE_SEED] * any(len(row.runs) == 1 for row in section.rows)
    lacking = [
        f"{group}'s {kind}"
        for key, kind in (("accuracy", "accuracy"), ("fmr", "FMR"), ("fnmr", "FNMR"))
        for group in section.groups
        if any(Measure(key, group) not in row.means for row in section.rows)
    ]
    if lacking and measures[0].group is None:
        notes.append(f"All methods' metrics leave out what some run lacks: {', '.join(lacking)}.")
    return Table(["Method", *map(header, measures)], rows, " ".join(notes))


def _changes(section: Section, measures: Sequence[Measure]) -> Table:
    if (baseline := section.baseline) is None:
        return Table([], [])
    rows, notes = [], []
    for row in section.rows[1:]:
        untested = min(len(row.runs), len(baseline.runs)) == 1
        rows.append((row.label + DAGGER * untested, [_change(row, one) for one in measures]))
        notes += [f"{ONE_SEED} There is no verdict."] * untested
        if not row.paired_seeds:
            notes.append(f"{row.label} has other seeds than the baseline: only people are paired.")
        elif row.runs.keys() != baseline.runs.keys():
            notes.append("Where one side has more seeds, a change rests on those that both have.")
    headers = [f"Change from {baseline.label}", *map(header, measures)]
    return Table(headers, rows, " ".join(dict.fromkeys(notes)))


def _mean(row: Row, measure: Measure) -> Cell:
    if (mean := row.means.get(measure)) is None:
        return Cell(UNDEFINED, reason=LACKING)
    digits = precise if measure.higher_is_better else number

    def show(value: float) -> str:
        return digits(scale(measure) * value)

    return Cell(show(mean.value), span(mean.interval, show))


def _change(row: Row, measure: Measure) -> Cell:
    if (change := row.changes.get(measure)) is None:
        return Cell(UNDEFINED, reason=LACKING)
    value, bounds = _written(change, measure)
    shown = bool(_shown(row, [measure]))
    reason = NO_VERDICT.get(change.verdict, "")
    return Cell(value + f" {change.verdict}" * shown, bounds, reason=reason, strong=shown)


def _written(change: Change, measure: Measure) -> tuple[str, str]:
    def show(value: float) -> str:
        return number(value) if measure.is_ratio else signed(scale(measure) * value)

    return "×" * measure.is_ratio + show(change.value), span(change.interval, show)
