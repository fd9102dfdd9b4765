"""A comparison's tables for a paper. They need the packages booktabs and graphicx."""

import re

from mitigate.comparison.results import Comparison
from mitigate.report import comparison_text as text
from mitigate.report.audit_text import Cell, Table

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a row's `\\` or a rule, a bracket or a star would be read as its option.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "ε": r"$\varepsilon$",
    "†": r"\dag{}",
}
_TABLE = r"""\begin{table*}
\centering\small
\caption{%s}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{l%s}
\toprule
%s
\midrule
%s
\bottomrule
\end{tabular}}
\end{table*}
"""


def comparison_latex(comparison: Comparison) -> str:
    blocks = ["% Needs \\usepackage{booktabs,graphicx}.\n"]
    for section in comparison.sections:
        where, how = text.heading(section), text.method_note(section)
        blocks.append(_table(text.methods_table(section), f"Methods on {where}."))
        for topic in text.topics(section).values():
            blocks.append(_table(topic.means, f"{topic.title}: {where}. {text.INTERVALS}"))
            blocks.append(_table(topic.changes, f"Changes. {topic.title}: {where}. {how}"))
        # LaTeX holds only so many tables back.
        blocks.append("\\clearpage\n")
    return "\n".join(filter(None, blocks))


def escape(words: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", words).translate(str.maketrans(_ESCAPES))


def _table(table: Table, caption: str) -> str:
    if not table.rows:
        return ""
    footnotes = (f"({i}) {reason}." for i, reason in enumerate(table.reasons, 1))
    head, *body = (
        " & ".join(line) + r" \\"
        for line in (
            map(escape, table.headers),
            *([escape(name), *(_cell(c, table.reasons) for c in row)] for name, row in table.rows),
        )
    )
    caption = escape(" ".join([caption, table.note, *footnotes]).strip())
    return _TABLE % (caption, "r" * (len(table.headers) - 1), head, "\n".join(body))


def _cell(cell: Cell, reasons: list[str]) -> str:
    value = escape(cell.text)
    footnote = cell.reason and rf"\textsuperscript{{{reasons.index(cell.reason) + 1}}}"
    interval = cell.interval and rf" {{\scriptsize {escape(cell.interval)}}}"
    return (rf"\textbf{{{value}}}" if cell.strong else value) + footnote + interval
