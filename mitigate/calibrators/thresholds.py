"""A threshold for each group (Robinson et al., CVPR Workshops 2020), as a shift of its scores."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from datamodules.errors import InputError
from mitigate.calibrators.base import Comparisons, Needs, ScoreCalibrator, Shape
from mitigate.fairness.thresholds import allowed_errors, unresolved

Rate = Annotated[float, Field(gt=0, lt=1)]
# The most accurate threshold for fewer pairs of a kind than this is mostly noise.
FEWEST_PAIRS = 30


class GroupThresholds(ScoreCalibrator):
    """Moves each group's threshold onto the pooled one: that at `fmr`, or the most accurate.

    Pairs across groups keep their scores, as do unseen groups and those with too few pairs.
    """

    criterion: Literal["fmr", "accuracy"] = "fmr"
    fmr: Rate = 1e-3

    @property
    def needs(self) -> Needs:
        return Needs(groups_at_fit=True, groups_at_inference=True)

    def build(self, shape: Shape) -> None:
        self.shifts = nn.Buffer(torch.zeros(shape.groups + 1, dtype=torch.float64))

    def fit_scores(self, pairs: Comparisons) -> list[str]:
        pooled = self._threshold(pairs, torch.ones_like(pairs.genuine))
        if pooled is None:
            why = f"it takes {FEWEST_PAIRS} pairs of each kind"
            if self.criterion == "fmr":
                why = f"{unresolved(self.fmr, int((~pairs.genuine).sum()))}: raise its fmr"
            raise InputError(f"no threshold can be fitted, since {why}.")
        own = [self._threshold(pairs, pairs.group == code) for code in range(len(self.shifts) - 1)]
        self.shifts[:-1] = torch.tensor([0 if one is None else one - pooled for one in own])
        kept = f"Groups with too few pairs, which keep the pooled threshold: {own.count(None)}."
        return [kept] * (None in own)

    def rescore(self, pairs: Comparisons) -> Tensor:
        return pairs.score - self.shifts[pairs.group]

    def _threshold(self, pairs: Comparisons, rows: Tensor) -> Tensor | None:
        score, genuine = pairs.score[rows], pairs.genuine[rows]
        if self.criterion == "fmr":
            return threshold_at_fmr(score[~genuine], self.fmr)
        mated = int(genuine.sum())
        if min(mated, len(score) - mated) < FEWEST_PAIRS:
            return None
        values, place = score.unique(return_inverse=True)
        # Where we drew the pairs, both kinds count alike, as in a published pair list.
        miss = (len(score) - mated) / mated if pairs.drawn else 1
        # A GPU refuses a weighted `bincount` in a run with trainer.deterministic.
        each = torch.where(genuine, miss, -1.0).to(values)
        cost = torch.zeros_like(values).index_add_(0, place, each)
        # Errors at each threshold, less a constant. Ties go to the higher one.
        return values.flip(0)[(cost.cumsum(0) - cost).flip(0).argmin()]


def threshold_at_fmr(impostors: Tensor, fmr: float) -> Tensor | None:
    """The highest score that must be rejected. None if there are too few to resolve `fmr`."""
    allowed = allowed_errors(fmr, len(impostors))
    return impostors.topk(allowed + 1).values[-1] if allowed else None
