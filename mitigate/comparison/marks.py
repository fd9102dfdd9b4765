"""The Pareto front, and levelling down."""

from collections.abc import Mapping, Sequence

from mitigate.comparison.measures import FAIR, MEAN_ACCURACY, Measure
from mitigate.comparison.noise import Change, Mean
from mitigate.comparison.results import Levelling

GAPS = (Measure("fmr_ratio"), Measure("fnmr_ratio"), Measure("accuracy_std"))


def on_front(methods: Sequence[Mapping[Measure, Mean]], disparity: Measure) -> list[bool]:
    """Whether no other method's means are at least as accurate and as even, and one more so."""
    points = {
        index: (means[MEAN_ACCURACY].value, -abs(means[disparity].value - FAIR[disparity.key]))
        for index, means in enumerate(methods)
        if MEAN_ACCURACY in means and disparity in means
    }

    def beaten(x: float, y: float) -> bool:
        return any(a >= x and b >= y and (a, b) != (x, y) for a, b in points.values())

    return [index in points and not beaten(*points[index]) for index in range(len(methods))]


def levelling(
    baseline: Mapping[Measure, Mean], changes: Mapping[Measure, Change]
) -> Levelling | None:
    """Judged by FNMR at each group's own threshold, which a moved threshold leaves as it was."""
    own = [one for one, change in changes.items() if one.key == "own_fnmr" and change.interval]
    own = sorted((one for one in own if one in baseline), key=lambda one: baseline[one].value)
    narrowed = [
        changes[gap] for gap in GAPS if gap in changes and changes[gap].value < gap.is_ratio
    ]
    if len(own) < 2 or not narrowed:
        return None
    best, worst = changes[own[0]], changes[own[-1]]
    lost = best.value > 0 and best.beyond_people
    gained = worst.value < 0 and (worst.beyond_people or -worst.value >= best.value)
    if gained or not lost:
        return None
    shown = best.verdict == "worse" and any(gap.verdict == "better" for gap in narrowed)
    return Levelling("levels down" if shown else "may level down", own[0])
