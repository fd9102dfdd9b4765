"""An audit's numbers as people read them, in tables that the page and the terminal share."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mitigate.fairness.schema import Audit, Interval, Method, OperatingPoint, Reasons, SearchPoint

UNDEFINED = "n/a"
POLICY_WORDS = {
    "yoked": "pooled same-group impostors",
    "global": "all impostors",
    "reference": "the reference group's impostors",
    "worst": "the worst group's impostors",
}

Format = Callable[[float], str]


@dataclass(frozen=True)
class Cell:
    """`reason` says why the value is undefined."""

    text: str
    interval: str = ""
    counts: str = ""
    reason: str = ""
    strong: bool = False


@dataclass(frozen=True)
class Table:
    """Each row is a name, and a cell for every header after the first."""

    headers: list[str]
    rows: list[tuple[str, list[Cell]]]
    note: str = ""
    omitted: str = ""

    def without_empty_columns(self) -> Table:
        """Drop what this kind of input cannot give, such as rates by person without people."""
        columns = zip(*(cells for _, cells in self.rows), strict=True)
        kept, dropped = [], defaultdict(list)
        for i, cells in enumerate(columns):
            if any(cell.text != UNDEFINED for cell in cells):
                kept.append(i)
            elif cells[0].reason:
                dropped[cells[0].reason].append(self.headers[i + 1].replace(" %", ""))
        return Table(
            [self.headers[0], *(self.headers[i + 1] for i in kept)],
            [(name, [cells[i] for i in kept]) for name, cells in self.rows if kept],
            self.note,
            " ".join(f"{', '.join(names)}: {reason}." for reason, names in dropped.items()),
        )

    @property
    def reasons(self) -> list[str]:
        """The distinct reasons, which footnotes number from 1."""
        return list(dict.fromkeys(c.reason for _, cells in self.rows for c in cells if c.reason))


def number(value: float, digits: int = 3) -> str:
    """At least `digits` significant digits, so that a small rate never reads as zero."""
    if value == 0:
        return "0"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    if magnitude < -6:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def signed(change: float) -> str:
    # Rounding drops what is left of float arithmetic on equal figures.
    size = round(abs(change), 12)
    return ("−" if change < 0 else "+") * bool(size) + number(size, 2)


def precise(value: float) -> str:
    """For figures that crowd below 1, such as FDR and AUC."""
    return number(value, 4)


def percent(fraction: float) -> str:
    return number(100 * fraction)


def precise_percent(fraction: float) -> str:
    return precise(100 * fraction)


def count(value: float) -> str:
    return f"{value:,.0f}"


def span(interval: Interval | None, show: Format = number) -> str:
    if interval is None:
        return ""
    low, high = interval
    return f"[{'−∞' if low is None else show(low)}, {'∞' if high is None else show(high)}]"


def cell(record: Mapping[str, Any], key: str, show: Format = number, counts: str = "") -> Cell:
    """`record[key]` with the interval and the reason that the schema keeps beside it."""
    if record[key] is None:
        return Cell(UNDEFINED, reason=record["undefined"].get(key, ""))
    return Cell(show(record[key]), span(record.get(f"{key}_interval"), show), counts)


def in_file_units(score: float, method: Method) -> float:
    return 0.0 - score if method["negated_distances"] else score


def score_name(method: Method) -> str:
    return "distance" if method["negated_distances"] else "score"


def point_name(point: OperatingPoint) -> str:
    target = point["target_fmr"]
    return "Given threshold" if target is None else f"Target FMR {100 * target:g}%"


def threshold_sentence(point: OperatingPoint, method: Method) -> str:
    if point["threshold"] is None:
        return _not_measured(point["undefined"])
    comparison = "≤" if method["negated_distances"] else "≥"
    rule = f"Accept at {score_name(method)} {comparison} "
    rule += f"{in_file_units(point['threshold'], method):.7g}"
    if point["threshold_interval"] is not None:
        ends = [in_file_units(x, method) for x in point["threshold_interval"] if x is not None]
        rule += f" {span([min(ends), max(ends)], precise)}"
    if point["policy"] == "given":
        return f"{rule}."
    return f"{rule}, fitted here on {POLICY_WORDS[point['policy']]} (policy {point['policy']})."


def search_name(point: SearchPoint) -> str:
    return f"Target FPIR {100 * point['target_fpir']:g}%"


def search_sentence(point: SearchPoint) -> str:
    if point["threshold"] is None:
        return _not_measured(point["undefined"])
    return f"Accept at score ≥ {point['threshold']:.7g}."


def method_sentence(method: Method) -> str:
    pairs = "every pair of faces" if method["pairs"] == "all" else "the listed pairs"
    text = f"Rates are over {pairs}; ten-fold accuracy is over {method['accuracy_pairs']} pairs."
    if method["resampled"] is None:
        return text
    return (
        f"{text} Brackets are {method['confidence']:.0%} intervals from {method['draws']:,} "
        f"resamplings of {method['resampled']} (seed {method['seed']})."
    )


def general_notes(audit: Audit) -> list[str]:
    """Reports turn negated distances back, so the note on them holds for the file alone."""
    return [
        f"In audit.json, but not here: {note}" if "minus the distances" in note else note
        for note in audit["notes"]
    ]


def finding(audit: Audit) -> str:
    if audit["synthetic"] and "synthetic" not in audit["finding"].lower():
        return f"Synthetic data, not real people. {audit['finding']}"
    return audit["finding"]


def _not_measured(reasons: Reasons) -> str:
    return f"Not measured: {reasons['threshold'].rstrip('.')}."
