"""The audit in words: verdicts, the finding, and what a reader must know beside the figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from mitigate.fairness.resampling import MIN_PEOPLE
from mitigate.fairness.schema import AttributeAudit, Comparison, Gap, Group, OperatingPoint

Kind = Literal["fmr", "fnmr"]

_KINDS: tuple[Kind, ...] = ("fmr", "fnmr")
_RATE = {"fmr": "false match rate", "fnmr": "false non-match rate"}
_ERRORS = {"fmr": "false matches", "fnmr": "false non-matches"}
# A few people supply most pairs if one has this share, and the effective people are this share of
# the real ones or less.
LOPSIDED_PERSON, LOPSIDED_PEOPLE = 0.1, 0.3
CHANCE_AUC = 0.55


class _Located(NamedTuple):
    gap: Gap
    kind: Kind
    point: OperatingPoint


def describe_gap(
    comparisons: list[Comparison], kind: Kind, point: OperatingPoint, named: bool
) -> Gap:
    """`named` says whether the intervals resample people."""
    tested = [one for one in comparisons if one["ratio_interval"]]
    shown = [one for one in tested if one["verdict"] == "shown"]
    headline = max(shown or tested, key=_width, default=None)
    gap: Gap = {
        "verdict": "undefined",
        "sentence": f"At {_where(point)}, fewer than two groups have a {_RATE[kind]}.",
        "headline": headline,
        "comparisons": comparisons,
    }
    if headline is not None:
        gap["verdict"] = headline["verdict"]
        contrast = _contrast(headline, kind, named)
        gap["sentence"] = f"At {_where(point)}, {contrast}: this gap is {gap['verdict']}."
    elif comparisons:
        gap["verdict"] = "too few people"
        gap["sentence"] = (
            f"At {_where(point)}, the {_RATE[kind]}s cannot be compared: that takes two groups "
            f"with at least {MIN_PEOPLE} {'people' if named else 'pairs'} behind them."
        )
    return gap


def attribute_finding(name: str, attribute: AttributeAudit) -> str:
    groups, points = attribute["groups"], attribute["operating_points"]
    by = "" if name == "group" else f" by {name}"
    if len(groups) < 2:
        return f"There is no gap{by} to measure: the data has one group, {next(iter(groups))}."
    if all(point["threshold"] is None for point in points):
        return f"No gap{by} could be measured: {points[0]['undefined']['threshold']}."
    if (strongest := _strongest(attribute)) is None:
        return f"Gaps{by} were not tested against noise."
    gap, kind, point = strongest
    if (headline := gap["headline"]) is None:
        return f"The groups{by} are too small to compare, so no gap is shown or ruled out."
    named = next(iter(groups.values()))["people"] is not None
    contrast = f"at {_where(point)}, {_contrast(headline, kind, named)}"
    if gap["verdict"] != "shown":
        return f"No gap{by} is distinguishable from noise, though one may exist: {contrast}."
    # Comparisons start with the highest rate, which may be that of a group too small to judge.
    highest = headline["worse"] == gap["comparisons"][0]["worse"]
    served = "worst served" if highest else f"worse served than {headline['better']}"
    return (
        f"{headline['worse']} is {served} on {_ERRORS[kind]}: {contrast}, a gap that noise does "
        "not explain."
    )


def overall_finding(attributes: Mapping[str, AttributeAudit]) -> str:
    strongest = max(attributes.values(), key=lambda one: _evidence(_strongest(one)))
    return strongest["finding"]


def group_notes(groups: Mapping[str, Group], points: Sequence[OperatingPoint]) -> list[str]:
    notes = []
    if small := [name for name, one in groups.items() if _size(one) < MIN_PEOPLE]:
        unit = "pairs" if groups[small[0]]["people"] is None else "people"
        notes.append(
            f"Fewer than {MIN_PEOPLE} {unit} in {', '.join(small)}: no verdict rests on their "
            "rates, but the fairness metrics include them, so read those with their intervals."
        )
    for name, one in groups.items():
        people, effective = one["people"] or 0, one["effective_people"] or 0
        share = one["largest_person_share"] or 0
        if (
            people >= MIN_PEOPLE
            and share >= LOPSIDED_PERSON
            and effective <= LOPSIDED_PEOPLE * people
        ):
            notes.append(
                f"In {name}, one person supplies {share:.0%} of the genuine pairs, and the "
                f"{people:,} people count as {effective:.1f}. Prefer the rates by person."
            )
    for point in points:
        rates = point["groups"].items()
        if (both := (point["pooled"]["fmr"], point["pooled"]["fnmr"])) in ((0, 1), (1, 0)):
            notes.append(
                f"At {_where(point)}, every pair is {'accepted' if both[0] else 'rejected'}, so "
                "the groups cannot differ. Check the threshold against the scores."
            )
        if point["threshold"] is None:
            notes.append(f"No figures at {_where(point)}: {point['undefined']['threshold']}.")
        elif lacking := [name for name, one in rates if None in (one["fmr"], one["fnmr"])]:
            notes.append(
                f"At {_where(point)}, the fairness metrics leave out the undefined rates of "
                f"{', '.join(lacking)}."
            )
    areas = {name: one["auc"] for name, one in groups.items()}
    if blind := [name for name, auc in areas.items() if auc is not None and auc < CHANCE_AUC]:
        notes.append(f"The scores are about chance, or worse, for {', '.join(blind)}.")
    return notes


def _strongest(attribute: AttributeAudit) -> _Located | None:
    located = [
        _Located(gaps[kind], kind, point)
        for point in attribute["operating_points"]
        if (gaps := point["gaps"])
        for kind in _KINDS
    ]
    return max(located, key=_evidence, default=None)


def _evidence(located: _Located | None) -> tuple[float, float]:
    """Where the headline's interval starts, if above 1. Of gaps that are not shown, the widest."""
    if located is None:
        return -2, 0
    if (headline := located.gap["headline"]) is None:
        return -1, 0
    low, _ = headline["ratio_interval"] or (0, None)
    return max(low or 0, 1), _width(headline)[0]


def _size(group: Group) -> int:
    return group["genuine"] + group["impostor"] if group["people"] is None else group["people"]


def _width(comparison: Comparison) -> tuple[float, float]:
    ratio, difference = comparison["ratio"], comparison["difference"]
    return (math.inf if difference else 1) if ratio is None else ratio, difference


def _where(point: OperatingPoint) -> str:
    target = point["target_fmr"]
    return "the given threshold" if target is None else f"a target FMR of {target:g}"


def _contrast(comparison: Comparison, kind: Kind, named: bool) -> str:
    worse, better, ratio = comparison["worse"], comparison["better"], comparison["ratio"]
    low, high = comparison["ratio_interval"] or (0, None)
    bounds = f"{_factor(low or 0)} " + (f"to {_factor(high)}" if high else "or more")
    bounds += "" if named else ", taking pairs as independent"
    if ratio is not None:
        times = f"{_factor(ratio)} times that of {better}"
        return f"the {_RATE[kind]} of {worse} is {times} (95% interval {bounds})"
    if not comparison["difference"]:
        return f"neither {worse} nor {better} has any {_ERRORS[kind]}"
    return (
        f"the {_RATE[kind]} is {100 * comparison['difference']:.3g}% for {worse} and zero for "
        f"{better} (95% interval of their ratio {bounds})"
    )


def _factor(ratio: float) -> str:
    decimals = 2 if ratio < 1.2 else 1 if ratio < 20 else 0
    # An interval that excludes 1 must not read as if it ended there.
    while ratio != 1 and round(ratio, decimals) == 1 and decimals < 6:
        decimals += 1
    return f"{ratio:,.{decimals}f}"
