"""Fair score normalisation (Terhörst et al. 2020): a threshold for each cluster of embeddings."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from mitigate.calibrators.base import Calibrator, Needs, listed_or_drawn
from mitigate.calibrators.clusters import capped_kmeans, nearest
from mitigate.calibrators.offsets import OffsetCosine, pooled_threshold
from mitigate.calibrators.pairs import labels_note
from mitigate.calibrators.thresholds import Rate, threshold_at_fmr
from mitigate.scoring.embedded import Cosine, EmbeddedFaces
from mitigate.scoring.sampled_pairs import pair_cosines

# In each group. With 100 clusters it leaves each about 20 false matches at an FMR of 1e-3.
IMPOSTOR_PAIRS = 1_000_000


class FairScoreNorm(Calibrator):
    """A score falls by the mean of how far its faces' cluster thresholds lie above the pooled one.

    As in FairCal's version, a cluster's pairs are those with at least one face in it.

    within_groups: draw the pairs of named people within groups, up to as many from each. This reads
        group labels, which the published method does not.
    """

    clusters: PositiveInt = 100
    fmr: Rate = 1e-3
    within_groups: bool = True
    seed: NonNegativeInt = 0

    @property
    def needs(self) -> Needs:
        return Needs(groups_for_pairs=self.within_groups)

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        unit, pairs = Cosine(faces).unit, listed_or_drawn(faces, IMPOSTOR_PAIRS, self.seed)
        centres, how_many = capped_kmeans(unit, self.clusters, self.seed)
        self.centres = nn.Buffer(centres)
        first, second = (
            torch.tensor(side[~pairs.genuine], device=unit.device).long()
            for side in (pairs.first, pairs.second)
        )
        cosines, cluster = pair_cosines(unit, first, second), nearest(unit, self.centres)
        pooled, left, right = pooled_threshold(cosines, self.fmr), cluster[first], cluster[second]
        own = [
            threshold_at_fmr(cosines[(left == code) | (right == code)], self.fmr)
            for code in range(len(centres))
        ]
        self.shifts = nn.Buffer(torch.stack([pooled if t is None else t for t in own]) - pooled)
        return [
            f"Clusters: {how_many}. With too few impostor pairs for a threshold of their own: "
            f"{own.count(None)}.",
            *labels_note(faces),
        ]

    def scorer(self, faces: EmbeddedFaces) -> OffsetCosine:
        shifts: Tensor = self.shifts[nearest(Cosine(faces).unit, self.centres)]
        return OffsetCosine(faces, shifts)
