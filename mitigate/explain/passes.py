"""The forward passes that Score-CAM adds to an evaluation, shared between the ranks."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from datamodules.batches import load_batches, network_input
from datamodules.faces import Faces
from datamodules.labels import Indices
from mitigate.distributed import gather_objects, own_batches
from mitigate.explain.layers import Layer
from mitigate.explain.score_cam import Seen
from mitigate.scoring.embed import EmbedSettings, evaluating

# A CPU is fastest on masked batches whose pixels, times the layer's channels, stay below this.
CPU_BATCH_VALUES = 2**25


@dataclass(frozen=True)
class Passes:
    encoder: nn.Module
    layer: Layer
    settings: EmbedSettings
    masked_in_bfloat16: bool

    @property
    def batch_size(self) -> int:
        """Of masked faces."""
        if self.settings.device.type != "cpu":
            return self.settings.batch_size
        in_cache = CPU_BATCH_VALUES // (self.layer.channels * self.settings.image_size**2)
        return min(max(in_cache, 2), self.settings.batch_size)

    def masked(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.masked_in_bfloat16):
            return self.encoder(images).float()

    def visit(
        self,
        faces: Faces,
        rows: Indices,
        faces_at_once: int,
        work: Callable[[Indices, Seen], tuple[Tensor, ...]],
    ) -> list[Tensor]:
        """Join the results of `work` on each batch of `rows`."""
        own = own_batches(rows, faces_at_once)
        device, parts = self.settings.device, []
        with evaluating(self.encoder, self.settings):
            for batch in load_batches(faces, own, self.settings.image_size):
                seen = self.layer.see(self.encoder, network_input(batch.image.to(device)))
                parts.append([value.cpu() for value in work(batch.index.numpy(), seen)])
        every = [part for shard in gather_objects(parts) for part in shard]
        return [torch.cat(column).to(device) for column in zip(*every, strict=True)]
