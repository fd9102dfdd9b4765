"""From arrays, in which NaN means undefined, to the plain values of `audit.json`."""

import math
from collections.abc import Container, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mitigate.fairness.schema import Interval, Reasons, Summary

Floats = NDArray[np.floating]

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2


def finite(value: float | Floats) -> float | None:
    return float(value) if math.isfinite(value) else None


def finite_list(values: Floats) -> list[float | None]:
    return [finite(value) for value in values.tolist()]


def divide(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """0/0 is NaN and 1/0 is infinite, without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(np.asarray(top), np.asarray(bottom))


def interval(draws: Floats, estimate: float | Floats) -> Interval | None:
    """The central draws, stretched to hold the estimate. An undefined draw counts at both ends.

    Only ratios have undefined draws, so the low end is then zero.
    """
    if math.isnan(estimate) or np.isnan(draws).all():
        return None
    beyond = int(TAIL * len(draws))
    low = np.partition(np.where(np.isnan(draws), 0, draws), beyond)[beyond]
    high = -np.partition(np.where(np.isnan(draws), -np.inf, -draws), beyond)[beyond]
    return [finite(min(low, float(estimate))), finite(max(high, float(estimate)))]


def disparity_interval(
    draws: Floats, estimate: float | Floats, fair: float, falls: bool, reach_fair: bool = False
) -> Interval | None:
    """For a figure that is `fair` for equal groups, and `falls` or rises with disparity and noise.

    Draws carry the data's noise and their own, so their percentiles overstate disparity. The fair
    end is therefore also the mirror image of the unfair one, whichever reaches further.
    """
    bounds = interval(draws, estimate) if math.isfinite(estimate) else None
    if bounds is None:
        return None
    low, high, value = bounds[0] or 0, math.inf if bounds[1] is None else bounds[1], float(estimate)
    if falls:
        high = fair if reach_fair else min(max(high, 2 * value - low), fair)
        return [low, max(float(high), value)]
    # A ratio errs by a factor, other figures by a difference.
    mirrored = value**2 / high if fair else 2 * value - high
    low = fair if reach_fair else max(min(low, mirrored), fair)
    return [min(float(low), value), finite(high)]


def group_mean(values: Floats) -> Floats:
    """Over those groups, along the last axis, that have a value."""
    present = ~np.isnan(values)
    return divide(np.nansum(values, axis=-1, keepdims=True), present.sum(axis=-1, keepdims=True))


def equalised(draws: Floats, estimates: Floats) -> Floats:
    """The draws that equal groups would give: each group's noise, about the groups' mean."""
    return draws - estimates + group_mean(estimates)


def summarise(
    values: Mapping[str, Floats],
    draws: Mapping[str, Floats] | None,
    chance: Mapping[str, Floats] | None,
    fair: Mapping[str, float],
    reasons: Mapping[str, str],
    falling: Container[str] = (),
) -> Summary:
    """`chance` holds draws for equal groups: a disparity that they reach may be none at all.

    `reasons` holds, for every key that can be undefined, why.
    """

    def within_chance(key: str) -> bool:
        assert chance is not None
        smaller = np.abs(chance[key] - fair[key]) < np.abs(values[key] - fair[key])
        return bool(smaller.mean() < 1 - TAIL)

    intervals = {
        key: disparity_interval(drawn, values[key], fair[key], key in falling, within_chance(key))
        if key in fair
        else interval(drawn, values[key])
        for key, drawn in (draws or {}).items()
    }
    plain = {key: finite(value) for key, value in values.items()}
    return {"values": plain, "intervals": intervals, "undefined": explain(plain, reasons)}


def explain(values: Mapping[str, object], reasons: Mapping[str, str]) -> Reasons:
    """The reasons of those keys whose value is missing."""
    return {key: reason for key, reason in reasons.items() if values[key] is None}
