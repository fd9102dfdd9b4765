"""Pydantic's checks as an `InputError`, for settings that are also made far from a command."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any

from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from datamodules.errors import InputError

CONFIG = ConfigDict(strict=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def check_fields(settings: Any) -> None:
    """For a dataclass's `__post_init__`. A field's `description` says what it must hold."""
    for field in fields(settings):
        value = getattr(settings, field.name)
        try:
            object.__setattr__(settings, field.name, _adapter(field).validate_python(value))
        except ValidationError as error:
            rule = FieldInfo.from_annotation(field.type).description  # type: ignore[arg-type]
            rule = rule or error.errors()[0]["msg"].removeprefix("Input should ")
            raise InputError(f"{field.name}={value} must {rule}.") from error


def such_that(condition: Callable[[Any], bool]) -> AfterValidator:
    """It goes with a `description`."""

    def check(value: Any) -> Any:
        if not condition(value):
            raise ValueError
        return value

    return AfterValidator(check)


@cache
def _adapter(field: Any) -> TypeAdapter:
    return TypeAdapter(field.type, config=CONFIG)
