"""A comparison as GitHub's Markdown."""

import re
from collections.abc import Sequence

from mitigate.comparison.results import Comparison
from mitigate.report import comparison_text as text
from mitigate.report.audit_text import Cell, Table


def comparison_markdown(comparison: Comparison, plots: Sequence[str | None]) -> str:
    """`plots` holds each section's picture, as a file name."""
    blocks = ["# Comparison of methods", *map(escape, comparison.notes)]
    blocks += [f"Unfinished: {escape(str(path))}" for path in comparison.unfinished]
    for section, plot in zip(comparison.sections, plots, strict=True):
        blocks.append(f"## {escape(text.heading(section))}")
        blocks += map(escape, [*text.findings(section), text.method_note(section)])
        blocks += [f"![Accuracy against disparity]({plot})"] * (plot is not None)
        blocks += _table(text.methods_table(section))
        for topic in text.topics(section).values():
            blocks += [f"### {topic.title}", *_table(topic.means), *_table(topic.changes)]
    return "\n\n".join(blocks) + "\n"


def escape(words: str) -> str:
    # An underscore inside a word, as in `group_margin`, is not emphasis.
    special = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])|^[#+-]"
    return re.sub(special, r"\\\g<0>", " ".join(words.split()))


def _table(table: Table) -> list[str]:
    if not table.rows:
        return []
    lines = [
        list(map(escape, table.headers)),
        ["---", *["--:"] * (len(table.headers) - 1)],
        *([escape(name), *(_cell(c, table.reasons) for c in cells)] for name, cells in table.rows),
    ]
    notes = [table.note, *(f"({i}) {reason}." for i, reason in enumerate(table.reasons, 1))]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return [grid, *filter(None, [escape(" ".join(notes))])]


def _cell(cell: Cell, reasons: list[str]) -> str:
    value = f"**{cell.text}**" if cell.strong else cell.text
    footnote = cell.reason and f"<sup>{reasons.index(cell.reason) + 1}</sup>"
    return f"{value}{footnote} {cell.interval}".strip()
