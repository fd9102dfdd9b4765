"""Which groups an audit compares: chosen attributes, binned numbers and intersections."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations, pairwise

import numpy as np

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from datamodules.spelling import plain_number
from mitigate.fairness.settings import AuditSettings

MAX_GROUPS = 64
# An attribute of numbers with no more values than this is taken as categories, such as skin types.
MAX_NUMERIC_CATEGORIES = 10
CROSS = " × "


def choose_groups(
    available: Mapping[str, Labels], settings: AuditSettings
) -> tuple[dict[str, Labels], list[str]]:
    """The labels to audit, with no empty group, and notes on those that were passed over."""
    if not available:
        raise InputError("the data has no group labels. Add a group column or an attribute.")
    for name in (*settings.attributes, *settings.bins):
        if name not in available:
            raise InputError(f"no attribute is called {name}. Choose from: {', '.join(available)}.")
    chosen = {
        name: binned(name, available[name].compact(), settings.bins.get(name))
        for name in settings.attributes or available
    }
    faults = {name: fault for name, labels in chosen.items() if (fault := _fault(name, labels))}
    if faults and (settings.attributes or len(faults) == len(chosen)):
        raise InputError(f"{next(iter(faults.values()))}. Choose or relabel the attribute.")
    if settings.intersect and len(named := tuple(settings.attributes)) > 1:
        for names in dict.fromkeys([*combinations(named, 2), named]):
            title = CROSS.join(names)
            chosen[title] = reduce(_intersection, (chosen[name] for name in names))
            if fault := _fault(title, chosen[title]):
                faults[title] = fault
    usable = {name: labels for name, labels in chosen.items() if name not in faults}
    reference = settings.reference_group
    if reference and all(find_group(reference, one.names) is None for one in usable.values()):
        groups = ", ".join(group for labels in usable.values() for group in labels.names)
        raise InputError(f"reference_group={reference} names no group. Choose from: {groups}.")
    return usable, [f"Not audited: {fault}." for fault in faults.values()]


def find_group(wanted: str, names: Sequence[str]) -> int | None:
    """Ignores letter case and spaces, and takes `*` for the `×` of an intersection."""

    def plain(name: object) -> str:
        return "".join(str(name).casefold().replace("*", "×").split())

    if wanted in names:
        return names.index(wanted)
    return next((index for index, name in enumerate(names) if plain(name) == plain(wanted)), None)


def _fault(name: str, labels: Labels) -> str | None:
    if not labels.names:
        return f"no face has a value for {name}"
    if len(labels.names) > MAX_GROUPS:
        return f"{name} has {len(labels.names):,} groups, and the limit is {MAX_GROUPS}"
    return None


def _number(text: str) -> float:
    try:
        return float(plain_number(text))
    except ValueError:
        return math.nan


def binned(name: str, labels: Labels, edges: Sequence[float] | None) -> Labels:
    values = np.array([_number(text) for text in labels.names])
    numeric = np.isfinite(values)
    if edges is None:
        if not numeric.all() or len(values) <= MAX_NUMERIC_CATEGORIES:
            return labels
        known = values[labels.codes[labels.codes != UNKNOWN]]
        edges = np.unique(np.quantile(known, [0.25, 0.5, 0.75], method="higher")).tolist()
    elif not numeric.all():
        text = labels.names[int(numeric.argmin())]
        raise InputError(f"{name} cannot be binned: {text!r} is not a number. Mend or blank it.")
    names = (
        f"under {edges[0]:.12g}",
        *(f"{low:.12g} to under {high:.12g}" for low, high in pairwise(edges)),
        f"{edges[-1]:.12g} and over",
    )
    return labels.recoded(np.digitize(values, edges), names).compact()


def _intersection(first: Labels, second: Labels) -> Labels:
    known = (first.codes != UNKNOWN) & (second.codes != UNKNOWN)
    codes = np.where(known, first.codes * len(second.names) + second.codes, UNKNOWN)
    names = tuple(f"{one}{CROSS}{other}" for one in first.names for other in second.names)
    return Labels(codes.astype(np.int32), names).compact()
