"""Beta calibration (Kull et al. 2017) of cosine scores: logit p = a·ln u − b·ln(1 − u) + c."""

import torch
from torch import Tensor
from torch.nn import functional

NEWTON_STEPS = 100
EDGE = 1e-7


def beta_terms(cosines: Tensor) -> tuple[Tensor, Tensor]:
    """What a and b multiply, with u the cosine mapped to (0, 1)."""
    share = ((cosines + 1) / 2).clamp(EDGE, 1 - EDGE)
    return share.log(), -(-share).log1p()


def separable(cosines: Tensor, genuine: Tensor) -> bool:
    """Then the likelihood has no maximum: an ever steeper map fits ever better."""
    return bool(cosines[genuine].min() >= cosines[~genuine].max())


def fit_beta(cosines: Tensor, genuine: Tensor) -> Tensor:
    """(a, b, c) by maximum likelihood, with a, b ≥ 0 so that the map never falls."""
    cosines, targets = cosines.double(), genuine.double()
    if separable(cosines, genuine):
        # Platt's targets keep the slope finite.
        mated, others = targets.sum(), (1 - targets).sum()
        targets = torch.where(genuine, (mated + 1) / (mated + 2), 1 / (others + 2))
    features = torch.stack([*beta_terms(cosines), torch.ones_like(cosines)], dim=1)
    free = torch.ones(3, dtype=torch.bool)
    while True:
        parameters = torch.zeros(3, dtype=torch.float64)
        parameters[free] = _logistic_regression(features[:, free], targets)
        falling = (parameters[:2] < 0).nonzero()
        if not len(falling):
            return parameters
        free[falling[0]] = False


def _logistic_regression(features: Tensor, targets: Tensor) -> Tensor:
    def loss(weights: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(features @ weights, targets)

    weights = features.new_zeros(features.shape[1])
    current = loss(weights)
    for _ in range(NEWTON_STEPS):
        chance = (features @ weights).sigmoid()
        curvature = (features.T * (chance * (1 - chance))) @ features
        step = torch.linalg.pinv(curvature, hermitian=True) @ (features.T @ (targets - chance))
        while (trial := loss(weights + step)) > current:
            step /= 2
        weights, gain, current = weights + step, current - trial, trial
        if gain < 1e-13:
            break
    return weights
