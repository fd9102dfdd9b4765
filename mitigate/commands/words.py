"""One command-line word, made to mean to Hydra what the user meant."""

import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from datamodules.errors import InputError

# Values under these names bypass Hydra's grammar, which rejects `Données` and `RFW(1)` and reads
# `2024_01` and `007` as numbers.
PATH_KEYS = {
    "root",
    "out",
    "path",
    "scores",
    "embeddings",
    "model",
    "weights",
    "runs",
    "calibration",
}
TEXT_KEYS = {"attribute", "baseline", "group", "reference", "reference_group"}
# No typed field checks these. Hydra reads `no` and `off` as text, which would count as true.
SWITCH_KEYS = {"check_model", "numbered_per_group", "pretrained"}
SWITCH_VALUES = {"true", "false", "null", "0", "1"}


def protect(word: str, sweep: bool) -> str:
    key, equals, value = word.partition("=")
    name = key.lstrip("+").rpartition(".")[2]
    # A user's strategy may have a field of that name, and checks its own type.
    switch = name in SWITCH_KEYS and not key.lstrip("+").startswith(("strategy.", "calibrator."))
    if equals and switch and not set(value.lower().split(",")) <= SWITCH_VALUES:
        raise InputError(f"{word} must be true or false.")
    if key.lstrip("+").startswith("trainer."):
        # Any of Lightning's flags may be set, listed in our config or not.
        return f"++{word.lstrip('+')}"
    if not equals or value == "null":
        return word
    if name in TEXT_KEYS:
        texts = map(_unquoted, value.split(",") if sweep else [value])
        return f"{key}={','.join(map(quote, texts))}"
    if name not in PATH_KEYS and not name.endswith("_path"):
        return word
    if not _unquoted(value):
        raise InputError(f"{key} is empty: give a path.")
    if value.startswith("[") and value.endswith("]") and not Path(value).exists():
        paths = (quote(str(path(item.strip()))) for item in value[1:-1].split(","))
        return f"{key}=[{','.join(paths)}]"
    # In a sweep, a comma parts paths only where each of them exists.
    choices = [path(item) for item in value.split(",")]
    if not (sweep and name != "out" and all(one.exists() for one in choices)):
        choices = [path(value)]
    return f"{key}={','.join(quote(str(one)) for one in choices)}"


def _unquoted(text: str) -> str:
    """Hydra's users put quotes of their own around such values, inside those of the shell."""
    return re.sub(r"""^(['"])((?:(?!\1).)*)\1$""", r"\2", text)


def path(text: str) -> Path:
    return Path(_unquoted(text)).expanduser()


def quote(text: str) -> str:
    without_interpolation = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(without_interpolation, Quote.single).with_quotes()


def refuse_repeats(group: str, words: list[str]) -> None:
    values = [word.partition("=")[2] for word in words if word.startswith(f"{group}=")]
    if len(values) > 1:
        raise InputError(f"{group} is given twice. To combine several, write {group}=[a,b].")
    for listed in re.findall(r"\[([^]]*)]", "".join(values)):
        names = [name.strip() for name in listed.split(",")]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"{group} '{repeated.pop()}' is selected twice.")
