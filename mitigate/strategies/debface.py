"""DebFace (Gong et al., ECCV 2020): identity and group as two parts that hide each other.

Follows the two-part setting for RFW in the authors' code, gongsixue/DebFace. As there, the encoder
descends the classifiers' losses, the discriminator's among them, as well as the confusions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mitigate.distributed import gather
from mitigate.models.stages import blank_features
from mitigate.strategies.base import Needs, Setup, Step
from mitigate.strategies.graded import Graded
from mitigate.strategies.group_classifiers import confusion, group_loss, with_fixed_weights


def batch_norm(size: int) -> nn.Module:
    """For layers that run only in training, on the global batch."""
    return nn.BatchNorm1d(size, track_running_stats=False)


class Discriminator(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.block = nn.Sequential(
            nn.Linear(size, size, bias=False),
            batch_norm(size),
            nn.PReLU(size),
            nn.Linear(size, size, bias=False),
            batch_norm(size),
        )
        self.verdict = nn.Sequential(nn.PReLU(size), nn.Linear(size, 2, bias=False), batch_norm(2))

    def forward(self, parts: Tensor) -> Tensor:
        return self.verdict(parts + self.block(parts))


class DebFace(Graded):
    """The identity part is the encoder's embedding. The group part is dropped after training."""

    needs = Needs(groups=True)

    def build(self, setup: Setup) -> None:
        size = setup.encoder.spec.embedding_size
        self.group_neck = nn.Linear(blank_features(setup.encoder).numel(), size, bias=False)
        self.group_norm = batch_norm(size)
        self.classifier = nn.Linear(size, len(setup.group_sizes))
        self.discriminator = Discriminator(2 * size)

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        features = step.features.flatten(1).to(step.unit.dtype)
        group_part = self.group_norm(gather(self.group_neck(features)))
        identity_part = gather(step.embeddings)
        # Batches are shuffled, but a person's faces are neighbours: take a stranger from far away.
        strangers = group_part.roll(len(group_part) // 2, dims=0)
        pairs = torch.cat([torch.cat([part, identity_part], 1) for part in (group_part, strangers)])
        belong_together = torch.arange(len(pairs), device=pairs.device) < len(group_part)
        centres = functional.normalize(step.head.centres.detach(), dim=1)
        identity_logits = step.head.scale * functional.normalize(group_part, dim=1) @ centres.T
        terms = {
            "group": group_loss(self.classifier(group_part), gather(step.batch.group)),
            "dependence": functional.cross_entropy(
                self.discriminator(pairs), belong_together.long()
            ),
            "group_confusion": confusion(with_fixed_weights(self.classifier, identity_part)),
            "identity_confusion": confusion(identity_logits),
            "dependence_confusion": confusion(with_fixed_weights(self.discriminator, pairs)),
        }
        return {name: self.strength * term for name, term in terms.items()}
