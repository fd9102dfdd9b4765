"""Score-CAM with estimated weights: the fit, the maps, and the check against exact ones."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from datamodules.faces import Faces
from datamodules.labels import Indices
from mitigate.explain.estimator import Inputs, WeightModel
from mitigate.explain.explanation import Fidelity
from mitigate.explain.passes import Passes
from mitigate.explain.probes import refine
from mitigate.explain.sampling import Plan
from mitigate.explain.score_cam import (
    Seen,
    exact_maps,
    masked_outputs,
    masked_scores,
    weighted_sum,
)
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import damv_correlation

# Choosing probes holds a channels × channels matrix for each face.
MOST_MATRIX_ENTRIES = 2**24
FACES_CHECKED_AT_ONCE = 4


@dataclass(frozen=True)
class FastScoreCam:
    passes: Passes
    model: WeightModel
    probes: int

    @classmethod
    def fit(cls, passes: Passes, faces: Faces, plan: Plan, seed: int) -> Self:
        batch_size = passes.settings.batch_size

        def try_masks(rows: Indices, seen: Seen) -> tuple[Tensor, ...]:
            order = (
                np.random.default_rng([seed, *rows]).random(seen.activations.shape[:2]).argsort()
            )
            channels = torch.from_numpy(order[:, : plan.fit_masks]).to(seen.images.device)
            outputs = [
                output for _, output in masked_outputs(passes.masked, seen, channels, batch_size)
            ]
            tried = seen.activations.take_along_dim(channels[:, :, None, None], dim=1)
            inputs = Inputs.of(seen.images, seen.embeddings, tried)
            return *inputs, torch.cat(outputs).unflatten(0, channels.shape)

        *inputs, outputs = passes.visit(faces, plan.fitted, batch_size, try_masks)
        with torch.autocast(outputs.device.type, enabled=False):
            return cls(passes, WeightModel.fit(Inputs(*inputs), outputs), plan.probes)

    def maps(self, seen: Seen) -> Tensor:
        """Coarse maps, (faces, rows, columns)."""
        step = MOST_MATRIX_ENTRIES // self.passes.layer.channels**2 if self.probes else 2**31
        parts = zip(*(values.split(max(step, 1)) for values in seen), strict=True)
        with torch.autocast(seen.images.device.type, enabled=False):
            weights = torch.cat([self._weights(Seen(*part)) for part in parts])
        return weighted_sum(weights, seen.activations)

    def fidelity(
        self, faces: Faces, checked: dict[str, Indices], settings: ExplainSettings
    ) -> Fidelity:
        """Compare with exact Score-CAM on `checked`. One view a face buys the most faces."""
        if not settings.checks_fidelity:
            return Fidelity(reason="the check is switched off")
        if settings.reference not in checked or len(checked) < 2:
            return Fidelity(reason="it takes four faces in the reference and in another group")
        passes, size = self.passes, self.passes.settings.image_size

        def three_ways(_rows: Indices, seen: Seen) -> tuple[Tensor, ...]:
            exact = exact_maps(passes.masked, seen, passes.settings.batch_size)
            return self.maps(seen), seen.activations.sum(dim=1), exact

        rows = np.concatenate(list(checked.values()))
        counts = [len(group) for group in checked.values()]
        fast, equal, exact = (
            dict(zip(checked, maps[:, None].split(counts), strict=True))
            for maps in passes.visit(faces, rows, FACES_CHECKED_AT_ONCE, three_ways)
        )
        correlation = damv_correlation(fast, exact, size, settings)
        reason = "D-AM-V is flat on the faces checked" if np.isnan(correlation) else None
        baseline = damv_correlation(equal, exact, size, settings)
        return Fidelity(correlation, baseline, len(rows), reason)

    def _weights(self, seen: Seen) -> Tensor:
        inputs = Inputs.of(*seen)
        weights = self.model.predict(inputs)
        if not self.probes:
            return weights
        batch_size = self.passes.settings.batch_size
        score = partial(masked_scores, self.passes.masked, seen, batch_size=batch_size)
        return refine(weights, inputs.masks, seen.activations, score, self.probes)
