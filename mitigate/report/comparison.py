"""A comparison's files."""

from pathlib import Path

from datamodules.files import write_text
from mitigate.comparison.results import Comparison
from mitigate.report import comparison_text
from mitigate.report.comparison_csv import comparison_csv
from mitigate.report.comparison_figure import pareto_figure
from mitigate.report.comparison_latex import comparison_latex
from mitigate.report.comparison_markdown import comparison_markdown
from mitigate.report.figures import save_png
from mitigate.report.page import image, render, write_page

TITLE = "Comparison of methods"


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Returns the page. It is not named report.html, which a run or an audit may have there."""
    write_text(folder / "comparison.csv", comparison_csv(comparison))
    write_text(folder / "comparison.tex", comparison_latex(comparison))
    plots: list[str | None] = []
    parts = []
    for number, section in enumerate(comparison.sections, 1):
        plot = picture = None
        if figure := pareto_figure(section):
            plot = "pareto.png" if number == 1 else f"pareto-{number}.png"
            save_png(figure, folder / plot)
            picture = image((folder / plot).read_bytes(), "Accuracy against disparity")
        plots.append(plot)
        parts.append(
            render("comparison.html", section=section, picture=picture, text=comparison_text)
        )
    write_text(folder / "comparison.md", comparison_markdown(comparison, plots))
    if comparison.notes or comparison.unfinished:
        parts.insert(0, render("comparison_notes.html", comparison=comparison))
    write_page(folder / "comparison.html", TITLE, parts)
    return folder / "comparison.html"
