"""Predict Score-CAM's channel weights from the masks, without running the network on them."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from mitigate.explain.score_cam import stretch_

RIDGE = 0.1


def describe_masks(activations: Tensor) -> Tensor:
    masks = stretch_(activations.clone()).flatten(2)
    area = masks.mean(dim=2, keepdim=True)
    return functional.pad(torch.cat([masks, area**2, area**3], dim=2), (0, 1), value=1)


@dataclass(frozen=True)
class WeightModel:
    coefficients: Tensor

    @classmethod
    def fit(cls, activations: Tensor, scores: Tensor) -> Self:
        features = describe_masks(activations).flatten(0, 1).double()
        gram = features.T @ features
        gram.diagonal().add_(RIDGE)
        return cls(torch.linalg.solve(gram, features.T @ scores.flatten().double()).float())

    def predict(self, activations: Tensor) -> Tensor:
        with torch.autocast(activations.device.type, enabled=False):
            return describe_masks(activations) @ self.coefficients
