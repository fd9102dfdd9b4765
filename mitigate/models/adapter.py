"""Encoders that wrap another: the part of a strategy that stays in the model after training."""

import importlib
import pkgutil
from dataclasses import replace
from typing import Any, ClassVar, Self

from torch import Tensor, nn

import mitigate.strategies
from datamodules.errors import InputError
from mitigate.models.encoder import AdapterSpec, Encoder, Side

_KINDS: dict[str, type[Adapter]] = {}


class Adapter(Encoder):
    """A subclass takes `base` and plain settings, and hands both to this constructor.

    A checkpoint stores the settings with `kind`. That of a built-in adapter is the name of its
    file in `mitigate.strategies`.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        _KINDS[cls.kind] = cls

    def __init__(self, base: Encoder, **settings: Any) -> None:
        adapters = (*base.spec.adapters, AdapterSpec(self.kind, settings))
        super().__init__(replace(base.spec, adapters=adapters))
        self.base = base
        self.known_groups, self.scorer = base.known_groups, base.scorer

    @classmethod
    def within(cls, encoder: Encoder) -> Self:
        """Strategies that come later may have wrapped it in turn."""
        return next(module for module in encoder.modules() if isinstance(module, cls))

    def stage_ends(self) -> list[nn.Module]:
        return self.base.stage_ends()

    def guided_trunk(self, images: Tensor, side: Side) -> Tensor:
        return self.base.guided_trunk(images, side)

    def trunk(self, images: Tensor) -> Tensor:
        return self.guided_trunk(images, Side())

    def neck(self, features: Tensor) -> Tensor:
        return self.base.neck(features)


def rebuild(base: Encoder, spec: AdapterSpec) -> Adapter:
    """A stored name can make us import a built-in strategy, and nothing else."""
    if spec.kind in (file.name for file in pkgutil.iter_modules(mitigate.strategies.__path__)):
        importlib.import_module(f"mitigate.strategies.{spec.kind}")
    if spec.kind not in _KINDS:
        raise InputError(
            f"this model has the adapter '{spec.kind}', which is not built in. Add the "
            "--config-dir that it was trained with, or in Python import the file that defines it."
        )
    return _KINDS[spec.kind](base, **spec.settings)
