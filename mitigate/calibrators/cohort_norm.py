"""Z-, T- and S-norm, with Linghu et al.'s (2024) demographic forms, and adaptive S-norm.

Each turns a cosine into a standard score among one face's cosines with a cohort of strangers.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN
from mitigate.calibrators.base import Calibrator, Needs, Shape, group_codes
from mitigate.calibrators.clusters import FACES_PER_CLUSTER
from mitigate.scoring.embedded import Cosine, EmbeddedFaces

Side = Literal["reference", "probe", "both"]
SMALLEST_DEVIATION = 1e-4
FACES_AT_ONCE = 1024


class CohortNorm(Calibrator):
    """Z-norm (M1) normalises the reference, T-norm (M2) the probe, and S-norm averages both.

    by_group: only the cohort's faces of the other face's group count (M1.1, M2.1).
    The cohort's mean and covariance give the statistics exactly, so no face is stored.
    """

    side: Side = "both"
    by_group: bool = False

    @property
    def needs(self) -> Needs:
        return Needs(groups_at_fit=self.by_group, groups_at_inference=self.by_group)

    def build(self, shape: Shape) -> None:
        self.groups = shape.groups if self.needs.groups_at_inference else 0

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        unit, group = Cosine(faces).unit, group_codes(faces)
        if len(unit) < FACES_PER_CLUSTER:
            raise InputError(f"a cohort takes {FACES_PER_CLUSTER} faces, not {len(unit)}.")
        own = [unit[group == code] for code in range(self.groups)]
        cohorts = [one if len(one) >= FACES_PER_CLUSTER else unit for one in [*own, unit]]
        self.sizes = nn.Buffer(unit.new_tensor([len(one) for one in cohorts]))
        self.means = nn.Buffer(torch.stack([one.mean(0) for one in cohorts]))
        self.covariances = nn.Buffer(torch.stack([one.T.cov() for one in cohorts]))
        few = sum(len(one) < FACES_PER_CLUSTER for one in own)
        return [f"Groups with too few faces, which get the whole cohort: {few}."] * bool(few)

    def moments(self, unit: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of each face's cosines with each cohort: (faces, cohorts)."""
        variances = [((unit @ covariance) * unit).sum(1) for covariance in self.covariances]
        return unit @ self.means.T, torch.stack(variances, dim=1)

    def scorer(self, faces: EmbeddedFaces) -> StandardScores:
        return StandardScores(faces, *self.moments(Cosine(faces).unit), self.side)


class PooledCohortNorm(CohortNorm):
    """M1.2 and M2.2: the statistics of all of a group's scored faces against its cohort.

    M1.2 pools the references and M2.2 the probes. Here any face may be either, so they are one.
    """

    side: Literal["reference"] = "reference"
    by_group: Literal[True] = True

    @property
    def needs(self) -> Needs:
        return Needs(groups_at_fit=True, groups_at_inference=True, other_faces=True)

    def scorer(self, faces: EmbeddedFaces) -> StandardScores:
        group = group_codes(faces)
        means, variances = self.moments(Cosine(faces).unit)
        pooled = means.new_empty(2, len(group), 1)
        for code in group.unique():
            rows, size = group == code, self.sizes[code]
            count, centres = rows.sum() * size, means[rows, code]
            squares = (size - 1) * variances[rows, code] + size * (centres - centres.mean()) ** 2
            pooled[0, rows], pooled[1, rows] = centres.mean(), squares.sum() / (count - 1)
        return StandardScores(faces, pooled[0], pooled[1], self.side)


class AdaptiveSNorm(Calibrator):
    """S-norm on each face's `top` nearest faces of a cohort, which it has to store.

    balanced: the cohort has equally many faces of each group that has enough for `top`.
    """

    top: Annotated[int, Field(ge=2)] = 200
    cohort_size: Annotated[int, Field(ge=2)] = 10_000
    balanced: bool = False
    seed: NonNegativeInt = 0

    @property
    def needs(self) -> Needs:
        return Needs(groups_at_fit=self.balanced, stores_embeddings=True)

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        unit, group = Cosine(faces).unit, group_codes(faces).cpu()
        order = torch.randperm(len(unit), generator=torch.Generator().manual_seed(self.seed))
        parts = [order[group[order] == c] for c in group.unique()] if self.balanced else [order]
        # One stray face with a label of its own must not shrink the cohort to a handful.
        each = min((len(one) for one in parts if len(one) >= self.top), default=len(unit))
        each = min(each, max(self.cohort_size // len(parts), 1))
        self.cohort = nn.Buffer(unit[torch.cat([one[:each] for one in parts]).to(unit.device)])
        note = f"The cohort has {len(self.cohort):,} faces"
        if len(self.cohort) <= self.top:
            note += ", no more than top, so this is plain S-norm"
        elif short := sum(len(one) < each for one in parts) * self.balanced:
            note += f". Groups with fewer than the others' {each:,}: {short}"
        return [f"{note}."]

    def scorer(self, faces: EmbeddedFaces) -> StandardScores:
        top = min(self.top, len(self.cohort))
        moments = [
            torch.var_mean((part @ self.cohort.T).topk(top, sorted=False).values, 1, keepdim=True)
            for part in Cosine(faces).unit.split(FACES_AT_ONCE)
        ]
        variances, means = map(torch.cat, zip(*moments, strict=True))
        return StandardScores(faces, means, variances, "both")


class StandardScores(Cosine):
    """`means` and `variances` are (faces, cohorts); the other face's group picks the cohort."""

    def __init__(self, faces: EmbeddedFaces, means: Tensor, variances: Tensor, side: Side) -> None:
        super().__init__(faces)
        self.means, self.deviations = means, variances.clamp(min=SMALLEST_DEVIATION**2).sqrt()
        self.side, self.directed = side, side != "both"
        self.group = group_codes(faces) if means.shape[1] > 1 else None

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self._standard(super().block(rows, columns), rows[:, None], columns[None])

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        return self._standard(super().pairs(first, second), first, second)

    def _standard(self, cosines: Tensor, reference: Tensor, probe: Tensor) -> Tensor:
        def seen_from(face: Tensor, other: Tensor) -> Tensor:
            cohort = UNKNOWN if self.group is None else self.group[other]
            return (cosines - self.means[face, cohort]) / self.deviations[face, cohort]

        if self.side == "both":
            return (seen_from(reference, probe) + seen_from(probe, reference)) / 2
        return seen_from(probe, reference) if self.side == "probe" else seen_from(reference, probe)
