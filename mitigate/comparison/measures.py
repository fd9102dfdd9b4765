"""The figures that are compared, and their values in each run and draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mitigate.comparison.draws import Figures
from mitigate.fairness import accuracy, outcome
from mitigate.fairness.values import Floats

# Those of ten-fold accuracy have a prefix, since the operating points have an SER and an STD too.
FAIR = outcome.FAIR | {"accuracy_std": 0, "accuracy_std_ddof0": 0, "accuracy_ser": 1}
TITLES = outcome.METRICS | {f"accuracy_{key}": title for key, title in accuracy.METRICS.items()}
HIGHER_IS_BETTER = ("accuracy", "accuracy_mean", "accuracy_trade_off", "trade_off", "fdr")
UNBOUNDED = ("mape", "log_ratio_fmr", "log_ratio_fnmr")


class Measure(NamedTuple):
    """With a group, the key is accuracy, fmr, fnmr or own_fnmr; without, one of `TITLES`."""

    key: str
    group: str | None = None

    @property
    def is_ratio(self) -> bool:
        return FAIR.get(self.key) == 1 and self.key != "fdr"

    @property
    def higher_is_better(self) -> bool:
        return self.key in HIGHER_IS_BETTER

    @property
    def limits(self) -> tuple[float, float]:
        if self.is_ratio:
            return 1, np.inf
        return 0, np.inf if self.key in UNBOUNDED else 1


MEAN_ACCURACY = Measure("accuracy_mean")


@dataclass(frozen=True)
class Series:
    """`values` is (runs, 1 + draws), the estimates first."""

    values: Floats
    enough_people: bool


def measure_runs(
    runs: Sequence[Figures], target: float | None, fmr_weight: float
) -> dict[Measure, Series]:
    """A metric spans only the groups that have its rates in every run, so that it is one thing."""
    points = [run.points[target] for run in runs]
    accuracies = np.array([run.accuracy for run in runs])
    fmr, group_fmr, fnmr, own_fnmr, freedom = (
        np.array([getattr(point, key) for point in points])
        for key in ("fmr", "group_fmr", "fnmr", "own_fnmr", "freedom")
    )
    enough = {"fmr": freedom[:, 0].min(axis=0) > 0, "fnmr": freedom[:, 1].min(axis=0) > 0}
    enough["accuracy"] = np.any([one.freedom[1] > 0 for one in runs[0].points.values()], axis=0)
    enough["own_fnmr"] = enough["fmr"] & enough["fnmr"]
    rates = {"accuracy": accuracies, "fmr": group_fmr, "fnmr": fnmr, "own_fnmr": own_fnmr}
    series = {
        Measure(key, group): Series(values[..., index], bool(enough[key][index]))
        for key, values in rates.items()
        for index, group in enumerate(runs[0].groups)
    }
    present = {key: ~np.isnan(values[:, 0]).any(axis=0) for key, values in rates.items()}
    accuracies, fmr, fnmr = (
        np.where(present[key], values, np.nan)
        for key, values in (("accuracy", accuracies), ("fmr", fmr), ("fnmr", fnmr))
    )
    for key, values in accuracy.mean_and_spread(accuracies, present["accuracy"]).items():
        series[Measure(f"accuracy_{key}")] = Series(values, _all(enough, present, ["accuracy"]))
    for key, values in outcome.outcome_metrics(fmr, fnmr, target, fmr_weight).items():
        series[Measure(key)] = Series(values, _all(enough, present, outcome.rates_used(key)))
    return series


def _all(
    enough: Mapping[str, NDArray[np.bool_]],
    present: Mapping[str, NDArray[np.bool_]],
    kinds: Sequence[str],
) -> bool:
    return all(enough[kind][present[kind]].all() for kind in kinds)
