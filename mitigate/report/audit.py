"""An audit as `audit.json` and `report.html`."""

import json
from collections.abc import Mapping
from pathlib import Path

from markupsafe import Markup
from matplotlib.figure import Figure

from datamodules.files import write_text
from mitigate.fairness.schema import Audit
from mitigate.report import audit_tables, audit_text
from mitigate.report.audit_figures import AttributeFigures
from mitigate.report.figures import svg_bytes
from mitigate.report.page import image, render, write_page

TITLE = "Fairness audit"


def audit_section(audit: Audit, heading: str) -> Markup:
    return render(
        "audit.html",
        audit=audit,
        heading=heading,
        tables=audit_tables,
        text=audit_text,
        figures_of=AttributeFigures,
        picture=_picture,
    )


def write_audit(audit: Audit, folder: Path, heading: str = "Finding") -> Markup:
    """Returns the section that it drew, for a page that gathers several."""
    # The numbers go first, so that they survive a failure to draw them.
    write_text(folder / "audit.json", json.dumps(audit, indent=1, allow_nan=False) + "\n")
    section = audit_section(audit, heading)
    write_page(folder / "report.html", TITLE, [section])
    return section


def write_audits(audits: Mapping[str, Audit], headings: Mapping[str, str], folder: Path) -> None:
    """One audit goes in `folder`. Several get a folder each, below a report of them all."""
    if len(audits) == 1:
        (name,) = audits
        write_audit(audits[name], folder, headings[name])
        return
    # An earlier, single audit's figures must not lie beside this report.
    (folder / "audit.json").unlink(missing_ok=True)
    sections = [write_audit(audits[name], folder / name, headings[name]) for name in audits]
    findings = {headings[name]: audit_text.finding(audits[name]) for name in audits}
    overview = render("audit_overview.html", findings=findings)
    write_page(folder / "report.html", TITLE, [overview, *sections])


def _picture(figure: Figure, alt: str) -> Markup:
    return image(svg_bytes(figure), alt, "image/svg+xml")
