"""What a user can choose about D-AM-V."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from datamodules.errors import InputError
from mitigate.checked import check_fields

EXACT_IMAGES_PER_GROUP = 100
MANY_FACES_PROBES = 0.25
# Each shuffle holds a few full-size maps in memory.
MOST_PERMUTATIONS = 9999

Cost = Annotated[float, Field(ge=0, le=1000)]
# A group or a layer may be called 0.
Name = Annotated[str, Field(strict=False)]


@dataclass(frozen=True)
class ExplainSettings:
    """A cost is a number of passes, as a share of those that embed the mapped faces.

    `probes` is the masked passes spent on a map on average; None spends more on up to 1,000 faces.
    `fidelity_faces` is for each group and takes the place of `fidelity_cost`.
    """

    method: Literal["fast", "exact"] = "fast"
    attribute: Name | None = None
    reference: Name | None = None
    layer: Name | None = None
    images_per_group: Annotated[int, Field(ge=2)] | None = None
    fit_cost: Cost = 0.5
    probes: NonNegativeFloat | NonNegativeInt | None = MANY_FACES_PROBES
    fidelity_cost: Cost = 0.25
    fidelity_faces: NonNegativeInt | None = None
    permutations: Annotated[int, Field(ge=1, le=MOST_PERMUTATIONS)] = 999
    level: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    variant: Literal["cosine", "original", "grad_cam"] = "cosine"
    flip_back: bool = False
    variance: bool = False
    float32: bool = False
    seed: NonNegativeInt = 0

    def __post_init__(self) -> None:
        check_fields(self)
        if self.method == "fast" and self.variant != "cosine":
            raise InputError(f"variant={self.variant} has no estimator: add method=exact.")
        if self.level * (self.permutations + 1) < 1:
            raise InputError(
                f"{self.permutations} permutations cannot reach level={self.level}: raise either."
            )

    @property
    def most_images(self) -> int | None:
        """For each group. None is all of them."""
        return self.images_per_group or (EXACT_IMAGES_PER_GROUP if self.method == "exact" else None)

    @property
    def checks_fidelity(self) -> bool:
        return bool(self.fidelity_cost if self.fidelity_faces is None else self.fidelity_faces)
