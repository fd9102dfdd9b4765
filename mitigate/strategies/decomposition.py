"""Decomposition of frozen embeddings, after Georgopoulos et al. (2020), from a description.

Two low-rank linear parts add up to the embedding. One serves to tell people apart and is kept; the
other takes the group. The ranks, the terms' weights and the optimiser are ours.
"""

import math

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from datamodules.errors import InputError
from mitigate.models.adapter import Adapter
from mitigate.models.encoder import Encoder
from mitigate.strategies.added_layers import AddedLayers
from mitigate.strategies.base import Epoch, Needs, Setup, Stage, Step
from mitigate.strategies.group_classifiers import group_loss, with_fixed_weights
from mitigate.strategies.last_layer import check_one_embedding


class LowRank(nn.Module):
    """Coordinates in a basis, then back. It starts as the projection on the `basis` columns."""

    def __init__(self, basis: Tensor) -> None:
        super().__init__()
        self.basis, self.coordinates = (nn.Parameter(basis.contiguous().clone()) for _ in range(2))

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.coordinates @ self.basis.T


class IdentityPart(Adapter):
    """Until its stage begins, it hands on the whole embedding."""

    kind = "decomposition"

    def __init__(self, base: Encoder, rank: int) -> None:
        super().__init__(base, rank=rank)
        self.part = LowRank(torch.eye(base.spec.embedding_size, rank))
        self.begun = nn.Buffer(torch.tensor(False))

    def neck(self, features: Tensor) -> Tensor:
        whole = self.base.neck(features)
        with torch.autocast(whole.device.type, enabled=False):
            return torch.where(self.begun, self.part(whole), whole)


class Decomposition(AddedLayers):
    """`group_rank` is how many dimensions the group takes: by default, one less than the groups."""

    needs = Needs(groups=True, last=True)
    stage_name = IdentityPart.kind

    group_rank: PositiveInt | None = None
    reconstruction_weight: NonNegativeFloat = 1.0
    entropy_weight: NonNegativeFloat = 1.0
    orthogonality_weight: NonNegativeFloat = 1.0

    def adapt(self, setup: Setup) -> Encoder:
        if not self.epochs:
            return setup.encoder
        check_one_embedding(self.stage_name, setup.encoder)
        size = setup.encoder.spec.embedding_size
        if (rank := self._group_rank(setup)) >= size:
            raise InputError(
                f"decomposition gives the group {rank} of the embedding's {size} dimensions, "
                "which leaves none for identity: lower strategy.decomposition.group_rank."
            )
        return IdentityPart(setup.encoder, size - rank)

    def build(self, setup: Setup) -> None:
        size, groups = setup.encoder.spec.embedding_size, len(setup.group_sizes)
        self.group_part = LowRank(torch.eye(size)[:, -self._group_rank(setup) :])
        self.classifier, self.adversary = nn.Linear(size, groups), nn.Linear(size, groups)

    def frozen(self, stage: Stage, setup: Setup) -> list[nn.Module]:
        if not self.epochs:
            return []
        part = IdentityPart.within(setup.encoder).part
        if not self.acts_in(stage):
            return [part]
        return [layer for layer in setup.encoder.modules() if part not in layer.modules()]

    def start_epoch(self, epoch: Epoch) -> None:
        IdentityPart.within(epoch.encoder).begun.fill_(True)

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        adapter = IdentityPart.within(step.encoder)
        whole = adapter.base.neck(step.features.to(step.unit.dtype))
        return self.split_losses(whole, step.batch.group, adapter.part)

    def split_losses(self, whole: Tensor, group: Tensor, kept: LowRank) -> dict[str, Tensor]:
        """The loop adds the identity loss of the kept part."""
        whole = functional.normalize(whole, dim=1) * math.sqrt(whole.shape[1])
        identity_part, group_part = kept(whole), self.group_part(whole)
        guess = with_fixed_weights(self.adversary, identity_part).log_softmax(1)
        certainty = math.log(guess.shape[1]) + (guess.exp() * guess).sum(1).mean()
        missing = functional.mse_loss(identity_part + group_part, whole)
        overlap = (kept.basis.T @ self.group_part.basis).square().sum()
        return {
            "reconstruction": self.reconstruction_weight * missing,
            "group": group_loss(self.classifier(group_part), group),
            "adversary": group_loss(self.adversary(identity_part.detach()), group),
            "entropy": self.entropy_weight * certainty,
            "orthogonality": self.orthogonality_weight * overlap,
        }

    def _group_rank(self, setup: Setup) -> int:
        return self.group_rank or len(setup.group_sizes) - 1
