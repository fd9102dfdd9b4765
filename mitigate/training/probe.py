"""How much of the group a fresh classifier can still read from embeddings.

An adversary that was fooled in training proves nothing: another may succeed where it failed.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.labels import UNKNOWN
from mitigate.scoring.embedded import EmbeddedFaces

HIDDEN_SIZE = 64
STEPS = 100


def probe_groups(fit: EmbeddedFaces, test: EmbeddedFaces) -> dict[str, float]:
    """Fit on some people, test on others. Accuracy is the mean over the groups that both have."""
    (known, known_group), (unseen, unseen_group) = _labelled(fit), _labelled(test)
    groups = sorted(set(known_group.tolist()) & set(unseen_group.tolist()))
    if len(groups) < 2:
        return {"probe_accuracy": math.nan, "probe_chance": math.nan}
    std, mean = torch.std_mean(known, dim=0)
    known, unseen = ((unit - mean) / std.clamp_min(1e-6) for unit in (known, unseen))
    sizes = torch.bincount(known_group).clamp_min(1)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        probe = nn.Sequential(
            nn.Linear(known.shape[1], HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, len(sizes))
        )
        optimizer = torch.optim.Adam(probe.parameters(), lr=1e-2, weight_decay=1e-3)
        for _ in range(STEPS):
            optimizer.zero_grad()
            functional.cross_entropy(probe(known), known_group, weight=1 / sizes).backward()
            optimizer.step()
    right = (probe(unseen).argmax(1) == unseen_group).float()
    recalls = [right[unseen_group == group].mean().item() for group in groups]
    return {"probe_accuracy": sum(recalls) / len(groups), "probe_chance": 1 / len(groups)}


def _labelled(faces: EmbeddedFaces) -> tuple[Tensor, Tensor]:
    group = torch.tensor(next(iter(faces.attributes.values())).codes, dtype=torch.long)
    unit = functional.normalize(faces.embeddings.cpu(), dim=1)
    return unit[group != UNKNOWN], group[group != UNKNOWN]
