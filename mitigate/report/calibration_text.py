"""A cross-validation's sentences and tables, which the page and the terminal share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from mitigate.calibration.results import RAW, Attribute, Figure, Point, Study
from mitigate.comparison.measures import Measure
from mitigate.report.audit_text import UNDEFINED, Cell, Table, count, number, precise, signed, span

RAW_LABEL = "raw scores"
# Key: title, and the factor by which it is shown.
HEADLINE = {
    "capped_fnmr": ("Capped FNMR %", 100),
    "fmr_ratio": ("FMR ratio", 1),
    "mean_own_fnmr": ("Own FNMR %", 100),
}
FAIRNESS = {
    "fnmr_ratio": ("FNMR ratio", 1),
    "ir": ("IR", 1),
    "garbe": ("GARBE", 1),
    "fdr": ("FDR", 1),
}
BY_GROUP = {
    "fmr": "FMR at the shared threshold, %",
    "fnmr": "FNMR at the shared threshold, %",
    "own_fnmr": "FNMR at each group's own threshold, %",
}
ERRORS = {"ece": "Expected calibration error, %", "brier": "Brier score, ×100"}
GAPS = {"fmr_ratio": "the FMR ratio", "gini_fmr": "the Gini coefficient of the FMRs"}
VERDICTS = {
    "helps": "helps",
    "trades off": "trades one error for another",
    "no gain shown": "does not help, as far as this data shows",
    "harms": "does not help, and does harm",
}
NEEDS = {
    "groups_at_inference": "needs each face's group when it is used",
    "other_faces": "is transductive: it takes statistics from all the faces that it scores",
}
HEADLINE_NOTE = (
    "Capped FNMR, which sets the rank: the groups' mean FNMR at the lowest shared threshold that "
    "keeps every group's FMR to the target. FMR ratio: highest over lowest, at the pooled "
    "threshold. Own FNMR: the groups' mean, each at its own threshold for the target; moving a "
    "group's threshold cannot lower it."
)


def heading(attribute: str, point: Point) -> str:
    return f"By {attribute}, at a target FMR of {point.target_fmr:g}"


def interval_note(study: Study) -> str:
    shared = len(study.calibrators) > 1
    return (
        "Brackets are 95% intervals for these fits. They leave out how fits vary, so for changes "
        "in FMR they can be much too narrow: FairCal's hold about 75% of the time in simulation. "
        "Changes are paired: a difference in the table's unit, or with × a factor. An unmarked "
        "change is not distinguishable from noise."
    ) + " The methods share the 5% risk of each figure's changes." * shared


def findings(study: Study) -> list[str]:
    lines = [_finding(study, name) for name in study.calibrators]
    if len(lines) > 1:
        lines = [f"{rank}. {line}" for rank, line in enumerate(lines, 1)]
    lines += [f"{name} could not be fitted: {why}" for name, why in study.failed.items()]
    if len(study.calibrators) > 1:
        helping = [name for name, one in study.calibrators.items() if one.verdict == "helps"]
        lines.append(
            f"Of those that help, {helping[0]} ranks first. It was picked on the data that scores "
            "it, so confirm it on other people."
            if helping
            else "No method is shown to help without a cost."
        )
    return lines


def notes(study: Study) -> list[str]:
    found = [*study.notes, *(note for one in study.attributes.values() for note in one.notes)]
    for name, method in study.calibrators.items():
        found += [note if name in note else f"{name}: {note}" for note in method.notes]
        found += [f"{name} {words}." for need, words in NEEDS.items() if method.needs[need]]
        if (fmr := method.settings.get("fmr", study.target_fmr)) != study.target_fmr:
            found.append(
                f"{name} has fmr={fmr}, and is judged at {study.target_fmr:g}. To fit it there, "
                f"set calibrator.{name}.fmr={study.target_fmr:g}."
            )
    return list(dict.fromkeys(found))


def tables(study: Study, attribute: Attribute, point: Point) -> Iterator[tuple[str, Table]]:
    """The headline comes first."""
    methods = {name: point.methods[name] for name in (RAW, *study.calibrators)}
    for title, columns in (("Summary", HEADLINE), ("Fairness metrics", FAIRNESS)):
        rows = {
            name: [_cells(rates.summary[key], key, scale) for key, (_, scale) in columns.items()]
            for name, rates in methods.items()
        }
        table = _table([header for header, _ in columns.values()], rows)
        yield title, replace(table, note=HEADLINE_NOTE * (columns is HEADLINE))
    for key, title in BY_GROUP.items():
        rows = {name: [] for name in methods}
        for name, rates in methods.items():
            for group, one in rates.groups.items():
                sizes = attribute.groups[group]
                errors, pairs = {
                    "fmr": (one.false_matches, sizes.impostor),
                    "fnmr": (one.false_non_matches, sizes.genuine),
                }.get(key, (None, 0))
                value, change = _cells(getattr(one, key), key, 100)
                counts = "" if errors is None else f"{count(errors)} of {count(pairs)}"
                rows[name].append((replace(value, counts=counts), change))
        yield title, _table(list(attribute.groups), rows)


def calibration_tables(attribute: Attribute) -> Iterator[tuple[str, Table]]:
    for key, title in ERRORS.items() if attribute.calibration else ():
        rows = {
            name: [_cells(errors[key], key, 100) for errors in groups.values()]
            for name, groups in attribute.calibration.items()
        }
        note = "Raw scores are no probabilities, so changes are from one beta map for all pairs."
        yield title, replace(_table(list(attribute.groups), rows), note=note)


def thresholds(study: Study, point: Point) -> str:
    found = {name: point.methods[name].threshold for name in study.calibrators}
    listed = ", ".join(f"{name} {precise(x)}" for name, x in found.items() if x is not None)
    advice = "Take a saved fit's from an audit of other people."
    return f"Thresholds on the out-of-fold scores: {listed}. {advice}" * bool(listed)


def _table(headers: list[str], methods: Mapping[str, list[tuple[Cell, Cell]]]) -> Table:
    """The first method is the baseline. Each other has its changes in a row below it."""
    rows = []
    for place, (name, cells) in enumerate(methods.items()):
        rows.append((RAW_LABEL if name == RAW else name, [value for value, _ in cells]))
        if place:
            rows.append(("↳ change", [change for _, change in cells]))
    return Table(["Method", *headers], rows)


def _cells(figure: Figure, key: str, scale: int) -> tuple[Cell, Cell]:
    if figure.value is None:
        return Cell(UNDEFINED, reason=figure.reason), Cell("")
    digits = precise if key == "fdr" else number

    def show(value: float) -> str:
        return digits(scale * value)

    value = Cell(show(figure.value), span(figure.interval, show))
    if figure.change is None:
        return value, Cell(UNDEFINED, reason=figure.reason)
    ratio = Measure(key).is_ratio

    def written(change: float) -> str:
        return number(change) if ratio else signed(scale * change)

    text = "×" * ratio + written(figure.change) + (f" {figure.shown}" if figure.shown else "")
    bounds = span(figure.change_interval, written)
    return value, Cell(text, bounds, reason=figure.reason, strong=bool(figure.shown))


def _finding(study: Study, name: str) -> str:
    before, after = study.point.methods[RAW], study.point.methods[name]
    moves = []
    for key, words, scale in (
        (after.gap, GAPS[after.gap], 1),
        ("mean_own_fnmr", "the mean FNMR at the groups' own thresholds", 100),
        ("capped_fnmr", "the capped FNMR", 100),
        ("fnmr_ratio", "the FNMR ratio", 1),
    ):
        old, new = before.summary[key], after.summary[key]
        if old.value is None or new.value is None:
            continue
        # These two are named only as costs.
        costs = {
            "capped_fnmr": new.value > old.value and new.differs(old),
            "fnmr_ratio": new.shown == "worse",
        }
        if not costs.get(key, True):
            continue
        first, last = (number(scale * x) + "%" * (scale > 1) for x in (old.value, new.value))
        judged: str = new.shown or ("not judged" if new.reason else "within noise")
        judged = "negligible" if new.shown and not new.differs(old) else judged
        moves.append(f"{words} goes from {first} to {last} ({judged})")
    if study.calibrators[name].verdict == "not judged":
        return f"{name} cannot be judged: the groups have too few people or pairs."
    if harmed := after.harmed(before):
        moves.append(f"the own FNMR rises for {', '.join(harmed)}")
    if payers := [
        group
        for group, one in after.groups.items()
        if one.fnmr.shown == "worse" and one.fnmr.differs(before.groups[group].fnmr)
    ]:
        moves.append(f"at the shared threshold the FNMR rises for {', '.join(payers)}")
    return f"{name} {VERDICTS[study.calibrators[name].verdict]}: {'; '.join(moves)}."
