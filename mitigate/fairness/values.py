"""From arrays, in which NaN means undefined, to the plain values of `audit.json`."""

import math
from collections.abc import Mapping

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
        return np.true_divide(top, bottom)


def interval(draws: Floats, estimate: float | Floats) -> Interval | None:
    """The central draws, stretched to hold the estimate. An undefined draw counts at both ends."""
    if math.isnan(estimate) or np.isnan(draws).all():
        return None
    beyond = int(TAIL * len(draws))
    low = np.partition(np.where(np.isnan(draws), -np.inf, draws), beyond)[beyond]
    high = -np.partition(np.where(np.isnan(draws), -np.inf, -draws), beyond)[beyond]
    return [finite(min(low, float(estimate))), finite(max(high, float(estimate)))]


def disparity_interval(
    draws: Floats, estimate: float | Floats, fair: float, reach_fair: bool = False
) -> Interval | None:
    """An interval for a figure that equals `fair` for equal groups, and that noise moves away.

    Draws carry the data's noise and their own, so their percentiles overstate disparity. The fair
    end is therefore also the mirror image of the unfair one, whichever reaches further.
    """
    bounds = interval(draws, estimate) if math.isfinite(estimate) else None
    if bounds is None:
        return None
    rises = float(np.nanmedian(draws)) >= fair and estimate >= fair
    near, far = bounds if rises else bounds[::-1]
    if reach_fair or near is None or far is None:
        near = fair
    else:
        # A ratio errs by a factor, other figures by a difference.
        mirrored = estimate**2 / far if rises and fair == 1 else 2 * estimate - far
        near = float(np.clip(mirrored, min(fair, near), max(fair, near)))
    if rises:
        return [near, far]
    return [far, max(near, float(estimate))]


def summarise(
    values: Mapping[str, Floats],
    draws: Mapping[str, Floats] | None,
    fair: Mapping[str, float],
    reasons: Mapping[str, str],
) -> Summary:
    """`reasons` holds, for every key, why that value would be undefined."""
    intervals = {
        key: disparity_interval(drawn, values[key], fair[key])
        if key in fair
        else interval(drawn, values[key])
        for key, drawn in (draws or {}).items()
    }
    plain = {key: finite(value) for key, value in values.items()}
    return {"values": plain, "intervals": intervals, "undefined": explain(plain, reasons)}


def explain(values: Mapping[str, object], reasons: Mapping[str, str]) -> Reasons:
    """The reasons of those keys whose value is missing."""
    return {key: reason for key, reason in reasons.items() if values[key] is None}
