"""What the runs' audits know and their draws do not: which gaps are shown, and their cautions."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from mitigate.comparison.measures import FAIR, Measure
from mitigate.fairness.schema import AttributeAudit


def fair_ends(audits: Sequence[AttributeAudit], target: float | None) -> dict[str, float]:
    """How near to equal groups the interval of each disparity's mean must reach.

    All the way if one seed's audit cannot tell the groups from equal ones; else as far as the
    audits' intervals do on average.
    """
    found = [_fair_ends(audit, target) for audit in audits]
    ends = {key: [one[key] for one in found if key in one] for key in FAIR}
    return {key: FAIR[key] if FAIR[key] in one else fmean(one) for key, one in ends.items() if one}


def cautions(where: str, methods: Mapping[str, Sequence[AttributeAudit]]) -> list[str]:
    """Each of the audits' notes once. It names its methods, unless it holds for all."""
    labels: dict[str, list[str]] = {}
    for label, audits in methods.items():
        for note in dict.fromkeys(note for audit in audits for note in audit["notes"]):
            labels.setdefault(note, []).append(label)
    notes = []
    for note, some in labels.items():
        whose = f" of {'; '.join(some)}" if len(some) < len(methods) else ""
        notes.append(f"From the audits{whose} on {where}: {note}")
    return notes


def _fair_ends(audit: AttributeAudit, target: float | None) -> dict[str, float]:
    point = next(one for one in audit["operating_points"] if one["target_fmr"] == target)
    intervals = {f"accuracy_{key}": one for key, one in audit["accuracy"]["intervals"].items()}
    return {
        key: end
        for key, bounds in (intervals | point["fairness_intervals"]).items()
        if bounds and (end := bounds[Measure(key).higher_is_better]) is not None
    }
