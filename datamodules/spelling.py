"""Names as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels

# What R, pandas, SQL and spreadsheets write for no value. `Nan` and `Na` are people's names.
MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "-", "?"}
)
MISSING_GROUPS = frozenset({*(word.casefold() for word in MISSING), "unknown"})


def column_key(name: object) -> str:
    """`Identity 1`, `identity_1` and `identity1` are one column."""
    return re.sub(r"[\s_]|(?<=\w)-", "", _tidy(str(name)).casefold())


def plain_number(text: str) -> str:
    """`24`, `24.0`, `24,0` and `2.4E+01` in one spelling. Other text, `024` too, is left alone."""
    if not re.fullmatch(r"\s*-?\d+([.,]\d+|([.,]\d+)?[eE][+-]\d\d)\s*", text):
        return text
    return str(float(text.replace(",", "."))).removesuffix(".0")


def group_keys(groups: Sequence[str]) -> dict[str, str]:
    """The group names of a setting, by their lower-case form."""
    keys = (
        {str(name).casefold(): str(name) for name in groups}
        if isinstance(groups, list | tuple)
        else {}
    )
    if not keys or len(keys) != len(groups):
        raise InputError(f"groups must be a list of distinct names, as in [A,B], not {groups!r}.")
    return keys


def tidy_groups(labels: Labels) -> Labels:
    """Merge names that differ only in case or spaces, under their commonest spelling."""
    names = [_tidy(name) for name in labels.names]
    uses: Counter[str] = Counter()
    for name, count in zip(names, labels.counts().tolist(), strict=True):
        uses[name] += count
    spelling: dict[str, str] = {}
    for name in sorted(uses, key=lambda name: (-uses[name], name)):
        if name.casefold() not in MISSING_GROUPS:
            spelling.setdefault(name.casefold(), name)
    kept = [spelling[key] for key in sorted(spelling)]
    return _renamed(labels, [spelling.get(name.casefold(), "") for name in names], kept)


def tidy_identities(labels: Labels) -> Labels:
    """Drop stray spaces only: `007` and `7`, or `ab` and `AB`, stay different people."""
    names = [_tidy(name) for name in labels.names]
    return _renamed(labels, names, _distinct(name for name in names if name not in MISSING))


def concatenate(parts: Sequence[Labels]) -> Labels:
    """One column from several. Equal names get one code."""
    names = _distinct(name for part in parts for name in part.names)
    codes = [_renamed(part, part.names, names).codes for part in parts]
    return Labels(np.concatenate(codes), tuple(names))


def _distinct(names: Iterable[str]) -> list[str]:
    """Names mostly come sorted, and sorting them again is cheap unless a set has shuffled them."""
    return sorted(dict.fromkeys(names))


def _renamed(labels: Labels, renames: Sequence[str], kept: Sequence[str]) -> Labels:
    if list(renames) == list(kept):
        return Labels(labels.codes.astype(np.int32), tuple(kept))
    code = {name: number for number, name in enumerate(kept)}
    return labels.recoded([code.get(name, UNKNOWN) for name in renames], kept)


def _tidy(name: str) -> str:
    name = " ".join(name.split())
    if not name.isprintable():
        name = "".join(filter(str.isprintable, name)).strip()
    return unicodedata.normalize("NFC", name)
