"""Each method's figures, and their paired changes from the baseline's."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mitigate.calibration.draws import CALIBRATION_ERRORS, Drawn
from mitigate.calibration.results import Figure, GroupRates, Point, Rates
from mitigate.comparison.measures import Measure, measure_runs
from mitigate.comparison.noise import change_from_baseline, mean_over_seeds
from mitigate.fairness import outcome
from mitigate.fairness.resampling import MIN_PEOPLE
from mitigate.fairness.values import TAIL, Floats, disparity_interval, finite, group_mean

UNRESOLVED = "the group has too few pairs to measure it"
NO_SUMMARY = "it takes more groups that are large enough, or a group has no error"
FEW_PEOPLE = f"no verdict: fewer than {MIN_PEOPLE} people stand behind it"
FEW_ERRORS = "no verdict: some draws of people leave a group with no error"


def compare_rates(
    methods: Mapping[str, Drawn], place: int, compared: NDArray[np.bool_], fmr_weight: float
) -> Point:
    """At the operating point in `place`. The first of `methods` is the baseline."""
    drawn = list(methods.values())
    groups, target = drawn[0].figures.groups, drawn[0].points[place].target
    assert target is not None

    def stacked(key: str, figures: str = "figures") -> Floats:
        values = [getattr(getattr(one, figures).points[target], key) for one in drawn]
        return np.where(compared, values, np.nan)

    summaries = {
        "capped_fnmr": group_mean(stacked("fnmr", "capped"))[..., 0],
        "mean_own_fnmr": group_mean(stacked("own_fnmr"))[..., 0],
    } | outcome.outcome_metrics(stacked("fmr"), stacked("fnmr"), target, fmr_weight)
    reason = drawn[0].points[place].reason
    summary = {
        key: _figures(Measure(key), values, reason or NO_SUMMARY)
        for key, values in summaries.items()
    }
    rates = {
        measure: _figures(measure, one.values, reason or UNRESOLVED, one.enough_people)
        for measure, one in measure_runs([one.figures for one in drawn], target, fmr_weight).items()
        if measure.group is not None and measure.key != "accuracy"
    }
    found = {}
    for row, (name, one) in enumerate(methods.items()):
        point = one.points[place]
        by_group = {
            group: GroupRates(
                None if reason else int(point.false_matches[code]),
                None if reason else int(point.false_non_matches[code]),
                *(rates[Measure(key, group)][row] for key in ("fmr", "fnmr", "own_fnmr")),
            )
            for code, group in enumerate(groups)
        }
        figures = {key: column[row] for key, column in summary.items()}
        found[name] = Rates(finite(point.threshold), by_group, figures)
    return Point(target, np.array(groups)[compared].tolist(), found)


def compare_calibration(
    methods: Mapping[str, Mapping[str, Floats]], groups: tuple[str, ...], enough: NDArray[np.bool_]
) -> dict[str, dict[str, dict[str, Figure]]]:
    """The first of `methods` is the baseline."""
    found: dict[str, dict[str, dict[str, Figure]]] = {
        name: {group: {} for group in groups} for name in methods
    }
    for key in CALIBRATION_ERRORS if methods else ():
        for code, group in enumerate(groups):
            values = np.array([errors[key][:, code] for errors in methods.values()])
            figures = _figures(Measure(key, group), values, UNRESOLVED, enough[code])
            for name, figure, row in zip(methods, figures, values, strict=True):
                if key == "ece" and figure.interval:
                    # Noise only ever adds to it, as to a disparity.
                    figure = replace(figure, interval=disparity_interval(row[1:], row[0], 0, False))
                found[name][group][key] = figure
    return found


def _figures(measure: Measure, values: Floats, reason: str, enough: bool = True) -> list[Figure]:
    """`values` is (methods, 1 + draws)."""
    figures = []
    for row, own in enumerate(values[:, None]):
        if (mean := mean_over_seeds(measure, own)) is None:
            figures.append(Figure(None, reason=reason))
            continue
        figure = Figure(mean.value, mean.interval)
        if row and not np.isfinite(values[0, 0]):
            figure = replace(figure, reason=f"no change, as the baseline lacks it: {reason}")
        elif row:
            figure = _changed(figure, measure, own, values[:1], len(values) - 1, enough)
        figures.append(figure)
    return figures


def _changed(
    figure: Figure, measure: Measure, own: Floats, baseline: Floats, tested: int, enough: bool
) -> Figure:
    change = change_from_baseline(measure, own, baseline, paired=True, tested=tested)
    assert change is not None
    figure = replace(figure, change=change.value)
    if not enough or change.verdict == "too few errors":
        return replace(figure, reason=FEW_ERRORS if enough else FEW_PEOPLE)
    if change.interval is None:
        return figure
    forth: Callable[..., Floats] = np.log if measure.is_ratio else np.asarray
    back: Callable[..., Floats] = np.exp if measure.is_ratio else np.asarray
    # With a single seed the interval is one method's, and the methods must share the risk.
    value, ends = forth(change.value), forth(np.array(change.interval, dtype=np.float64))
    ends = value + (ends - value) * ndtri(TAIL / tested) / ndtri(TAIL)
    figure = replace(figure, change_interval=[finite(end) for end in back(ends)])
    if ends[0] > 0 or ends[1] < 0:
        return replace(
            figure, shown="better" if (value > 0) == measure.higher_is_better else "worse"
        )
    return figure
