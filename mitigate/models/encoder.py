"""What every face encoder offers, and the plain data that rebuilds one."""

from typing import Annotated

from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from mitigate.configurable import STRICT


@dataclass(frozen=True, config=STRICT)
class EncoderSpec:
    """`name` is an IResNet, `small_cnn` or a timm model; `width` sizes the first two."""

    name: str
    image_size: PositiveInt = 112
    embedding_size: PositiveInt = 512
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    width: PositiveInt = 64


class Encoder(nn.Module):
    """Aligned RGB faces in [-1, 1], (batch, 3, size, size), to embeddings (not normalised)."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.spec = spec
        self.image_size = spec.image_size

    def trunk(self, images: Tensor) -> Tensor:
        """The last feature map, or a transformer's tokens."""
        raise NotImplementedError

    def neck(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.neck(self.trunk(images))
