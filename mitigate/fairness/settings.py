"""What an audit measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from datamodules.errors import InputError
from mitigate.checked import check_fields, such_that

ScoreScale = Literal["similarity", "probability", "logit"]
MIN_DRAWS, MAX_DRAWS = 200, 20_000
MAX_TARGETS = 12

Names = Annotated[
    Sequence[str],
    such_that(lambda names: len(set(names)) == len(names)),
    Field(description="list distinct names, as in [gender,age]"),
]
Targets = Annotated[
    Sequence[Annotated[float, Field(gt=0, lt=1)]],
    such_that(lambda rates: len(set(rates)) == len(rates) <= MAX_TARGETS),
    Field(description=f"list up to {MAX_TARGETS} distinct fractions between 0 and 1, as in [1e-3]"),
]
Edges = Annotated[
    Sequence[float], such_that(lambda edges: len(edges) > 0 and list(edges) == sorted(set(edges)))
]
Bins = Annotated[
    Mapping[str, Edges], Field(description="give each attribute rising numbers, as in [30,50]")
]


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

    attributes: Names = ()
    intersect: bool = True
    bins: Bins = field(default_factory=dict)
    fmr: Targets = (1e-2, 1e-3)
    policy: Literal["yoked", "global", "reference", "worst"] = "yoked"
    reference_group: str | None = None
    threshold: float | None = None
    fpir: Targets = (1e-1, 1e-2)
    fmr_weight: Annotated[float, Field(ge=0, le=1)] = 0.5
    score_scale: ScoreScale = "similarity"
    draws: Annotated[int, Field(ge=MIN_DRAWS, le=MAX_DRAWS, strict=False)] = 1000
    seed: Annotated[int, Field(ge=0, strict=False)] = 0
    full: bool = True

    def __post_init__(self) -> None:
        check_fields(self)
        if not self.fmr and self.threshold is None:
            raise InputError("give a target, as in fmr=[1e-3], or a threshold.")
        if (self.policy == "reference") != (self.reference_group is not None):
            raise InputError(
                "policy=reference and reference_group=NAME go together: give both or neither."
            )
