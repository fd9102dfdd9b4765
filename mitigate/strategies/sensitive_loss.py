"""Sensitive Loss, after Serna et al. (Artificial Intelligence 2022), from a description.

One dense layer on a frozen network learns from the triplets that break a margin. Batches hold
equally many people of each group, so the groups that are served worst supply most of those.
"""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from datamodules.errors import InputError
from datamodules.sampling import Sampler
from mitigate.distributed import gather
from mitigate.models.adapter import Adapter
from mitigate.models.encoder import Encoder
from mitigate.strategies.added_layers import AddedLayers
from mitigate.strategies.base import Epoch, Needs, Setup, Stage, Step
from mitigate.strategies.contrast import batch_pairs
from mitigate.strategies.last_layer import check_one_embedding, silent_linear


class DenseLayer(Adapter):
    kind = "sensitive_loss"

    def __init__(self, base: Encoder, dropout: float) -> None:
        super().__init__(base, dropout=dropout)
        self.dropout = nn.Dropout(dropout)
        self.change = silent_linear(base.spec.embedding_size)

    def neck(self, features: Tensor) -> Tensor:
        embeddings = self.dropout(self.base.neck(features))
        return embeddings + self.change(embeddings)


class SensitiveLoss(AddedLayers):
    """`triplet_margin` is in squared distance. `restricted` keeps a triplet within one group."""

    needs = Needs(groups=True, mates=True, last=True)
    stage_name = DenseLayer.kind

    restricted: bool = True
    triplet_margin: PositiveFloat = 0.2
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    images_per_identity: Annotated[int, Field(ge=2)] = 4

    def adapt(self, setup: Setup) -> Encoder:
        return DenseLayer(setup.encoder, self.dropout) if self.epochs else setup.encoder

    def build(self, setup: Setup) -> None:
        if self.epochs:
            check_one_embedding(self.stage_name, setup.encoder)
            groups = int(setup.group_sizes.count_nonzero()) if self.restricted else 1
            if setup.batch_size < (least := 2 * groups * self.images_per_identity):
                raise InputError(
                    f"sensitive_loss finds too few triplets in a batch of {setup.batch_size}: "
                    f"raise batch_size to {least}, or lower its images_per_identity."
                )
        self.names = setup.faces.group.names
        self.triplets = nn.Buffer(torch.zeros(len(self.names), dtype=torch.long))

    def sampler(self) -> Sampler:
        return Sampler(1, by_identity=True, images_per_identity=self.images_per_identity)

    def frozen(self, stage: Stage, setup: Setup) -> list[nn.Module]:
        if not self.epochs:
            return []
        layer = DenseLayer.within(setup.encoder)
        return [layer.base, setup.head] if self.acts_in(stage) else [layer.dropout, layer.change]

    def start_epoch(self, epoch: Epoch) -> None:
        self.triplets.zero_()

    def weights(self, step: Step) -> float:
        """The stage learns from its triplets alone."""
        return 0.0

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        pairs, index = batch_pairs(step), gather(step.batch.index)
        # An image drawn twice is no genuine pair.
        mates = pairs.mates & (index[:, None] != index)
        negatives = pairs.strangers & pairs.same_group if self.restricted else pairs.strangers
        # Naming each anchor's few mates first makes the triplets batch × K × batch.
        positives = pairs.cosines.masked_fill(~mates, torch.inf)
        positives = positives.topk(self.images_per_identity - 1, largest=False).values
        excess = self.triplet_margin + 2 * (pairs.cosines[:, None] - positives[..., None])
        broken = (excess > 0) & negatives[:, None]
        self.triplets.index_add_(0, pairs.group, broken.sum((1, 2)))
        # One mean for all: a mean per group would give each the same say again.
        return {"triplet": excess.where(broken, 0).sum() / broken.sum().clamp_min(1)}

    def measurements(self) -> dict[str, float]:
        shares = (self.triplets / self.triplets.sum().clamp_min(1)).tolist()
        return {f"triplets/{name}": share for name, share in zip(self.names, shares, strict=True)}
