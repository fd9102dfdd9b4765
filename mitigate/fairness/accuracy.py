"""Ten-fold accuracy, by the protocol of LFW and RFW."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.labels import Indices
from mitigate.fairness.grouped import GroupedPairs, rows_by_code
from mitigate.fairness.outcome import accuracy_metrics, comparable
from mitigate.fairness.resampling import RateDraws
from mitigate.fairness.schema import Summary
from mitigate.fairness.survey import Sample
from mitigate.fairness.values import Floats, equalised, summarise

FOLDS, MAX_FOLDS = 10, 100
# insightface accepts squared distances below 0, 0.01, … 3.99; these are those limits as cosines.
COSINE_GRID = 1 - np.arange(0, 4, 0.01)[::-1] / 2
# Scores that span less of that grid than this would be judged on its steps, not on their merit.
MIN_COSINE_SPAN = 0.5

METRICS = {
    "mean": "Mean ten-fold accuracy",
    "std": "STD (ddof 1)",
    "std_ddof0": "STD (ddof 0)",
    "ser": "Skewed error ratio (SER)",
    "trade_off": "Trade-off: mean − STD",
}
_FAIR = {"std": 0, "std_ddof0": 0, "ser": 1}
NO_ACCURACY = "ten-fold accuracy needs genuine and impostor pairs, in two or more folds"


@dataclass(frozen=True)
class Accuracies:
    """Per group; `draws` is (draws, groups)."""

    own: Floats
    fold_std: Floats
    shared: Floats
    draws: Floats | None


def measure_accuracy(
    pairs: GroupedPairs, cosines: bool, weights: Floats | None, seed: int
) -> Accuracies:
    """`cosines` allows insightface's grid of thresholds. Without `weights` there are no draws."""
    listed, count = pairs.listed, len(pairs.names)
    own, fold_std, shared = np.full((3, count), np.nan)
    draws = None if weights is None else np.full((weights.shape[1], count), np.nan)
    folds = {
        group: _folds(listed.genuine[rows]) if listed.fold is None else listed.fold[rows]
        for group, rows in enumerate(pairs.listed_rows)
        if 0 < listed.genuine[rows].sum() < len(rows)
    }
    folds = {group: fold for group, fold in folds.items() if fold.min() < fold.max()}
    if not folds:
        return Accuracies(own, fold_std, shared, draws)

    rows = np.concatenate([pairs.listed_rows[group] for group in folds])
    score, genuine = listed.score[rows].astype(np.float64), listed.genuine[rows]
    labels, fold = np.unique(np.concatenate(list(folds.values())), return_inverse=True)
    if len(labels) > MAX_FOLDS:
        raise InputError(
            f"the pairs have {len(labels):,} folds, and the limit is {MAX_FOLDS}. "
            "Check the fold column, or remove it."
        )
    on_grid = cosines and bool(np.abs(score).max() <= 1 + 1e-5 and np.ptp(score) >= MIN_COSINE_SPAN)
    at_shared = cross_validate(score, genuine, fold, on_grid)
    ends = np.cumsum([len(one) for one in folds.values()])
    for group, part in zip(folds, np.split(np.arange(len(rows)), ends[:-1]), strict=True):
        right = cross_validate(score[part], genuine[part], fold[part], on_grid)
        by_fold = _fold_means(right, fold[part])
        own[group], fold_std[group] = by_fold.mean(), by_fold.std()
        shared[group] = _fold_means(at_shared[part], fold[part]).mean()
        if weights is not None and draws is not None:
            people = listed.people[:, rows[part]]
            draws[:, group] = _draw(right, own[group], people, weights, (seed, 2, group))
    return Accuracies(own, fold_std, shared, draws)


def cross_validate(
    score: Floats, genuine: NDArray[np.bool_], fold: Indices, on_grid: bool
) -> NDArray[np.bool_]:
    """Whether each pair is decided rightly by the threshold that is best on the other folds.

    Off the grid, every midpoint between those folds' scores is tried. The highest best one wins.
    """
    if on_grid:
        values, rank = None, np.searchsorted(COSINE_GRID, score)
    else:
        values, rank = np.unique(score, return_inverse=True)
    ranks = len(COSINE_GRID) + 1 if values is None else len(values)
    sign = np.where(genuine, 1.0, -1.0)
    gains, counts = np.bincount(rank, sign, ranks), np.bincount(rank, minlength=ranks)
    right = np.empty(len(score), dtype=bool)
    for held in filter(len, rows_by_code(fold, int(fold.max()) + 1)):
        # Entry j is the gain from accepting the j highest ranks.
        gain = np.append(0, np.cumsum((gains - np.bincount(rank[held], sign[held], ranks))[::-1]))
        if values is None:
            accepted = rank[held] >= ranks - 1 - gain[1:-1].argmax()
        else:
            lowest = ranks - int(gain.argmax())
            seen = counts > np.bincount(rank[held], minlength=ranks)
            below = values[:lowest][seen[:lowest]]
            if lowest == ranks:
                accepted = score[held] > below[-1]
            else:
                accepted = score[held] >= (values[lowest] + below.max(initial=-np.inf)) / 2
        right[held] = accepted == genuine[held]
    return right


def mean_and_spread(accuracy: Floats, present: NDArray[np.bool_]) -> dict[str, Floats]:
    """The `METRICS` of (..., groups). Groups that are not `present` hold NaN."""
    mean = (accuracy[..., present] if present.any() else accuracy).mean(axis=-1)
    return {"mean": mean} | accuracy_metrics(accuracy)


def summarise_accuracy(accuracies: Accuracies) -> Summary:
    metrics = partial(mean_and_spread, present=~np.isnan(accuracies.own))
    reasons = dict.fromkeys(METRICS, "fewer than two groups have a ten-fold accuracy")
    reasons["mean"] = NO_ACCURACY
    if not np.isnan(comparable(accuracies.own)).any():
        reasons["ser"] = "a group makes no errors, so the ratio has no finite value"
    draws = chance = None
    if accuracies.draws is not None:
        draws = metrics(accuracies.draws)
        chance = metrics(np.minimum(equalised(accuracies.draws, accuracies.own), 1))
    return summarise(metrics(accuracies.own), draws, chance, _FAIR, reasons)


def _folds(genuine: NDArray[np.bool_]) -> Indices:
    """Ten runs of each kind: LFW's own folds for its list, and random ones for a shuffled one."""
    fold = np.empty(len(genuine), dtype=np.intp)
    for kind in (genuine, ~genuine):
        fold[kind] = np.arange(kind.sum()) * FOLDS // kind.sum()
    return fold


def _fold_means(right: NDArray[np.bool_], fold: Indices) -> Floats:
    sizes = np.bincount(fold)
    return np.bincount(fold, right)[sizes > 0] / sizes[sizes > 0]


def _draw(
    right: NDArray[np.bool_],
    accuracy: float,
    people: Indices,
    weights: Floats,
    salt: tuple[int, ...],
) -> Floats:
    """Resamples the people behind the decisions. The folds keep their thresholds."""
    sample = Sample.of_trials(right.astype(np.float64), people)
    draws = RateDraws(sample, np.array([0.5, 2]), weights, salt, np.array([accuracy, 0]))
    return draws.at(0, np.zeros(weights.shape[1]))
