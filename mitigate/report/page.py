"""One self-contained HTML page, in which users' text stays text."""

import re
from base64 import b64encode
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from datamodules.files import write_text

_TEMPLATES = Environment(
    loader=PackageLoader("mitigate.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, /, **values: Any) -> Markup:
    """Fill a file of `templates/`. Every value that is not `Markup` is escaped."""
    return Markup(_TEMPLATES.get_template(template).render(values))


def image(content: bytes, alt: str, media_type: str = "image/png") -> Markup:
    source = f"data:{media_type};base64,{b64encode(content).decode()}"
    return Markup('<img src="{}" alt="{}">').format(source, alt)


def write_page(path: Path, title: str, sections: Sequence[Markup]) -> None:
    # Users' text is escaped, so these tags are our own.
    headings = [re.search("<h2>(.*?)</h2>", section, re.DOTALL) for section in sections]
    contents = [found and Markup(found[1]).striptags() for found in headings]
    page = render(
        "base.html", title=title, sections=sections, contents=contents, version=version("mitigate")
    )
    write_text(path, page)
