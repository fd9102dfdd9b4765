"""What every face encoder offers, and the plain data that rebuilds one."""

from dataclasses import dataclass

from torch import Tensor, nn

from datamodules.errors import InputError


@dataclass(frozen=True)
class EncoderSpec:
    """`name` is an IResNet, `small_cnn` or a timm model; `width` sizes the first two."""

    name: str
    image_size: int = 112
    embedding_size: int = 512
    dropout: float = 0.0
    width: int = 64

    def __post_init__(self) -> None:
        if min(self.image_size, self.embedding_size, self.width) < 1 or not 0 <= self.dropout < 1:
            raise InputError("a backbone needs positive sizes, and a dropout from 0 to below 1.")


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
