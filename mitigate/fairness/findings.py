"""The audit in words: verdicts, the finding, and what a reader must know beside the figures."""

import math
from collections.abc import Mapping, Sequence

from mitigate.fairness.resampling import MIN_PEOPLE
from mitigate.fairness.schema import AttributeAudit, Comparison, Gap, Group, OperatingPoint

_RATE = {"fmr": "false match rate", "fnmr": "false non-match rate"}
# With fewer effective people than this share of those present, a few supply most pairs.
LOPSIDED = 0.1


def describe_gap(comparisons: list[Comparison], kind: str, point: OperatingPoint) -> Gap:
    target = point["target_fmr"]
    where = "At the given threshold" if target is None else f"At a target FMR of {target:g}"
    rate = _RATE[kind]
    tested = [one for one in comparisons if one["ratio_interval"]]
    shown = [one for one in tested if one["verdict"] == "shown"]
    headline = max(shown or tested, key=_width, default=None)
    gap: Gap = {
        "verdict": "undefined",
        "sentence": f"{where}, fewer than two groups have a {rate}, so none can be compared.",
        "headline": headline,
        "comparisons": comparisons,
    }
    if headline is not None:
        gap["verdict"] = headline["verdict"]
        ending = "this gap is shown" if shown else "this is not distinguishable from noise"
        gap["sentence"] = f"{where}, {_contrast(headline, rate)}: {ending}."
    elif comparisons:
        gap["verdict"] = "too few people"
        gap["sentence"] = (
            f"{where}, the {rate}s cannot be compared: that takes two groups of at least "
            f"{MIN_PEOPLE} people."
        )
    return gap


def strongest_gap(points: Sequence[OperatingPoint]) -> Gap | None:
    """The gap whose interval starts highest, the first on a tie."""
    gaps = [gaps[kind] for point in points if (gaps := point["gaps"]) for kind in ("fmr", "fnmr")]
    return max(gaps, key=_evidence, default=None)


def attribute_finding(name: str, groups: Sequence[str], points: Sequence[OperatingPoint]) -> str:
    if len(groups) < 2:
        return f"The only group by {name} is {groups[0]}, so there is no gap to measure."
    gap = strongest_gap(points)
    if gap is None:
        reason = points[0]["undefined"].get("threshold")
        if all(point["threshold"] is None for point in points):
            return f"No gap by {name} could be measured: {reason}."
        return f"Gaps by {name} were not tested against noise."
    if gap["verdict"] == "shown":
        assert gap["headline"] is not None
        return f"{gap['headline']['worse']} is worst served: {_lowered(gap['sentence'])}".replace(
            ": this gap is shown.", ", a gap that noise does not explain."
        )
    if gap["headline"] is None:
        return f"No gap by {name} could be tested: {_lowered(gap['sentence'])}"
    clearest = _lowered(gap["sentence"]).removesuffix(": this is not distinguishable from noise.")
    return f"No gap by {name} is distinguishable from noise, though one may exist: {clearest}."


def overall_finding(attributes: Mapping[str, AttributeAudit]) -> str:
    def evidence(attribute: AttributeAudit) -> tuple[float, int]:
        gap = strongest_gap(attribute["operating_points"])
        return _evidence(gap) if gap else (-1, -1)

    return max(attributes.values(), key=evidence)["finding"]


def group_notes(groups: Mapping[str, Group], points: Sequence[OperatingPoint]) -> list[str]:
    notes = []
    small = [name for name, one in groups.items() if _size(one) < MIN_PEOPLE]
    if small:
        unit = "pairs" if groups[small[0]]["people"] is None else "people"
        notes.append(
            f"Fewer than {MIN_PEOPLE} {unit} in {', '.join(small)}: no verdict rests on their "
            "rates, but the fairness metrics include them, so read those with their intervals."
        )
    for name, one in groups.items():
        people, effective, share = (
            one["people"],
            one["effective_people"],
            one["largest_person_share"],
        )
        if (
            people
            and effective
            and share
            and name not in small
            and share >= LOPSIDED
            and (effective < LOPSIDED * people or share > 0.3)
        ):
            notes.append(
                f"In {name}, one person supplies {share:.0%} of the genuine pairs, and the "
                f"{people:,} people count as {effective:.1f}. Prefer the rates by person."
            )
    for point in points:
        lacking = [
            n for n, rates in point["groups"].items() if None in (rates["fmr"], rates["fnmr"])
        ]
        where = "the given threshold" if not point["target_fmr"] else f"FMR {point['target_fmr']:g}"
        if point["threshold"] is None:
            notes.append(f"No figures at {where}: {point['undefined']['threshold']}.")
        elif lacking:
            notes.append(
                f"At {where}, the fairness metrics leave out the undefined rates of "
                f"{', '.join(lacking)}."
            )
    if blind := [
        name for name, one in groups.items() if one["auc"] is not None and one["auc"] < 0.55
    ]:
        notes.append(f"The scores are about chance, or worse, for {', '.join(blind)}.")
    return notes


def _size(group: Group) -> int:
    return group["genuine"] + group["impostor"] if group["people"] is None else group["people"]


def _width(comparison: Comparison) -> tuple[float, float]:
    ratio, difference = comparison["ratio"], comparison["difference"]
    return (math.inf if difference else 1) if ratio is None else ratio, difference


def _evidence(gap: Gap) -> tuple[float, int]:
    headline = gap["headline"]
    bounds = headline["ratio_interval"] if headline else None
    return (bounds[0] or 0, 2) if bounds else (0, int(bool(gap["comparisons"])))


def _contrast(comparison: Comparison, rate: str) -> str:
    worse, better, ratio = comparison["worse"], comparison["better"], comparison["ratio"]
    low, high = comparison["ratio_interval"] or (0, None)
    bounds = f"{_factor(low or 0)} to {_factor(high)}" if high else f"{_factor(low or 0)} or more"
    if ratio is not None:
        times = f"{_factor(ratio)} times that of {better}"
        return f"the {rate} of {worse} is {times} (95% interval {bounds})"
    if not comparison["difference"]:
        return f"the {rate} is zero for both {worse} and {better}"
    return (
        f"the {rate} is {100 * comparison['difference']:.2g}% for {worse} and zero for {better} "
        f"(95% interval of the ratio: {bounds})"
    )


def _factor(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}"


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
