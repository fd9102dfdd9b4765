"""What a cross-validation finds: the shape of `calibration.json`. Rates are fractions."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from mitigate.fairness.schema import Interval

FORMAT = 1
STUDY = "calibration.json"
# Stands in a calibrator's place for the raw scores.
RAW = "none"
# What calibration errors are compared with, since raw scores are no probabilities.
GLOBAL_MAP = "one global map"
# Folds have their own fits, and pooling their scores alone moves a figure by about this share.
NEGLIGIBLE = 0.02

Verdict = Literal["helps", "trades off", "no gain shown", "harms", "not judged"]


@dataclass(frozen=True)
class Figure:
    """`change` is from the baseline: a factor for a ratio, else a difference.

    shown: set where the change's interval, which holds for all methods together, excludes none.
    reason: why the value, or the change's interval, is missing.
    """

    value: float | None
    interval: Interval | None = None
    change: float | None = None
    change_interval: Interval | None = None
    shown: Literal["better", "worse"] | None = None
    reason: str = ""

    def differs(self, baseline: Figure) -> bool:
        return not math.isclose(self.value or 0, baseline.value or 0, rel_tol=NEGLIGIBLE)


@dataclass(frozen=True)
class GroupRates:
    """`own_fnmr` is at the group's own threshold for the target FMR."""

    false_matches: int | None
    false_non_matches: int | None
    fmr: Figure
    fnmr: Figure
    own_fnmr: Figure


@dataclass(frozen=True)
class Rates:
    """One method at one target. `summary` has the fairness metrics, and two means over groups.

    mean_own_fnmr: of each group's FNMR at its own threshold.
    capped_fnmr: of the FNMRs at the lowest shared threshold that keeps every FMR to the target.
    """

    threshold: float | None
    groups: dict[str, GroupRates]
    summary: dict[str, Figure]

    @property
    def gap(self) -> str:
        """A group with next to no false match has no usable ratio, just where the gap is widest."""
        return "gini_fmr" if self.summary["fmr_ratio"].reason else "fmr_ratio"

    def harmed(self, baseline: Rates) -> list[str]:
        """The groups whose own FNMR is shown to rise by more than a negligible share."""
        return [
            name
            for name, one in self.groups.items()
            if (bounds := one.own_fnmr.change_interval)
            and (bounds[0] or 0) > NEGLIGIBLE * (baseline.groups[name].own_fnmr.value or 0)
        ]


@dataclass(frozen=True)
class Point:
    """`compared` names the groups that are large enough to enter the summaries."""

    target_fmr: float
    compared: list[str]
    methods: dict[str, Rates]


@dataclass(frozen=True)
class Counts:
    people: int | None
    genuine: int
    impostor: int


@dataclass(frozen=True)
class Attribute:
    """`calibration` is by method, group and error, for the methods that give probabilities."""

    groups: dict[str, Counts]
    operating_points: list[Point]
    calibration: dict[str, dict[str, dict[str, Figure]]]
    notes: list[str]


@dataclass(frozen=True)
class Method:
    verdict: Verdict
    settings: dict[str, Any]
    needs: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True)
class Study:
    """Verdicts are those of `attribute` at `target_fmr`. `calibrators` is ranked, best first.

    group_by: the attributes whose crossing gave the methods their groups.
    failed: why a calibrator could not be fitted.
    """

    format: int
    synthetic: bool
    split_by: str
    fits: int
    group_by: tuple[str, ...]
    attribute: str
    target_fmr: float
    calibrators: dict[str, Method]
    failed: dict[str, str]
    notes: list[str]
    attributes: dict[str, Attribute]

    @property
    def point(self) -> Point:
        points = self.attributes[self.attribute].operating_points
        return next(one for one in points if one.target_fmr == self.target_fmr)
