"""The bootstrap test of equal FNMR of Schuckers et al. (2022), at a fixed threshold."""

from collections.abc import Sequence

import numpy as np

from mitigate.fairness.resampling import MIN_PEOPLE, WEIGHT_ROWS
from mitigate.fairness.schema import Schuckers
from mitigate.fairness.survey import Sample
from mitigate.fairness.values import CONFIDENCE, Floats, divide, explain, finite


def schuckers_test(
    genuine: Sequence[Sample], names: Sequence[str], threshold: float, weights: Floats
) -> Schuckers:
    """Leaves out groups of few effective people, for whom its p-value would be far too small."""
    totals = {}
    for name, sample in zip(names, genuine, strict=True):
        people, person = np.unique(sample.people[0], return_inverse=True)
        own = np.bincount(person, sample.weight)
        wrong = np.bincount(person, sample.weight * (sample.score < np.float64(threshold)))
        if len(people) and own.sum() ** 2 >= MIN_PEOPLE * (own @ own):
            terms = np.array([wrong, own, wrong**2, wrong * own, own**2])
            by_row = np.array([np.bincount(people % WEIGHT_ROWS, t, WEIGHT_ROWS) for t in terms])
            # The first column is the data itself.
            totals[name] = np.column_stack([terms.sum(1), by_row.astype(np.float32) @ weights])
    result: Schuckers = {
        "statistic": None,
        "p_value": None,
        "margin": None,
        "outside_margin": [],
        "undefined": {},
    }
    if len(totals) < 2:
        reason = f"fewer than two groups have {MIN_PEOPLE} effective people"
        result["undefined"] = dict.fromkeys(("statistic", "p_value", "margin"), reason)
        return result

    errors, pairs, errors_squared, products, pairs_squared = np.stack(list(totals.values()), 1)
    rates = errors / pairs
    pooled = errors[:, 0].sum() / pairs[:, 0].sum()
    moved = rates[:, 1:] - rates[:, :1]
    recentred = np.column_stack([rates[:, 0], moved + pooled])
    offsets = recentred - np.average(recentred, axis=0, weights=pairs)
    between = (pairs * offsets**2).sum(axis=0) / (len(totals) - 1)
    # N·π(1 − π)(1 + (m₀ − 1)ρ), with ρ estimated, is the sum of the people's squared residuals.
    residuals = np.maximum(errors_squared - 2 * rates * products + rates**2 * pairs_squared, 0)
    statistic = divide(between, residuals.sum(axis=0) / (pairs.sum(axis=0) - len(totals)))
    margin = float(np.quantile(np.abs(moved).max(axis=0), CONFIDENCE))
    result["statistic"] = finite(statistic[0])
    result["p_value"] = float(np.mean(~(statistic < statistic[0])))
    result["margin"] = margin
    outside = np.abs(rates[:, 0] - pooled) > margin
    result["outside_margin"] = [name for name, out in zip(totals, outside, strict=True) if out]
    result["undefined"] = explain(result, {"statistic": "no group's people differ in FNMR"})
    return result
