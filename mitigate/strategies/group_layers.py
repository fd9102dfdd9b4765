"""GAC's layers, whose weights depend on each face's group. All start as the plain network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mitigate.models.stages import Carrier

BLOCKS_PER_GROUP = 2


class GroupGate(nn.Module):
    """Channel attention: a sigmoid per group and channel, doubled so that it starts at 1."""

    def __init__(self, channels: int, groups: int, group: Carrier[Tensor]) -> None:
        super().__init__()
        self.logits, self.group = nn.Parameter(torch.zeros(groups, channels)), group

    def forward(self, maps: Tensor) -> Tensor:
        assert self.group.value is not None
        gates = 2 * functional.embedding(self.group.value, self.logits).sigmoid()
        return maps * gates[:, :, None, None].to(maps.dtype)

    def after(self, _layer: nn.Module, _inputs: object, maps: Tensor) -> Tensor:
        return self(maps)


class KernelMasks(nn.Module):
    """One mask a group, shared by all output channels: 1 + `gain` × its offset.

    Weight decay thus draws a layer to its plain kernel. A mask is far larger than a kernel's
    weights, and without a gain the optimiser's steps would hardly move it.
    """

    def __init__(self, shape: torch.Size, groups: int, gain: float) -> None:
        super().__init__()
        self.offsets, self.gain = nn.Parameter(torch.zeros(groups, shape.numel())), gain
        self.merged = nn.Buffer(torch.tensor(False))

    def forward(self) -> Tensor:
        return 1 + self.gain * torch.where(self.merged, self.offsets.mean(0), self.offsets)

    def similarity(self) -> Tensor:
        """The mean cosine between two groups' offsets. That of the masks would stay near 1."""
        unit = functional.normalize(self.offsets.detach(), dim=1)
        first, second = torch.triu_indices(len(unit), len(unit), 1, device=unit.device)
        return (unit[first] * unit[second]).sum(1).mean()


class GroupConvolution(nn.Module):
    """Convolves each face with the kernel times its group's mask, in static shapes."""

    def __init__(self, plain: nn.Conv2d, groups: int, gain: float, group: Carrier[Tensor]) -> None:
        super().__init__()
        self.plain, self.group = plain, group
        self.masks = KernelMasks(plain.weight.shape[1:], groups, gain)

    def forward(self, maps: Tensor) -> Tensor:
        group, masks = self.group.value, self.masks()
        assert group is not None
        if self.training:
            sources, places, owners = into_blocks(group, len(masks))
            blocks = _rows(maps, sources).chunk(len(owners))
            outputs = map(self._convolve, blocks, masks.index_select(0, owners), strict=True)
            return _rows(torch.cat(list(outputs)), places)
        # Every kernel on every face is slower, but exports with a free batch size.
        output = self._convolve(maps, masks[0])
        for code in range(1, len(masks)):
            chosen = (group == code)[:, None, None, None]
            output = torch.where(chosen, self._convolve(maps, masks[code]), output)
        return output

    def _convolve(self, maps: Tensor, mask: Tensor) -> Tensor:
        plain = self.plain
        kernel = plain.weight * mask.view(plain.weight.shape[1:])
        return functional.conv2d(
            maps, kernel, plain.bias, plain.stride, plain.padding, plain.dilation, plain.groups
        )


def into_blocks(group: Tensor, groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """Deal faces into equal blocks of one group each, as many as the worst mix of groups needs.

    Gives the face in each place (the first face fills spare ones), the place of each face, and
    each block's group. There are at most 1.5 times as many places as faces, rounding aside.
    """
    faces = len(group)
    size = max(faces // (BLOCKS_PER_GROUP * groups), 1)
    blocks = (faces + groups * (size - 1)) // size
    members = (group[:, None] == torch.arange(groups, device=group.device)).long()
    needed = (members.sum(0) + size - 1) // size
    first_place = size * (needed.cumsum(0) - needed)
    places = (members * (first_place + members.cumsum(0) - 1)).sum(1)
    numbers = torch.arange(faces, device=group.device)
    sources = group.new_zeros(blocks * size).scatter(0, places, numbers)
    return sources, places, group.index_select(0, sources[::size])


def _rows(maps: Tensor, rows: Tensor) -> Tensor:
    """Keeps the channels last in memory, where convolutions are fastest."""
    return maps.movedim(1, -1).index_select(0, rows).movedim(-1, 1)
