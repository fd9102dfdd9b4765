"""An audit's main figures, for a terminal of 80 columns or more."""

from io import TextIOWrapper

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mitigate.fairness.attributes import CROSS
from mitigate.fairness.schema import AttributeAudit, Audit, Method, OperatingPoint
from mitigate.report import audit_tables, audit_text
from mitigate.report.audit_text import Cell, Table
from mitigate.report.terminal import literal

HEADLINE_METRICS = ("ir", "garbe", "fdr")
MOST_WIDE_COLUMNS = 4
MOST_ATTRIBUTES_IN_FULL = 3


def print_audit(audit: Audit, heading: str, console: Console | None = None) -> None:
    """The finding comes last, where it is still on the screen."""
    console = console or Console()
    if isinstance(console.file, TextIOWrapper) and console.options.ascii_only:
        console.file.reconfigure(errors="replace")
    console.rule(literal(heading, "bold"), align="left")
    attributes = audit["attributes"]
    for name, attribute in attributes.items():
        console.print(literal(f"\nBy {name}", "bold underline"))
        if len(attributes) > 1:
            console.print(literal(attribute["finding"]))
        if CROSS in name and len(attributes) > MOST_ATTRIBUTES_IN_FULL:
            console.print(literal("Its tables are in the report.", "dim"))
            continue
        _print_attribute(console, attribute, audit["method"])
        _print_notes(console, [note for note in attribute["notes"] if note not in audit["notes"]])
    console.print(literal(f"\n{audit_text.method_sentence(audit['method'])}", "dim"))
    _print_notes(console, audit_text.general_notes(audit))
    console.print(literal(f"\n{audit_text.finding(audit)}", "bold"))


def _print_attribute(console: Console, attribute: AttributeAudit, method: Method) -> None:
    _print_table(console, audit_tables.performance_table(attribute["groups"]))
    _print_table(console, audit_tables.calibration_table(attribute["groups"]))
    for point in attribute["operating_points"]:
        title = literal(f"\n{audit_text.point_name(point)}. ", "bold")
        console.print(Text.assemble(title, literal(audit_text.threshold_sentence(point, method))))
        if point["threshold"] is not None:
            _print_table(console, audit_tables.rates_table(point, attribute["groups"]))
            _print_gaps(console, point)


def _print_gaps(console: Console, point: OperatingPoint) -> None:
    metrics = []
    for key in HEADLINE_METRICS:
        value = point["fairness"][key]
        shown = "undefined" if value is None else audit_text.number(value)
        metrics.append(
            f"{key.upper()} {shown} {audit_text.span(point['fairness_intervals'].get(key))}"
        )
    console.print(literal("   ".join(metric.strip() for metric in metrics)))
    if point["gaps"] is not None:
        for gap in (point["gaps"]["fmr"], point["gaps"]["fnmr"]):
            console.print(literal(gap["sentence"], "bold" if gap["verdict"] == "shown" else ""))


def _print_table(console: Console, table: Table) -> None:
    if not table.rows:
        return
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, header in enumerate(table.headers):
        # Folding, unlike rich's ellipsis, loses no digit in a narrow terminal.
        grid.add_column(header, justify="right" if column else "left", overflow="fold")
    before_interval = " " if len(table.headers) <= MOST_WIDE_COLUMNS else "\n"
    for name, cells in table.rows:
        grid.add_row(literal(name), *(_cell(c, table.reasons, before_interval) for c in cells))
    console.print(grid)
    footnotes = [f"({i}) {reason.rstrip('.')}." for i, reason in enumerate(table.reasons, 1)]
    if remarks := " ".join([table.note, *footnotes]).strip():
        console.print(literal(remarks, "dim"))


def _cell(cell: Cell, reasons: list[str], before_interval: str) -> Text:
    beside = f"({reasons.index(cell.reason) + 1})" if cell.reason else cell.interval
    # A line may break before an interval, and not inside it.
    beside = beside and before_interval + beside.replace(", ", ",")
    return Text.assemble(cell.text, (beside, "dim"), (cell.counts and f"\n{cell.counts}", "dim"))


def _print_notes(console: Console, notes: list[str]) -> None:
    for note in notes:
        console.print(Text.assemble(("Note: ", "yellow"), literal(note)))
