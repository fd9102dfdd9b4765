"""Modules whose settings are declared as fields, so that a run can check and record them."""

import dataclasses
from typing import Any, dataclass_transform

import pydantic
from torch import nn

STRICT = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass_transform(eq_default=False, kw_only_default=True)
class Configurable(nn.Module):
    """Annotated class attributes become checked keyword arguments, as in a dataclass."""

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} defines __init__, which would hide its settings from the run "
                "folder. Declare them as annotated fields, and create layers in `build`."
            )
        pydantic.dataclasses.dataclass(cls, eq=False, repr=False, kw_only=True, config=STRICT)

    def __post_init__(self) -> None:
        nn.Module.__init__(self)

    def settings(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}
