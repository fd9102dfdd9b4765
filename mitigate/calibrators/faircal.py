"""FairCal (Salvador et al., ICLR 2022): a beta calibration for each cluster of embeddings."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from mitigate.calibrators.base import GROUP, Calibrator, Needs
from mitigate.calibrators.beta import odds_note
from mitigate.calibrators.beta_maps import beta_terms, fit_maps
from mitigate.calibrators.clusters import capped_kmeans, nearest
from mitigate.calibrators.pairs import fitting_pairs, labels_note
from mitigate.scoring.embedded import Cosine, EmbeddedFaces
from mitigate.scoring.sampled_pairs import pair_cosines


class FairCal(Calibrator):
    """A cluster with fewer than `min_pairs` of either kind, or no overlap, uses the global map.

    The authors fit on a benchmark's pair list. From named people we draw one.

    within_groups: draw each impostor from its face's group, as RFW's list does. This reads group
        labels, which the published method does not, and it is what evens the groups' FMRs.
    """

    score_scale = "logit"

    clusters: PositiveInt = 100
    min_pairs: PositiveInt = 30
    impostors_per_genuine: PositiveInt = 10
    within_groups: bool = True
    seed: NonNegativeInt = 0

    @property
    def needs(self) -> Needs:
        return Needs(groups_for_pairs=self.within_groups)

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        unit = functional.normalize(faces.embeddings.cpu().float(), dim=1)
        centres, how_many = capped_kmeans(unit, self.clusters, self.seed)
        self.centres, clusters = nn.Buffer(centres), len(centres)
        pairs, group = faces.pairs, faces.attributes.get(GROUP)
        if pairs is None:
            assert faces.identity is not None
            pairs = fitting_pairs(faces.identity, group, self.impostors_per_genuine, self.seed)
        sides = torch.from_numpy(np.array([pairs.first, pairs.second], dtype=np.int64))
        cosines, cluster = pair_cosines(unit, *sides), nearest(unit, self.centres)
        maps, counts, own = fit_maps(
            cosines, torch.tensor(pairs.genuine), cluster.take(sides), clusters, self.min_pairs
        )
        share = counts[-1, 1] / counts[-1].sum()
        if faces.pairs is None:
            # Our own ratio of pairs is arbitrary. Even odds are those of published pair lists.
            maps[:, 2] -= share.logit()
        self.maps, self.sizes = nn.Buffer(maps[:-1]), nn.Buffer(counts[:-1].sum(1).clamp(min=1))
        return [
            f"FairCal's clusters: {how_many}, with the global map in {clusters - int(own.sum())}. "
            + odds_note(0.5 if faces.pairs is None else float(share)),
            *labels_note(faces),
        ]

    def scorer(self, faces: EmbeddedFaces) -> FairCalScorer:
        return FairCalScorer(self, faces)


class FairCalScorer:
    """Gives logits, since probabilities near 0 and 1 would round into ties."""

    def __init__(self, fitted: FairCal, faces: EmbeddedFaces) -> None:
        self.cosine = Cosine(faces)
        unit = self.cosine.unit
        cluster = nearest(unit, fitted.centres.to(unit))
        self.maps, self.log_sizes = (
            fitted.maps.to(unit)[cluster],
            fitted.sizes.to(unit).log()[cluster],
        )

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self._logits(self.cosine.block(rows, columns), rows[:, None], columns[None])

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        return self._logits(pair_cosines(self.cosine.unit, first, second), first, second)

    def _logits(self, cosines: Tensor, *sides: Tensor) -> Tensor:
        """The mean of both clusters' probabilities, weighted by their numbers of pairs."""
        rising, falling = beta_terms(cosines)
        match, mismatch = [], []
        for faces in sides:
            a, b, c = self.maps[faces].unbind(-1)
            logit = a * rising + b * falling + c
            match.append(self.log_sizes[faces] + functional.logsigmoid(logit))
            mismatch.append(match[-1] - logit)
        return torch.logaddexp(*match) - torch.logaddexp(*mismatch)
