"""An operating point as `audit.json` holds it."""

import math
from dataclasses import dataclass

import numpy as np

from datamodules.labels import Indices
from mitigate.fairness.grouped import GroupedPairs
from mitigate.fairness.outcome import FAIR, comparable, outcome_metrics, rates_used
from mitigate.fairness.replicates import PointDraws
from mitigate.fairness.schema import FmrMatrix, Gaps, OperatingPoint, Rates
from mitigate.fairness.thresholds import Point, unresolved
from mitigate.fairness.values import (
    Floats,
    disparity_interval,
    divide,
    explain,
    finite,
    finite_list,
    group_mean,
    interval,
)

# Doddington's rule of 30: with fewer errors, a rate is not known to within about 30%.
PRECISE_ERRORS = 30


@dataclass(frozen=True)
class ByPerson:
    """The groups' rates with every couple counted once, and their numbers of couples."""

    fmr: Floats
    fnmr: Floats
    impostor_couples: Floats
    genuine_couples: Floats


def describe_point(pairs: GroupedPairs, point: Point, fmr_weight: float) -> OperatingPoint:
    """Counts, rates and outcome metrics: all that needs no resampling."""
    genuine, impostor = pairs.genuine_counts, pairs.impostor_counts
    groups = {}
    for group, name in enumerate(pairs.names):
        counts = point.false_matches[group], point.false_non_matches[group]
        rates = _rates(point, *counts, point.fmr[group], point.fnmr[group], impostor[group])
        rates["own_threshold"] = finite(point.own_threshold[group])
        rates["own_fnmr"] = finite(point.own_fnmr[group])
        if point.target is None:
            why = "a given threshold has no target FMR"
        elif math.isnan(point.own_threshold[group]):
            why = unresolved(point.target, impostor[group])
        else:
            why = "there are no genuine pairs"
        rates["undefined"] |= explain(rates, {"own_threshold": why, "own_fnmr": why})
        groups[name] = rates

    counts = int(point.false_matches.sum()), int(point.false_non_matches.sum())
    overall = divide(counts, [impostor.sum(), genuine.sum()]) * (np.nan if point.reason else 1)
    pooled = _rates(point, *counts, overall[0], overall[1], int(impostor.sum()))
    pooled["undefined"] |= dict.fromkeys(("own_threshold", "own_fnmr"), "it is a group's figure")
    metrics = outcome_metrics(point.fmr, point.fnmr, point.target, fmr_weight)
    undefined = {"threshold": point.reason} if point.reason else {}
    for key, value in metrics.items():
        if not math.isfinite(value):
            undefined[f"fairness/{key}"] = _why_undefined(key, point)
    return {
        "target_fmr": point.target,
        "policy": point.policy,
        "threshold": finite(point.threshold),
        "threshold_interval": None,
        "pooled": pooled,
        "groups": groups,
        "fairness": {key: finite(value) for key, value in metrics.items()},
        "fairness_intervals": {},
        "gaps": None,
        "fmr_matrix": None,
        "schuckers": None,
        "recentred": None,
        "undefined": undefined,
    }


def add_rate_intervals(result: OperatingPoint, point: Point, draws: PointDraws) -> None:
    if point.target is not None:
        result["threshold_interval"] = interval(draws.threshold, point.threshold)
    _add_intervals(result["pooled"], draws.pooled_fmr, draws.pooled_fnmr)
    for group, rates in enumerate(result["groups"].values()):
        _add_intervals(rates, draws.fmr_of(point, group), draws.fnmr.rates[:, group])
        rates["own_fnmr_interval"] = interval(draws.own_fnmr[:, group], point.own_fnmr[group])


def add_by_person(result: OperatingPoint, found: ByPerson | None, draws: PointDraws) -> None:
    entries = [*result["groups"].values(), result["pooled"]]
    if found is None:
        for rates in entries:
            keys = ("fmr_by_person", "fnmr_by_person")
            rates["undefined"] |= dict.fromkeys(keys, "the data names no people")
        return

    def with_pooled(rates: Floats, couples: Floats) -> Floats:
        pooled = divide(np.nan_to_num(rates) @ couples, couples.sum())
        return np.concatenate([rates, pooled[..., None]], axis=-1)

    fmr, fmr_draws = (
        with_pooled(one, found.impostor_couples) for one in (found.fmr, draws.fmr_by_person)
    )
    fnmr, fnmr_draws = (
        with_pooled(one, found.genuine_couples) for one in (found.fnmr, draws.fnmr_by_person)
    )
    for index, rates in enumerate(entries):
        rates["fmr_by_person"], rates["fnmr_by_person"] = finite(fmr[index]), finite(fnmr[index])
        rates["fmr_by_person_interval"] = interval(fmr_draws[:, index], fmr[index])
        rates["fnmr_by_person_interval"] = interval(fnmr_draws[:, index], fnmr[index])
        for kind in ("fmr", "fnmr"):
            if kind in rates["undefined"]:
                rates["undefined"][f"{kind}_by_person"] = rates["undefined"][kind]


def add_fairness_intervals(
    result: OperatingPoint, point: Point, draws: PointDraws, gaps: Gaps, fmr_weight: float
) -> None:
    """A metric's interval also covers what it would be if every gap not shown were absent."""
    fmr = np.where(np.isnan(point.fmr), np.nan, draws.fmr.rates)
    shown = {"fmr": gaps["fmr"]["verdict"] == "shown", "fnmr": gaps["fnmr"]["verdict"] == "shown"}

    def proven_metrics(fmr: Floats, fnmr: Floats) -> dict[str, Floats]:
        fmr, fnmr = (
            rates if shown[kind] else np.where(np.isnan(rates), np.nan, group_mean(rates))
            for kind, rates in (("fmr", fmr), ("fnmr", fnmr))
        )
        return outcome_metrics(fmr, fnmr, point.target, fmr_weight)

    proven = proven_metrics(point.fmr, point.fnmr)
    proven_draws = proven_metrics(fmr, draws.fnmr.rates)
    for key, drawn in outcome_metrics(fmr, draws.fnmr.rates, point.target, fmr_weight).items():
        value = result["fairness"][key]
        if value is None:
            bounds = None
        elif key in FAIR:
            # Under the global policy the groups can be equal and all miss the target.
            unproven = not any(map(shown.get, rates_used(key)))
            unproven &= key != "mape" or point.policy != "global"
            bounds = disparity_interval(drawn, value, FAIR[key], key == "fdr", unproven)
            if bounds and len(rates_used(key)) == 2 and sum(shown.values()) == 1:
                part = disparity_interval(proven_draws[key], proven[key], FAIR[key], key == "fdr")
                end, fairer = (1, max) if key == "fdr" else (0, min)
                bounds[end] = fairer(one[end] or 0 for one in (bounds, part or bounds))
        else:
            bounds = interval(drawn, value)
        result["fairness_intervals"][key] = bounds


def fmr_matrices(pairs: GroupedPairs, points: list[Point]) -> list[FmrMatrix]:
    sizes = np.diag(pairs.impostor_counts)
    matches = np.array([np.diag(point.false_matches) for point in points])
    thresholds = np.array([point.threshold for point in points])
    for (one, other), stream in pairs.between.items():
        sizes[one, other] = sizes[other, one] = stream.size
        matches[:, one, other] = matches[:, other, one] = stream.count_accepted(thresholds)
    return [_matrix(pairs, point, sizes, one) for point, one in zip(points, matches, strict=True)]


def _matrix(pairs: GroupedPairs, point: Point, sizes: Indices, matches: Indices) -> FmrMatrix:
    blind = (matches == 0) & (sizes * (point.target or 1) + 1e-9 < 1)
    return {
        "groups": list(pairs.names),
        "impostor": sizes.tolist(),
        "false_matches": matches.tolist(),
        "fmr": [finite_list(row) for row in np.where(blind, np.nan, divide(matches, sizes))],
    }


def _rates(
    point: Point, matches: int, misses: int, fmr: float, fnmr: float, impostors: int
) -> Rates:
    errors = {"fmr": (matches, fmr), "fnmr": (misses, fnmr)}
    rates: Rates = {
        "false_matches": None if point.reason else int(matches),
        "false_non_matches": None if point.reason else int(misses),
        "fmr": finite(fmr),
        "fnmr": finite(fnmr),
        "tmr": finite(1 - fnmr),
        "fmr_interval": None,
        "fnmr_interval": None,
        "tmr_interval": None,
        "fmr_by_person": None,
        "fnmr_by_person": None,
        "fmr_by_person_interval": None,
        "fnmr_by_person_interval": None,
        "own_threshold": None,
        "own_fnmr": None,
        "own_fnmr_interval": None,
        "imprecise": [
            kind
            for kind, (count, rate) in errors.items()
            if count < PRECISE_ERRORS and not math.isnan(rate)
        ],
        "undefined": {},
    }
    no_fnmr = point.reason or "there are no genuine pairs"
    no_fmr = "there are no impostor pairs"
    if point.target and impostors:
        no_fmr = f"no false match, but {unresolved(point.target, impostors)}"
    reasons = dict.fromkeys(("false_matches", "false_non_matches"), point.reason)
    reasons |= {"fmr": point.reason or no_fmr, "fnmr": no_fnmr, "tmr": no_fnmr}
    rates["undefined"] = explain(rates, reasons)
    return rates


def _add_intervals(rates: Rates, fmr: Floats, fnmr: Floats) -> None:
    # A group with no false match and too few pairs for an FMR still gets its bound.
    rates["fmr_interval"] = interval(fmr, rates["fmr"] or 0)
    rates["fnmr_interval"] = interval(fnmr, rates["fnmr"] or 0)
    rates["tmr_interval"] = interval(1 - fnmr, rates["tmr"] or 0)


def _why_undefined(key: str, point: Point) -> str:
    if point.reason:
        return point.reason
    if key == "mape" and point.target is None:
        return "a given threshold has no target FMR"
    found = {"fmr": point.fmr, "fnmr": point.fnmr}
    for kind in rates_used(key):
        if np.isnan(comparable(found[kind])).any():
            return f"fewer than two groups have an {kind.upper()}"
    if np.isnan(comparable(point.fmr + point.fnmr)).any() and len(rates_used(key)) == 2:
        return "fewer than two groups have both rates"
    return "a group has no errors of a kind, so the ratio has no finite value"
