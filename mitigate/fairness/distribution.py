"""Fairness metrics that need the groups' whole score distributions, not one threshold."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import rel_entr

from datamodules.labels import Indices
from mitigate.fairness.outcome import blended_metrics, deviations
from mitigate.fairness.replicates import Bootstrap
from mitigate.fairness.resampling import MIN_PEOPLE
from mitigate.fairness.schema import Summary
from mitigate.fairness.separation import Separation, Shape, d_prime
from mitigate.fairness.survey import Distribution
from mitigate.fairness.thresholds import allowed_errors
from mitigate.fairness.values import Floats, divide, equalised, summarise

FDR_AUC_TARGETS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
CEI_TAIL_SHARE, CEI_TAIL_WEIGHT = 0.05, 0.8
# A bin that is empty in a group stays empty in its draws, so these understate a chance divergence.
CHANCE_DIVERGENCE = 1.5

_SCORES = ("genuine", "impostor")
_INDICES = {
    "sfi": "Separation fairness index (SFI)",
    "cfi": "Compactness fairness index (CFI)",
    "dfi": "Distribution fairness index (DFI)",
    **{f"cei_{kind}": f"Comprehensive equity index (CEI), {kind}" for kind in _SCORES},
}
_DISTANCES = {
    **{f"ks_{kind}": f"Largest KS distance between groups, {kind}" for kind in _SCORES},
    **{f"d_prime_{kind}": f"Largest d′ between groups, {kind}" for kind in _SCORES},
    "sed_mean": "SED_G, mean",
    "sed_std": "SED_G, STD (ddof 0)",
}
METRICS = {
    "fdr_auc": "FDR-AUC, from FMR 0.1 down",
    "fdr_auc_lowest_fmr": "Lowest FMR in FDR-AUC",
    **{
        key + suffix: title + form
        for key, title in _INDICES.items()
        for suffix, form in (("", ""), ("_extremal", ", extremal"))
    },
    **_DISTANCES,
}
_FAIR = {key: 0 if key in _DISTANCES else 1 for key in METRICS}
_FALLING = METRICS.keys() - _DISTANCES.keys()
_REASONS = {
    "fdr_auc": "it takes at least 100 impostor pairs",
    "cei_": "a group has no score in the tail or in the centre",
    "d_prime": "the scores do not vary",
    "sed_": "there is no false match, or no false non-match, at the mean EER threshold",
}


def summarise_distributions(
    bootstrap: Bootstrap, separations: Mapping[int, tuple[Separation, Separation]], weight: float
) -> Summary:
    """Over the groups of `separations`. `weight` is that of FMR in FDR."""
    groups = list(separations)
    if len(groups) < 2:
        reasons = dict.fromkeys(METRICS, "fewer than two groups have both kinds of pair")
        return summarise(dict.fromkeys(METRICS, np.asarray(np.nan)), None, None, _FAIR, reasons)
    estimates, drawn = zip(*separations.values(), strict=True)
    sides = bootstrap.genuine, bootstrap.impostor
    genuine, impostor = ([side.distributions[group] for group in groups] for side in sides)
    sizes = np.array([side.sizes[groups] for side in sides])

    def rates(threshold: float) -> tuple[Floats, Floats]:
        at = np.asarray(threshold)
        fmr, tmr = ([one.accepted(at) for one in kind] for kind in (impostor, genuine))
        return np.array(fmr), 1 - np.array(tmr)

    def drawn_rates(threshold: float, position: Floats) -> tuple[Floats, Floats]:
        fnmr, fmr = (side.rates(bootstrap.anchor(threshold), position) for side in sides)
        return fmr[:, groups], fnmr[:, groups]

    def chance_rates(threshold: float, drawn: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        fmr, fnmr = np.maximum(list(map(equalised, drawn, rates(threshold), strict=True)), 0)
        return fmr, fnmr

    even = np.searchsorted(bootstrap.edges, bootstrap.even_edges[1:-1])
    span = float(np.ptp(bootstrap.even_edges))
    values, draws, chance = (
        _shape_metrics(one, sizes, even, span)
        for one in (estimates, drawn, _equalised(drawn, estimates))
    )
    for key in (key for key in chance if key.startswith(("dfi", "cei"))):
        chance[key] = 1 - CHANCE_DIVERGENCE * (1 - chance[key])
    for kind, scores in zip(_SCORES, (genuine, impostor), strict=True):
        exact = largest_ks_distance(scores)
        for coarse in (draws, chance):
            coarse[f"ks_{kind}"] += exact - values[f"ks_{kind}"]
        values[f"ks_{kind}"] = np.asarray(exact)

    threshold = float(np.mean([one.eer_threshold for one in estimates]))
    position = bootstrap.position(np.mean([one.eer_threshold for one in drawn], axis=0))
    values |= error_differences(*rates(threshold), sizes)
    at_eer = drawn_rates(threshold, position)
    draws |= error_differences(*at_eer, sizes)
    chance |= error_differences(*chance_rates(threshold, at_eer), sizes)

    targets = [target for target in FDR_AUC_TARGETS if allowed_errors(target, sizes[1].sum())]
    values["fdr_auc"] = values["fdr_auc_lowest_fmr"] = np.asarray(np.nan)
    if len(targets) > 1:
        thresholds = [_pooled_threshold(impostor, target) for target in targets]
        moved = [drawn_rates(one, bootstrap.refit(groups, one)) for one in thresholds]
        for into, found in (
            (values, map(rates, thresholds)),
            (draws, moved),
            (chance, map(chance_rates, thresholds, moved, strict=True)),
        ):
            into["fdr_auc"] = fdr_auc([blended_metrics(*both, weight)["fdr"] for both in found])
        values["fdr_auc_lowest_fmr"] = np.asarray(targets[-1])

    reasons = {
        key: why for key in METRICS for start, why in _REASONS.items() if key.startswith(start)
    }
    values = {key: values[key] for key in METRICS}
    summary = summarise(values, draws, chance, _FAIR, reasons, _FALLING)
    resampled = (side.by_pair[group] for side in sides for group in groups)
    if any(one and one.people < MIN_PEOPLE for one in resampled):
        summary["intervals"] = dict.fromkeys(summary["intervals"])
        summary["undefined"]["intervals"] = f"a group has pairs of fewer than {MIN_PEOPLE} people"
    return summary


def fdr_auc(fdr: Sequence[Floats]) -> Floats:
    return np.asarray(np.trapezoid(np.array(fdr), dx=1 / (len(fdr) - 1), axis=0))


def error_differences(fmr: Floats, fnmr: Floats, sizes: Indices) -> dict[str, Floats]:
    """SED_G. Groups run along the last axis; `sizes` has the genuine, then the impostor counts."""
    fnmr_term, fmr_term = (
        np.abs(1 - divide(rates, np.average(rates, axis=-1, weights=size, keepdims=True)))
        for rates, size in zip((fnmr, fmr), sizes, strict=True)
    )
    differences = fmr_term + fnmr_term
    return {"sed_mean": differences.mean(axis=-1), "sed_std": differences.std(axis=-1)}


def largest_ks_distance(scores: Sequence[Distribution]) -> float:
    """The largest gap is reached at a score of the group that lies ahead there."""
    gaps = []
    for one in scores:
        own = one.accepted(one.values)
        gaps += [(own - other.accepted(one.values)).max() for other in scores if other is not one]
    return float(max(gaps))


def _pooled_threshold(impostors: Sequence[Distribution], target: float) -> float:
    allowed = allowed_errors(target, sum(one.size for one in impostors))

    # The score in question is among the top `allowed` + 1 of its own group.
    tops = [one.values[-allowed - 1 :] for one in impostors]
    candidates = np.sort(np.concatenate(tops))

    def meets(score: float) -> bool:
        counts = (one.size - one.below[one.values.searchsorted(score)] for one in impostors)
        return sum(counts) <= allowed

    return math.nextafter(candidates[bisect_left(candidates, True, key=meets) - 1], math.inf)


def _equalised(drawn: Sequence[Separation], estimates: Sequence[Separation]) -> list[Separation]:
    """The draws of groups that share their mean distributions, each with its own noise."""

    def shapes(kind: str) -> list[Shape]:
        moved = []
        for part in ("accepted", "mean", "std"):
            draws, exact = (
                np.stack([getattr(getattr(one, kind), part) for one in groups], axis=-1)
                for groups in (drawn, estimates)
            )
            moved.append(
                np.moveaxis(equalised(draws, exact[..., None, :].astype(draws.dtype)), -1, 0)
            )
        return [Shape(*parts) for parts in zip(*moved, strict=True)]

    return [
        replace(one, genuine=genuine, impostor=impostor)
        for one, genuine, impostor in zip(drawn, *map(shapes, _SCORES), strict=True)
    ]


def _shape_metrics(
    groups: Sequence[Separation], sizes: Indices, even: np.ndarray, span: float
) -> dict[str, Floats]:
    """`even` picks the inner edges of the 100 even bins, which cover `span`."""
    separation = [np.abs(one.genuine.mean - one.impostor.mean) / span for one in groups]
    compactness = [(one.genuine.std + one.impostor.std) / span for one in groups]
    unfairness = {
        "sfi": 2 * deviations(np.stack(separation, axis=-1)),
        "cfi": 2 * deviations(np.stack(compactness, axis=-1)),
    }
    values, histograms = {}, []
    for kind in _SCORES:
        shapes: list[Shape] = [getattr(one, kind) for one in groups]
        accepted = np.stack([shape.accepted for shape in shapes])
        values[f"ks_{kind}"] = np.ptp(accepted, axis=0).max(axis=0).astype(np.float64)
        values[f"d_prime_{kind}"] = np.max([d_prime(*two) for two in combinations(shapes, 2)], 0)
        inner = np.moveaxis(accepted[:, even], (0, 1), (-2, -1))
        shares = np.maximum(-np.diff(inner, prepend=np.float32(1), append=np.float32(0)), 0)
        histograms.append(shares)
        # Errors come from the low genuine scores and the high impostor scores.
        unfairness[f"cei_{kind}"] = _tail_and_centre(
            shares if kind == "genuine" else shares[..., ::-1]
        )
    genuine_share = (sizes[0] / sizes.sum(axis=0))[:, None]
    unfairness["dfi"] = _divergences(
        histograms[0] * genuine_share + histograms[1] * (1 - genuine_share)
    )
    for key, by_group in unfairness.items():
        values[key], values[f"{key}_extremal"] = 1 - by_group.mean(-1), 1 - by_group.max(-1)
    return values


def _divergences(mass: Floats) -> Floats:
    """Of each group's histogram from their mean, as a share of the largest possible, log K."""
    shares = divide(mass, mass.sum(axis=-1, keepdims=True))
    mean = np.maximum(shares.mean(axis=-2, keepdims=True), np.finfo(shares.dtype).tiny)
    return rel_entr(shares, mean).sum(axis=-1) / math.log(mass.shape[-2])


def _tail_and_centre(shares: Floats) -> Floats:
    """The tail is the first bins, up to the one in which the mean histogram reaches its share."""
    mean = shares.mean(axis=-2, keepdims=True)
    tail = np.cumsum(mean, axis=-1) - mean < CEI_TAIL_SHARE - 1e-7
    tails, centres = _divergences(shares * tail), _divergences(shares * ~tail)
    return CEI_TAIL_WEIGHT * tails + (1 - CEI_TAIL_WEIGHT) * centres
