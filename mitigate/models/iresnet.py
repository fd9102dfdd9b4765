"""IResNet (Duta et al. 2020), as ArcFace uses it. The names are those of insightface's weights."""

import math

import torch
from torch import Tensor, nn

from datamodules.errors import InputError
from mitigate.models.encoder import Encoder, EncoderSpec
from mitigate.models.prelu import PReLU

BLOCKS = {
    "iresnet18": (2, 2, 2, 2),
    "iresnet34": (3, 4, 6, 3),
    "iresnet50": (3, 4, 14, 3),
    "iresnet100": (3, 13, 30, 3),
}
# With fewer channels than a vector holds, oneDNN's strided 1×1 convolution writes past its
# workspace, and a CPU's training crashes, hangs or gets wrong gradients (oneDNN issue 6035).
MIN_WIDTH = 16


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.normal_(layer.weight, std=0.1)
    return layer


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = convolution(inputs, outputs)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.prelu = PReLU(outputs)
        self.conv2 = convolution(outputs, outputs, stride=stride)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                convolution(inputs, outputs, kernel=1, stride=stride), nn.BatchNorm2d(outputs)
            )

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(features))))
        return self.bn3(self.conv2(hidden)) + self.downsample(features)


def stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    rest = (Block(outputs, outputs, stride=1) for _ in range(blocks - 1))
    return nn.Sequential(Block(inputs, outputs, stride=2), *rest)


class FlatNeckEncoder(Encoder):
    """Projects the whole last map, not its average: on aligned faces, position carries identity."""

    def add_neck(self, channels: int, side: int) -> None:
        self.bn2 = nn.BatchNorm2d(channels)
        self.dropout = nn.Dropout(self.spec.dropout)
        self.fc = nn.Linear(channels * side * side, self.spec.embedding_size)
        self.features = nn.BatchNorm1d(self.spec.embedding_size)
        self.features.weight.requires_grad_(False)

    def neck(self, features: Tensor) -> Tensor:
        projected = self.fc(self.dropout(self.bn2(features).flatten(1)))
        return self.features(projected.to(torch.promote_types(projected.dtype, torch.float32)))


class IResNet(FlatNeckEncoder):
    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        width, blocks = spec.width, BLOCKS[spec.name]
        if width < MIN_WIDTH:
            raise InputError(f"{spec.name} needs a width of {MIN_WIDTH} or more, not {width}.")
        self.conv1 = convolution(3, width)
        self.bn1 = nn.BatchNorm2d(width)
        self.prelu = PReLU(width)
        self.layer1 = stage(width, width, blocks[0])
        self.layer2 = stage(width, 2 * width, blocks[1])
        self.layer3 = stage(2 * width, 4 * width, blocks[2])
        self.layer4 = stage(4 * width, 8 * width, blocks[3])
        self.add_neck(8 * width, math.ceil(spec.image_size / 16))

    def stage_ends(self) -> list[nn.Module]:
        return [self.prelu, self.layer1, self.layer2, self.layer3, self.layer4]

    def trunk(self, images: Tensor) -> Tensor:
        stem = self.prelu(self.bn1(self.conv1(images)))
        return self.layer4(self.layer3(self.layer2(self.layer1(stem))))
