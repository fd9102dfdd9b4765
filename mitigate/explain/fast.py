"""Score-CAM with estimated weights: the fit, the maps, and the check against exact ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from datamodules.faces import Faces
from datamodules.labels import Indices
from mitigate.explain.estimator import Inputs, WeightModel
from mitigate.explain.fidelity import Checked
from mitigate.explain.passes import Passes
from mitigate.explain.probes import refine
from mitigate.explain.sampling import VIEWS, Plan
from mitigate.explain.score_cam import (
    Seen,
    every_mask,
    exact_maps,
    masked_outputs,
    masked_scores,
    weighted_sum,
)

FACES_CHECKED_AT_ONCE = 4


@dataclass(frozen=True)
class FastScoreCam:
    passes: Passes
    model: WeightModel
    probes: float

    @classmethod
    def fit(cls, passes: Passes, faces: Faces, plan: Plan, seed: int) -> Self:
        batch_size = passes.batch_size

        def try_masks(rows: Indices, seen: Seen) -> tuple[Tensor, ...]:
            order = (
                np.random.default_rng([seed, *rows]).random(seen.activations.shape[:2]).argsort()
            )
            channels = torch.from_numpy(order[:, : plan.fit_masks]).to(seen.images.device)
            chosen = every_mask(seen).gather(1, channels)
            outputs = [out for _, out in masked_outputs(passes.masked, seen, chosen, batch_size)]
            tried = seen.activations.take_along_dim(channels[:, :, None, None], dim=1)
            inputs = Inputs.of(seen.images, seen.embeddings, tried)
            return *inputs, torch.cat(outputs).unflatten(0, channels.shape)

        *inputs, outputs = passes.visit(faces, plan.fitted, passes.settings.batch_size, try_masks)
        with torch.autocast(outputs.device.type, enabled=False):
            return cls(passes, WeightModel.fit(Inputs(*inputs), outputs), plan.probes)

    def maps(self, seen: Seen) -> Tensor:
        """Coarse maps, (faces × views, rows, columns). A face's views are neighbours in `seen`."""
        score = partial(masked_scores, self.passes.masked, seen, batch_size=self.passes.batch_size)
        return weighted_sum(self.weights(seen, score), seen.activations)

    def weights(self, seen: Seen, score: Callable[[Tensor], Tensor]) -> Tensor:
        """`score` gives the true weights of some of `every_mask`."""
        with torch.autocast(seen.images.device.type, enabled=False):
            inputs = Inputs.of(*seen)
            weights = self.model.predict(inputs)
            if not self.probes:
                return weights
            guess, masks, activations = (
                x.unflatten(0, (-1, VIEWS)) for x in (weights, inputs.masks, seen.activations)
            )
            return refine(guess, masks, activations, score, self.probes).flatten(0, 1)

    def check(self, faces: Faces, rows: dict[str, Indices], coarse: Tensor) -> dict[str, Checked]:
        """Set exact maps beside the estimates in `coarse`. One view a face buys the most faces."""
        if len(rows) < 2:
            return {}
        passes = self.passes

        def two_ways(_rows: Indices, seen: Seen) -> tuple[Tensor, ...]:
            return seen.activations.sum(dim=1), exact_maps(passes.masked, seen, passes.batch_size)

        every, counts = np.concatenate(list(rows.values())), list(map(len, rows.values()))
        ways = (
            coarse[every.tolist(), 0],
            *passes.visit(faces, every, FACES_CHECKED_AT_ONCE, two_ways),
        )
        by_group = map(Checked, *(maps[:, None].split(counts) for maps in ways), strict=True)
        return dict(zip(rows, by_group, strict=True))
