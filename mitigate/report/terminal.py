"""Users' text in a terminal."""

import re

from rich.text import Text


def literal(text: str, style: str = "") -> Text:
    """Rich's markup, escape codes and undecodable bytes of file names are shown, not obeyed."""
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text), style)
