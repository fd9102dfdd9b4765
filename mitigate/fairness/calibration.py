"""How well a group's scores serve as probabilities that a pair is genuine."""

import numpy as np
from numpy.typing import NDArray

from mitigate.fairness.schema import Calibration
from mitigate.fairness.values import Floats

ECE_BINS = 10


def calibration_errors(probability: Floats, genuine: NDArray[np.bool_]) -> Calibration:
    """Tied probabilities stay together, so that no figure depends on the order of the pairs."""
    error = probability.astype(np.float64) - genuine
    _, run, sizes = np.unique(probability, return_inverse=True, return_counts=True)
    excess = np.bincount(run, error) / len(error)
    bins = (np.cumsum(sizes) - sizes) * ECE_BINS // len(error)
    return {
        "ece": float(np.abs(np.bincount(bins, excess)).sum()),
        "brier": float(np.mean(error**2)),
        "ks": float(np.abs(np.cumsum(excess)).max()),
    }
