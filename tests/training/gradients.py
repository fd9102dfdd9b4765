"""One step of a strategy in float64, to compare across processes and devices."""

from functools import partial

import numpy as np
import torch
from torch import nn

from datamodules.batches import Batch, Batches, network_input
from datamodules.sampling import Sampler
from mitigate.distributed import rank, world_size
from mitigate.models.heads import AdaFace
from mitigate.strategies.base import Rehearsal
from mitigate.training.freezing import frozen
from tests import tiny


class Loss(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, batch):
        return sum(self.module.losses(network_input(batch.image).double(), batch, 0.5).values())


def loss_and_gradients(name, device="cpu"):
    """The global batch is sorted by group, so that each rank's half lacks two of them."""
    module = tiny.module(name, head=AdaFace(scale=16, momentum=0.5)).to(device, torch.double)
    module.encoder.eval()
    module.progress.position.stage = max(i for i, one in enumerate(module.stages) if not one.task)
    rows = Sampler(1, images_per_identity=2).draw(module.faces, 16, np.random.default_rng(0))[0]
    rows = rows[np.argsort(module.faces.group.codes[rows])]
    batch = Batches(module.faces, 16)[np.split(rows, world_size())[rank()]]
    batch = Batch(*(column.to(device) for column in batch))
    assert len(batch.group.unique()) == 4 // world_size()
    if name == "mbn":
        loss = partial(module.rehearse, network_input(batch.image).double(), batch, 0.5)
        module.strategies[name].every = 1
        module.strategies[name].prepare(Rehearsal(0, 0, 0.1, module.feedback, module.encoder, loss))
    if name == "rl_rbn":
        module.strategies[name].level.copy_(torch.arange(4))
    if name == "inv_reg":
        module.strategies[name].partitions[0] = torch.arange(len(module.head.centres)) % 2
    if name == "feature_transfer":
        module.progress.position.stage = 1
        module.strategies[name].centres.copy_(module.head.centres.detach())
        module.strategies[name].projector.copy_(torch.eye(16))
        module.strategies[name].lends[::2] = False
    torch.manual_seed(0)
    with frozen(module, module.resting()):
        model = Loss(module)
        if world_size() > 1:
            model = nn.parallel.DistributedDataParallel(model)
        loss = model(batch)
        loss.backward()
    module.progress.add({"loss": loss})
    gradients = {key: p.grad for key, p in module.named_parameters() if p.grad is not None}
    return gradients | {"loss": torch.tensor(module.progress.mean_losses()["loss"])}
