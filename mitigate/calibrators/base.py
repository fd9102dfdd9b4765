"""The interface of a post-hoc method."""

from typing import ClassVar

from mitigate.configurable import Configurable
from mitigate.fairness.settings import SCORE_SCALES
from mitigate.scoring.embedded import EmbeddedFaces, PairScorer


class Calibrator(Configurable):
    """Fitted on some people's embeddings, it rescores the pairs of others."""

    # One of `SCORE_SCALES`: it tells the audit whether to measure calibration errors.
    score_scale: ClassVar[str] = SCORE_SCALES[0]

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        """Returns what a reader of the results should know about the fit."""
        raise NotImplementedError

    def scorer(self, faces: EmbeddedFaces) -> PairScorer:
        raise NotImplementedError
