"""People whom two sets share, going by their names."""

import re

import numpy as np
from numpy.typing import NDArray

from datamodules.faces import Faces

ID_SCHEMES = (
    re.compile(r"m\.0\w+"),  # MS-Celeb-1M, and so BUPT and RFW
    re.compile(r"n\d{6}"),  # VGGFace2, and so BFW
)
# `7` means nothing outside its set, nor does `Asian/7` from a set numbered afresh in each group.
LOCAL_NAME = re.compile(r"\d+|.*/[^/]*\d")


def shared_people(a: Faces, b: Faces) -> int | None:
    """None where names cannot tell: a set has none, only numbers, or another scheme of ids."""
    first, second = _names(a), _names(b)
    if first is None or second is None:
        return None
    shared = len(first & second)
    return shared if shared or _scheme(first) == _scheme(second) else None


def rows_of_shared_people(a: Faces, b: Faces) -> NDArray[np.bool_]:
    """Which rows of `a` show someone who is known to be in `b`."""
    if a.identity is None:
        return np.zeros(len(a), dtype=bool)
    shared = (_names(a) or set()) & (_names(b) or set())
    return np.array([name in shared for name in a.identity.names], dtype=bool)[a.identity.codes]


def _names(faces: Faces) -> set[str] | None:
    if faces.identity is None:
        return None
    names = faces.identity.compact().names
    portable = {name for name in names if not LOCAL_NAME.fullmatch(name)}
    return portable if 2 * len(portable) > len(names) else None


def _scheme(names: set[str]) -> re.Pattern[str] | None:
    for scheme in ID_SCHEMES:
        if 2 * sum(1 for name in names if scheme.fullmatch(name)) > len(names):
            return scheme
    return None
