"""Where a command writes, and what it may replace there."""

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path

from datamodules.errors import InputError
from datamodules.files import write_text
from mitigate.commands.config import Settings

SETTINGS_FILE = "settings.json"
SETTINGS_FORMAT = 1


def default_name(subject: str, content: object) -> str:
    """It follows from `content`, so one result replaces another only if they are the same."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]
    return "-".join([*re.findall(r"\w+", subject), ""])[:48] + digest


def check_folder(folder: Path, verb: str, names: Collection[str] = ()) -> None:
    """Before the work, and without leaving a folder behind.

    The files in `names` may be replaced only if this verb wrote them: a run's have the same names.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write in {nearest}. Choose another folder with out=DIR.")
    try:
        ours = json.loads((folder / SETTINGS_FILE).read_bytes())["command"] == verb
    except OSError, ValueError, KeyError, TypeError:
        ours = False
    if names and not ours:
        for name in (*names, SETTINGS_FILE):
            if (folder / name).exists():
                raise InputError(
                    f"{folder / name} was not written by mitigate {verb}, and would be replaced. "
                    "Choose another folder with out=DIR."
                )


def claim_folder(folder: Path, verb: str, names: Collection[str], settings: Settings) -> None:
    """Mark the folder as this verb's, by storing its settings there."""
    check_folder(folder, verb, names)
    record = {"format": SETTINGS_FORMAT, "command": verb, "settings": settings}
    write_text(folder / SETTINGS_FILE, json.dumps(record, indent=1) + "\n")
