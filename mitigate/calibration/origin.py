"""What a calibrator remembers of the model that it was fitted for, so as to refuse another's."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.errors import InputError
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.scoring.embed import EmbedSettings, evaluating
from mitigate.scoring.embedded import EmbeddedFaces

MOST_FACES = 1024
# So many people stand behind each stored direction that it shows none of them.
MOST_DIRECTIONS, PEOPLE_PER_DIRECTION = 32, 8
# Where nobody is named, this many faces are taken for one person's.
FACES_PER_PERSON = 10
# Another model keeps none of the lead over chance. Another population keeps some: LFW's men keep
# a quarter of its women's.
OTHER_MODEL, OTHER_POPULATION, STANDARD_ERRORS = 0.1, 0.25, 3
# Export and half precision move a signature by less than this.
SAME_SIGNATURE = 0.99
REMEDY = "Fit it again on this model's output, with mitigate calibrate."


@dataclass(frozen=True)
class Space:
    """A model's embeddings favour some directions, and another model's favour others.

    share, spread: the mean and deviation of the squared length that new people have along them.
    """

    directions: Tensor
    share: float
    spread: float

    @classmethod
    def of(cls, faces: EmbeddedFaces) -> Space | None:
        """None if the faces are too few, or too evenly spread, to tell models apart by."""
        unit, people = _one_face_each(faces)
        size = unit.shape[1]
        count = min(MOST_DIRECTIONS, size // 4, people // (2 * PEOPLE_PER_DIRECTION))
        if not count:
            return None
        known, new = unit.tensor_split(2)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            directions = torch.svd_lowrank(known, count)[2].contiguous()
        shares = (new @ directions).square().sum(1)
        space = cls(directions, float(shares.mean()), float(shares.std()))
        clear = OTHER_POPULATION * (space.share - count / size) > space._error(people // 2)
        return space if clear else None

    def check(self, faces: EmbeddedFaces) -> None:
        unit, people = _one_face_each(faces)
        chance = self.directions.shape[1] / unit.shape[1]
        share = float((unit @ self.directions).square().sum(1).mean())
        lead, noise = self.share - chance, STANDARD_ERRORS * self._error(people)
        if share - chance < min(OTHER_MODEL * lead, OTHER_POPULATION * lead - noise):
            raise InputError(
                "these embeddings seem to come from another model than the calibrator's: "
                f"{share:.0%} of their energy lies along that model's main directions, where its "
                f"own have {self.share:.0%} and an unrelated model's about {chance:.0%}. {REMEDY} "
                "If the model is the same, add check_model=false."
            )

    def _error(self, people: int) -> float:
        return self.spread / math.sqrt(people)


@dataclass(frozen=True)
class Scale:
    """The range of one model's scores."""

    low: float
    high: float
    negated_distances: bool = False

    @classmethod
    def of(cls, pairs: ScoredPairs) -> Scale:
        return cls(float(np.min(pairs.score)), float(np.max(pairs.score)), pairs.negated_distances)

    @property
    def cosines(self) -> bool:
        return max(-self.low, self.high) <= 1 + 1e-5

    def check(self, other: Scale) -> None:
        if other.negated_distances != self.negated_distances:
            kinds = ("similarities", "distances")
            raise InputError(
                f"the calibrator was fitted on {kinds[self.negated_distances]}, and these are "
                f"{kinds[other.negated_distances]}. {REMEDY}"
            )
        width = self.high - self.low
        beyond = other.low < self.low - 2 * width or other.high > self.high + 2 * width
        # Cosines have a range, but need not fill it.
        if (not self.cosines) if other is COSINES else beyond:
            raise InputError(
                f"the calibrator was fitted on scores from {self.low:.3g} to {self.high:.3g}, and "
                f"these run from {other.low:.3g} to {other.high:.3g}. {REMEDY} If the model is the "
                "same, add check_model=false."
            )


COSINES = Scale(-1, 1)


def signature(encoder: nn.Module, settings: EmbedSettings) -> Tensor:
    """Its unit embeddings of two fixed patterns, which outlast a change of file format."""
    coarse = torch.arange(2 * 3 * 8 * 8, dtype=torch.float64).square().sin().float()
    images = functional.interpolate(coarse.view(2, 3, 8, 8), settings.image_size, mode="bilinear")
    with evaluating(encoder, settings):
        return functional.normalize(encoder(images.to(settings.device)).float().cpu())


def check_signature(known: Tensor, found: Tensor) -> None:
    if known.shape != found.shape or (known * found).sum(1).min() < SAME_SIGNATURE:
        raise InputError(
            f"the calibrator was fitted for another model, or other pixel settings. {REMEDY} To "
            "use it all the same, add check_model=false."
        )


def _one_face_each(faces: EmbeddedFaces) -> tuple[Tensor, int]:
    """Unit embeddings in a random order, and about how many people they show."""
    rows = np.random.default_rng(0).permutation(len(faces.embeddings))
    if faces.identity is not None:
        rows = rows[np.sort(np.unique(faces.identity.codes[rows], return_index=True)[1])]
    people = len(rows) if faces.identity is not None else -(-len(rows) // FACES_PER_PERSON)
    unit = functional.normalize(faces.embeddings[torch.tensor(rows[:MOST_FACES])].cpu().float())
    return unit, min(people, MOST_FACES)
