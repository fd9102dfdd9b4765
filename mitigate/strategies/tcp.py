"""The threshold consistency penalty of OneFace, after Liu et al. (ECCV 2022), from a description.

Faces are divided into domains without labels. A face's loss is weighted by the threshold that
its domain needs for a low false match rate, over the threshold that all faces need.
"""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from mitigate.distributed import gather
from mitigate.strategies.base import Epoch, Setup, Step
from mitigate.strategies.graded import Graded

HIDDEN_SIZE = 128
NOBODY = -1
FALSE_MATCHES_PER_DOMAIN = 10
# The ratio of two thresholds means nothing near or below zero.
LOWEST_THRESHOLD = 0.05
# Older embeddings than this share of an epoch come from too different a model.
LONGEST_QUEUE = 0.25


class Tcp(Graded):
    """The rate is `lowest_fmr`, or the lowest that a batch against the queue can resolve."""

    domains: Annotated[int, Field(ge=2)] = 8
    lowest_fmr: Annotated[float, Field(gt=0, le=0.1)] = 1e-4
    queue_size: PositiveInt = 4096

    def build(self, setup: Setup) -> None:
        size = setup.encoder.spec.embedding_size
        self.divider = nn.Sequential(
            nn.Linear(size, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, self.domains)
        )
        length = min(self.queue_size, math.ceil(LONGEST_QUEUE * len(setup.faces)))
        self.queue = nn.Buffer(torch.zeros(length, size))
        self.queue_identity = nn.Buffer(torch.full((length,), NOBODY))
        self.faces_seen = nn.Buffer(torch.zeros(self.domains, dtype=torch.long))
        self.weight_given = nn.Buffer(torch.zeros(self.domains))
        pairs_per_domain = setup.batch_size * length / self.domains
        self.fmr = min(max(self.lowest_fmr, FALSE_MATCHES_PER_DOMAIN / pairs_per_domain), 0.5)
        if self.strength:
            setup.notes.append(f"TCP compares thresholds at a false match rate of {self.fmr:.2g}.")

    def start_epoch(self, epoch: Epoch) -> None:
        self.faces_seen.zero_()
        self.weight_given.zero_()

    @torch.no_grad()
    def weights(self, step: Step) -> Tensor:
        _, own_domain = self.divide(step)
        unit, identity, domain = map(gather, (step.unit, step.batch.identity, own_domain))
        for queue, newest in ((self.queue, unit), (self.queue_identity, identity)):
            queue.copy_(torch.cat([newest, queue])[: len(queue)])

        members = domain == torch.arange(self.domains, device=domain.device)[:, None]
        sets = torch.cat([members, members.any(0, keepdim=True)])
        impostors = (identity[:, None] != self.queue_identity) & (self.queue_identity != NOBODY)
        levels = thresholds(unit @ self.queue.T, impostors, sets, self.fmr)
        ratios = levels[:-1].clamp_min(LOWEST_THRESHOLD) / levels[-1].clamp_min(LOWEST_THRESHOLD)
        weights = ratios.where(levels[:-1].isfinite(), 1) ** self.strength

        self.faces_seen.add_(members.sum(1))
        self.weight_given.add_(members.sum(1) * weights)
        return weights[own_domain]

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        return {"domain": functional.cross_entropy(*self.divide(step))}

    def divide(self, step: Step) -> tuple[Tensor, Tensor]:
        """Logits, and each face's domain: the one most above its mean probability in the batch.

        Trained on its own most probable answer, the divider would end with a single domain.
        """
        logits = self.divider(step.unit.detach() * math.sqrt(step.unit.shape[1]))
        chances = logits.detach().softmax(1)
        return logits, (chances - gather(chances).mean(0)).argmax(1)

    def measurements(self) -> dict[str, float]:
        shares = self.faces_seen / self.faces_seen.sum().clamp_min(1)
        weights = (self.weight_given / self.faces_seen).nan_to_num(1)
        return {
            "largest_domain": float(shares.max()),
            "lowest_weight": float(weights.min()),
            "highest_weight": float(weights.max()),
        }


def thresholds(scores: Tensor, impostors: Tensor, sets: Tensor, fmr: float) -> Tensor:
    """For each set of rows, its ⌈fmr × impostors⌉-th highest impostor score; −∞ if it has none."""
    # No set looks deeper than this, which fixes the shapes and spares a host sync.
    depth = math.ceil(fmr * scores.numel())
    shortlist = scores.masked_fill(~impostors, -torch.inf).topk(min(depth, scores.shape[1])).values
    highest = shortlist.where(sets[..., None], -torch.inf).flatten(1).topk(depth).values
    pairs = (sets * impostors.sum(1)).sum(1, keepdim=True)
    return highest.gather(1, (fmr * pairs).ceil().long().clamp(1, depth) - 1).flatten()
