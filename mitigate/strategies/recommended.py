"""Our own recipe, chosen by cross-validation. docs/study.md gives what each part does."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.holdout import FEWEST_PEOPLE, some_rows_of
from mitigate.distributed import copy_from_first_rank, gather
from mitigate.models.adapter import Adapter
from mitigate.models.encoder import Encoder
from mitigate.strategies.base import Epoch, Needs, Setup, Stage, Step, Strategy
from mitigate.strategies.centring import even_centre
from mitigate.strategies.last_layer import check_one_embedding
from mitigate.strategies.plan import main_index

# The centre is fitted on all pairs of at most so many.
PEOPLE_PER_GROUP, FACES_PER_PERSON = 1000, 4


class Recentred(Adapter):
    kind = "recommended"

    def __init__(self, base: Encoder) -> None:
        super().__init__(base)
        self.centre = nn.Buffer(torch.zeros(base.spec.embedding_size))

    def neck(self, features: Tensor) -> Tensor:
        embeddings = self.base.neck(features)
        # A later stage goes on with a head that was trained round the old centre.
        return embeddings if self.training else embeddings - self.centre


class MirrorMean(nn.Module):
    """Audits score this mean, in which a group's offset weighs more than in one view."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return (self.encoder(images) + self.encoder(images.flip(3))) / 2


class Recommended(Strategy):
    needs = Needs(groups=True, main_stage=True, last=True)

    decorrelation: NonNegativeFloat = 0.1
    recentre: bool = True
    fmr: Annotated[float, Field(gt=0, le=0.1)] = 0.01
    fewest_people: Annotated[int, Field(ge=FEWEST_PEOPLE)] = 10

    def adapt(self, setup: Setup) -> Encoder:
        return Recentred(setup.encoder) if self.recentre else setup.encoder

    def build(self, setup: Setup) -> None:
        if self.recentre:
            check_one_embedding(Recentred.kind, setup.encoder)
            self.samples = self._sample_groups(setup)

    def plan(self, stages: list[Stage], setup: Setup) -> list[Stage]:
        # A centre from before the main stage would only shift what other methods measure.
        self.recentred = {stage.name for stage in stages[main_index(stages) :]}
        return stages

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        if not self.decorrelation:
            return {}
        columns = functional.normalize(gather(step.embeddings), dim=0)
        squares = (columns.T @ columns).square()
        between = (squares.sum() - squares.trace()) / len(squares)
        return {"decorrelation": self.decorrelation * between}

    def end_epoch(self, epoch: Epoch) -> None:
        if not (self.recentre and epoch.ends_stage and epoch.stage.name in self.recentred):
            return
        layer, groups = Recentred.within(epoch.encoder), []
        for faces in self.samples:
            assert faces.identity is not None
            embeddings = epoch.apply(MirrorMean(layer.base), faces)
            groups.append((embeddings, torch.tensor(faces.identity.codes).to(embeddings.device)))
        layer.centre.copy_(even_centre(groups, self.fmr))
        copy_from_first_rank([layer.centre])

    def _sample_groups(self, setup: Setup) -> list[Faces]:
        samples = []
        for code, name in enumerate(setup.faces.group.names):
            members = setup.faces.select(np.flatnonzero(setup.faces.group.codes == code))
            assert members.identity is not None
            people = np.random.default_rng(0).permutation(np.unique(members.identity.codes))
            if len(people) < self.fewest_people:
                setup.notes.append(f"{name} has too few people to count in placing the centre.")
                continue
            rows = some_rows_of(members.identity, people[:PEOPLE_PER_GROUP], FACES_PER_PERSON)
            samples.append(members.select(rows))
        if len(samples) < 2:
            raise InputError(
                f"recommended needs two groups with {self.fewest_people} or more training people "
                "each: add people, or lower strategy.recommended.fewest_people."
            )
        return samples
