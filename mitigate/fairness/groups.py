"""The figures of each group that belong to no one threshold, as `audit.json` holds them."""

import math

import numpy as np
from scipy.special import expit

from mitigate.fairness.accuracy import NO_ACCURACY, Accuracies
from mitigate.fairness.calibration import calibration_errors
from mitigate.fairness.grouped import GroupedPairs
from mitigate.fairness.resampling import MIN_PEOPLE
from mitigate.fairness.schema import Group
from mitigate.fairness.separation import Separation
from mitigate.fairness.survey import Distribution
from mitigate.fairness.values import explain, finite, interval


def describe_group(pairs: GroupedPairs, group: int, accuracies: Accuracies) -> Group:
    result: Group = {
        "genuine": pairs.genuine[group].size,
        "impostor": pairs.impostor[group].size,
        "people": None,
        "effective_people": None,
        "largest_person_share": None,
        "accuracy": finite(accuracies.own[group]),
        "accuracy_interval": None,
        "accuracy_fold_std": finite(accuracies.fold_std[group]),
        "accuracy_shared_threshold": finite(accuracies.shared[group]),
        "eer": None,
        "eer_interval": None,
        "eer_threshold": None,
        "auc": None,
        "auc_interval": None,
        "d_prime": None,
        "d_prime_interval": None,
        "eer_error_bound": None,
        "auc_error_bound": None,
        "calibration": None,
        "undefined": {},
    }
    if accuracies.draws is not None:
        result["accuracy_interval"] = interval(accuracies.draws[:, group], accuracies.own[group])
    why = "the data names no people"
    if pairs.genuine_per_person is not None:
        counts, why = pairs.genuine_per_person[group], "there are no genuine pairs"
        result["people"] = len(counts)
        if counts.any():
            shares = counts / counts.sum()
            result["effective_people"] = float(1 / (shares @ shares))
            result["largest_person_share"] = float(shares.max())
    reasons = dict.fromkeys(("people", "effective_people", "largest_person_share"), why)
    for key in ("accuracy", "accuracy_fold_std", "accuracy_shared_threshold"):
        reasons[key] = NO_ACCURACY
    result["undefined"] = explain(result, reasons)
    return result


def add_separation(
    result: Group,
    found: tuple[Separation, Separation] | None,
    genuine: Distribution,
    impostor: Distribution,
) -> None:
    if found is None:
        keys = ("eer", "eer_threshold", "eer_error_bound", "auc", "auc_error_bound", "d_prime")
        result["undefined"] |= dict.fromkeys(keys, "it needs genuine and impostor pairs")
        return
    estimate, draws = found
    result["eer"], result["eer_interval"] = float(estimate.eer), interval(draws.eer, estimate.eer)
    result["eer_threshold"] = float(estimate.eer_threshold)
    result["auc"], result["auc_interval"] = float(estimate.auc), interval(draws.auc, estimate.auc)
    error = float(genuine.error + impostor.error)
    result["auc_error_bound"] = error
    # The curves may cross within a step of one score, which only a group of few pairs notices.
    result["eer_error_bound"] = error and 2 * error + 1 / min(genuine.size, impostor.size)
    if min(genuine.size, impostor.size) > 1 and math.isfinite(estimate.d_prime):
        result["d_prime"] = float(estimate.d_prime)
        if result["auc_interval"] is not None:
            result["d_prime_interval"] = interval(draws.d_prime, estimate.d_prime)
    few = f"it needs pairs of each kind from {MIN_PEOPLE} people"
    flat = "it needs two scores of each kind, and some spread"
    reasons = {
        "auc_interval": few,
        "d_prime": flat,
        "d_prime_interval": few if result["d_prime"] else flat,
    }
    result["undefined"] |= explain(result, reasons)


def add_calibration(result: Group, pairs: GroupedPairs, group: int, scale: str) -> None:
    """On the listed pairs: a probability holds only at one ratio of genuine to impostor pairs."""
    rows = pairs.listed_rows[group]
    if scale == "similarity":
        result["undefined"]["calibration"] = "the scores are not probabilities (see score_scale)"
    elif not len(rows):
        result["undefined"]["calibration"] = "the group has no listed pairs"
    else:
        score = pairs.listed.score[rows].astype(np.float64)
        probability = expit(score) if scale == "logit" else score
        result["calibration"] = calibration_errors(probability, pairs.listed.genuine[rows])
