"""Thresholds by policy, and the exact error counts at them. A pair is accepted at or above."""

import math
from dataclasses import dataclass

import numpy as np

from datamodules.errors import InputError
from datamodules.labels import Indices
from mitigate.fairness.attributes import find_group
from mitigate.fairness.grouped import GroupedPairs
from mitigate.fairness.schema import Policy
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.streams import PairStream, joined
from mitigate.fairness.values import Floats, divide

MAX_FALSE_MATCHES = 100_000_000


@dataclass(frozen=True)
class Point:
    """An operating point. Arrays follow the groups; an undefined threshold or rate is NaN.

    setters: the groups whose impostors set the threshold. Under the global policy the last index,
        one past the groups, stands for the pairs between groups.
    """

    target: float | None
    policy: Policy
    setters: list[int]
    threshold: float
    reason: str
    false_matches: Indices
    false_non_matches: Indices
    fmr: Floats
    fnmr: Floats
    own_threshold: Floats
    own_fnmr: Floats


def allowed_errors(target: float, impostors: int) -> int:
    # The nudge keeps 0.29 × 100 from rounding down to 28.
    return min(math.floor(target * impostors + 1e-9), max(impostors - 1, 0))


def threshold_at(target: float, largest: Floats, impostors: int) -> float:
    """The lowest threshold whose FMR is at most `target`, from the rising highest scores."""
    return math.nextafter(float(largest[-1 - allowed_errors(target, impostors)]), math.inf)


def impostor_streams(pairs: GroupedPairs, policy: str) -> list[PairStream]:
    """The groups' impostors, then those between groups if the policy counts them."""
    if policy == "global" and pairs.between:
        return [*pairs.impostor, joined(list(pairs.between.values()))]
    return pairs.impostor


def fit_points(pairs: GroupedPairs, settings: AuditSettings) -> list[Point]:
    policy: Policy = settings.policy
    streams = impostor_streams(pairs, policy)
    setters = [index for index, stream in enumerate(streams) if stream.size]
    if settings.reference_group is not None:
        reference = find_group(settings.reference_group, pairs.names)
        policy, setters = ("yoked", setters) if reference is None else (policy, [reference])
    sizes = [streams[index].size for index in setters]
    resolving = max(sizes, default=0) if policy == "worst" else sum(sizes)
    tails = _tails(streams, resolving, max(settings.fmr, default=0))

    def shared(target: float) -> float:
        if not allowed_errors(target, resolving):
            return math.nan
        if policy == "worst":
            return max(threshold_at(target, tails[i], streams[i].size) for i in setters)
        pooled = np.concatenate([tails[index] for index in setters])
        pooled.sort()
        return threshold_at(target, pooled, resolving)

    def own(target: float | None, group: int) -> float:
        size = streams[group].size
        if target is None or not allowed_errors(target, size):
            return math.nan
        return threshold_at(target, tails[group], size)

    groups = range(len(pairs.names))
    given = [] if settings.threshold is None else [settings.threshold]
    targets = [*[None] * len(given), *settings.fmr]
    thresholds = np.array([*given, *map(shared, settings.fmr)], dtype=np.float64)
    owns = np.array([[own(target, group) for target in targets] for group in groups])
    matches = np.array([_accepted(streams[g], tails[g], thresholds) for g in groups])
    accepted = [pairs.genuine[g].count_accepted(np.append(thresholds, owns[g])) for g in groups]
    misses, own_misses = np.hsplit(pairs.genuine_counts[:, None] - np.array(accepted), 2)

    points = []
    for index, target in enumerate(targets):
        unset = math.isnan(thresholds[index])
        # Seeing no false match says nothing in a group too small to expect one.
        blind = np.isnan(owns[:, index]) & (matches[:, index] == 0) & (target is not None)
        fmr = divide(matches[:, index], pairs.impostor_counts)
        fnmr = divide(misses[:, index], pairs.genuine_counts)
        own_fnmr = divide(own_misses[:, index], pairs.genuine_counts)
        points.append(
            Point(
                target,
                "given" if target is None else policy,
                [] if target is None else setters,
                float(thresholds[index]),
                unresolved(target, resolving) if target and unset else "",
                matches[:, index],
                misses[:, index],
                np.where(unset | blind, np.nan, fmr),
                np.where(unset, np.nan, fnmr),
                owns[:, index],
                np.where(np.isnan(owns[:, index]), np.nan, own_fnmr),
            )
        )
    return points


def unresolved(target: float, available: int, what: str = "impostor pairs") -> str:
    needed = math.ceil(1 / target - 1e-9) if target > 1e-18 else 10**18
    return f"a rate of {target:g} takes at least {needed:,} {what}, and there are {available:,}"


def _tails(streams: list[PairStream], resolving: int, target: float) -> list[Floats]:
    """Enough of each stream's highest scores for the shared threshold, and for its own."""
    depths = [allowed_errors(target, max(resolving, stream.size)) + 1 for stream in streams]
    if max(depths) > MAX_FALSE_MATCHES:
        raise InputError(
            f"fmr={target:g} means {max(depths):,} false matches here, and the limit is "
            f"{MAX_FALSE_MATCHES:,}. Choose a lower target, or fewer faces."
        )
    return [stream.largest(depth) for stream, depth in zip(streams, depths, strict=True)]


def _accepted(stream: PairStream, tail: Floats, thresholds: Floats) -> Indices:
    if len(tail) < stream.size and (thresholds <= np.float64(tail[0])).any():
        return stream.count_accepted(thresholds)
    return np.array([np.count_nonzero(tail >= threshold) for threshold in thresholds])
