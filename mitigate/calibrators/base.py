"""The interface of a post-hoc method. `mitigate.calibration` fits, applies and saves one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from datamodules.labels import UNKNOWN, Labels, Pairs
from mitigate.configurable import Configurable
from mitigate.fairness.settings import ScoreScale
from mitigate.scoring.array_scores import PAIRS_AT_ONCE
from mitigate.scoring.embedded import Cosine, EmbeddedFaces, PairScorer
from mitigate.scoring.sampled_pairs import members_by_group, pair_cosines, sample_pairs

# The name under which a method finds the groups, whatever the data calls them.
GROUP = "group"
# Of each kind in each group. It leaves 500 false matches at an FMR of 1e-3.
FITTING_PAIRS = 500_000


@dataclass(frozen=True, kw_only=True)
class Needs:
    """A method is given only the labels that it declares here.

    identities: at fit, every face's person; a pair list will not do.
    groups_for_pairs: at fit it does without groups, but given them it draws its pairs within them.
    numbers: attributes that it reads as numbers, at fit and at inference, such as `age`.
    several_models: the scores that two or more models gave the same pairs.
    sampled_pairs: too slow for all pairs, it is judged on this many of each kind in a group.
    other_faces: a pair's score depends on the other faces that are scored with it.
    stores_embeddings: its saved state holds individuals' embeddings.
    """

    identities: bool = False
    groups_at_fit: bool = False
    groups_for_pairs: bool = False
    groups_at_inference: bool = False
    numbers: tuple[str, ...] = ()
    several_models: bool = False
    sampled_pairs: int | None = None
    other_faces: bool = False
    stores_embeddings: bool = False


@dataclass(frozen=True)
class Shape:
    """What sizes a method's layers. Scores have no `embedding_size`: it is 0."""

    embedding_size: int
    groups: int
    models: int


class Calibrator(Configurable):
    """Fitted on some people's embeddings, it rescores the pairs of others.

    What it learns goes in buffers, or in the layers of `build`: nothing else is saved.
    """

    # It tells the audit whether to measure calibration errors.
    score_scale: ClassVar[ScoreScale] = "similarity"

    @property
    def needs(self) -> Needs:
        return Needs()

    def build(self, shape: Shape) -> None:
        """Create the layers that are kept. Called before a fit, and before saved state is read."""

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        """The faces have `identity` or else `pairs`. Returns what a reader should know."""
        raise NotImplementedError

    def scorer(self, faces: EmbeddedFaces) -> PairScorer:
        """Rows and first faces are references; columns and second faces are probes."""
        raise NotImplementedError


class EmbeddingTransform(Calibrator):
    """Maps each embedding by itself, so it can be folded into an exported model."""

    def transform(self, unit: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.transform(functional.normalize(embeddings, dim=1))

    def scorer(self, faces: EmbeddedFaces) -> PairScorer:
        return Cosine(replace(faces, embeddings=self(faces.embeddings)))


@dataclass(frozen=True)
class Comparisons:
    """Scored pairs. `scores` is (models, pairs) in float64; labels are (2, pairs), by face.

    groups: the fit's codes. `UNKNOWN`, which is −1, stands for a missing or an unseen group.
    numbers: NaN where one is missing.
    genuine: at fit only.
    drawn: we drew the pairs, so their share of genuine ones says nothing about the data.
    """

    scores: Tensor
    groups: Tensor
    numbers: dict[str, Tensor] = field(default_factory=dict)
    genuine: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.bool))
    drawn: bool = False

    @property
    def score(self) -> Tensor:
        return self.scores[0]

    @property
    def group(self) -> Tensor:
        """`UNKNOWN` across groups too, which picks a table's last row: keep the pooled there."""
        first, second = self.groups
        return torch.where(first == second, first, UNKNOWN)


class ScoreCalibrator(Calibrator):
    """Reads no embedding, so it works on score files too."""

    @property
    def needs(self) -> Needs:
        return Needs(groups_for_pairs=True)

    def fit_scores(self, pairs: Comparisons) -> list[str]:
        raise NotImplementedError

    def rescore(self, pairs: Comparisons) -> Tensor:
        raise NotImplementedError

    def fit(self, faces: EmbeddedFaces) -> list[str]:
        pairs, device = listed_or_drawn(faces, FITTING_PAIRS), faces.embeddings.device
        sides = torch.tensor(np.array([pairs.first, pairs.second]), device=device).long()
        compared = _Rescorer(self, faces).compare(pair_cosines(Cosine(faces).unit, *sides), sides)
        genuine = torch.tensor(pairs.genuine, device=device)
        return self.fit_scores(replace(compared, genuine=genuine, drawn=faces.pairs is None))

    def scorer(self, faces: EmbeddedFaces) -> PairScorer:
        return _Rescorer(self, faces)


class _Rescorer:
    def __init__(self, method: ScoreCalibrator, faces: EmbeddedFaces) -> None:
        self.method, self.cosine, self.groups = method, Cosine(faces), group_codes(faces)
        self.numbers = {
            name: as_numbers(faces.attributes[name]).to(self.groups.device)
            for name in method.needs.numbers
        }

    def compare(self, cosines: Tensor, sides: Tensor) -> Comparisons:
        numbers = {name: values[sides] for name, values in self.numbers.items()}
        return Comparisons(cosines.double().reshape(1, -1), self.groups[sides], numbers)

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        cosines = self.cosine.block(rows, columns)
        return self.method.rescore(self.compare(cosines, _grid(rows, columns))).view_as(cosines)

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        sides = torch.stack([first, second])
        return self.method.rescore(self.compare(self.cosine.pairs(first, second), sides))


class PairByPair:
    """The scorer of a method that has no faster way with a block than pair by pair."""

    def __init__(self, score: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.score = score

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.pairs(*_grid(rows, columns)).view(len(rows), len(columns))

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        parts = zip(first.split(PAIRS_AT_ONCE), second.split(PAIRS_AT_ONCE), strict=True)
        return torch.cat([self.score(*part) for part in parts])


def listed_or_drawn(faces: EmbeddedFaces, limit: int, seed: int = 0) -> Pairs:
    """Without a list, up to `limit` pairs of each kind in each group that the method is given."""
    if faces.pairs is not None:
        return faces.pairs
    assert faces.identity is not None
    person = faces.identity.codes
    return sample_pairs(members_by_group(person, faces.attributes.get(GROUP)), person, limit, seed)


def group_codes(faces: EmbeddedFaces) -> Tensor:
    """Each face's group as the fit numbered them, or `UNKNOWN`, on the embeddings' device."""
    labels, device = faces.attributes.get(GROUP), faces.embeddings.device
    if labels is None:
        return torch.full((len(faces.embeddings),), UNKNOWN, device=device)
    return torch.tensor(labels.codes, dtype=torch.long, device=device)


def as_numbers(labels: Labels) -> Tensor:
    return torch.tensor([*map(float, labels.names), np.nan], dtype=torch.float64)[labels.codes]


def _grid(rows: Tensor, columns: Tensor) -> Tensor:
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij")).flatten(1)
