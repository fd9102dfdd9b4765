"""What an audit measures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Integral, Real

from datamodules.errors import InputError

POLICIES = ("yoked", "global", "reference", "worst")
SCORE_SCALES = ("similarity", "probability", "logit")
MIN_DRAWS, MAX_DRAWS = 200, 20_000
MAX_TARGETS = 12


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """
    attributes: those to audit; all that the data has if empty.
    intersect: also audit every two of the attributes named above, and all of them together.
    bins: inner edges for numeric attributes, as in `{"age": (30, 50)}`. One with many values and
        no edges is cut at its quartiles.
    fmr: target false match rates, one operating point each.
    policy: whose impostors meet the target: all same-group pairs (`yoked`), all pairs (`global`),
        those of `reference_group` (`reference`), or those of every group (`worst`).
    threshold: a given threshold, reported before the targets. A distance, if the file has those.
    fpir: target false positive identification rates, for 1:N search on embeddings.
    fmr_weight: the weight of FMR against FNMR in IR, FDR and GARBE.
    score_scale: `probability` and `logit` add the calibration errors.
    full: if false, only counts, rates, accuracy and outcome metrics: cheap enough for every epoch.
    """

    attributes: Sequence[str] = ()
    intersect: bool = True
    bins: Mapping[str, Sequence[float]] = field(default_factory=dict)
    fmr: Sequence[float] = (1e-2, 1e-3)
    policy: str = "yoked"
    reference_group: str | None = None
    threshold: float | None = None
    fpir: Sequence[float] = (1e-1, 1e-2)
    fmr_weight: float = 0.5
    score_scale: str = "similarity"
    draws: int = 1000
    seed: int = 0
    full: bool = True

    def __post_init__(self) -> None:
        _require(
            _is_list(self.attributes)
            and all(isinstance(name, str) for name in self.attributes)
            and len(set(self.attributes)) == len(self.attributes),
            f"attributes={self.attributes} must list distinct names, as in [gender,age]",
        )
        for name, targets in (("fmr", self.fmr), ("fpir", self.fpir)):
            _require(
                _is_list(targets)
                and all(_is_number(target) and 0 < target < 1 for target in targets)
                and len(set(targets)) == len(targets) <= MAX_TARGETS,
                f"{name}={targets} must list up to {MAX_TARGETS} distinct fractions between 0 "
                "and 1, as in [1e-2,1e-3]",
            )
        _require(
            self.threshold is None or _is_number(self.threshold),
            f"threshold={self.threshold} must be a finite number",
        )
        _require(
            bool(self.fmr) or self.threshold is not None,
            "give a target, as in fmr=[1e-3], or a threshold",
        )
        _require(isinstance(self.bins, Mapping), "bins must map attributes to edges: {age:[30,50]}")
        for name, edges in self.bins.items():
            _require(
                _is_list(edges)
                and len(edges) > 0
                and all(map(_is_number, edges))
                and all(low < high for low, high in pairwise(edges)),
                f"the bins of {name} must be rising numbers, as in [30,50], not {edges}",
            )
        _require(
            self.policy in POLICIES, f"policy={self.policy} must be one of {', '.join(POLICIES)}"
        )
        _require(
            (self.policy == "reference") == (self.reference_group is not None),
            "policy=reference and reference_group=NAME go together: give both or neither",
        )
        _require(
            self.score_scale in SCORE_SCALES,
            f"score_scale={self.score_scale} must be one of {', '.join(SCORE_SCALES)}",
        )
        _require(
            _is_number(self.fmr_weight) and 0 <= self.fmr_weight <= 1,
            f"fmr_weight={self.fmr_weight} must lie between 0 and 1",
        )
        _require(
            isinstance(self.draws, Integral) and MIN_DRAWS <= self.draws <= MAX_DRAWS,
            f"draws={self.draws} must be a whole number from {MIN_DRAWS} to {MAX_DRAWS}",
        )
        _require(
            isinstance(self.seed, Integral) and self.seed >= 0,
            f"seed={self.seed} must be a whole number, 0 or more",
        )


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _require(condition: bool, remedy: str) -> None:
    if not condition:
        raise InputError(f"{remedy}.")
