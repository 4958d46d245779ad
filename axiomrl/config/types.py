"""Field types that take values as people type them."""

import json
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from os import PathLike, fspath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, str):
        with suppress(InvalidOperation):
            number = Decimal(value)  # reads 1e6 and 1_000_000 exactly
            return number if number.adjusted() < 19 else value
    return value


def _listed(value: Any) -> Any:
    if value is None:
        return ()
    return (value,) if isinstance(value, str | int) else value


def _choice(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_choice)
NullIsNone = BeforeValidator(lambda value: "none" if value is None else value)
Clearable = BeforeValidator(lambda value: None if _choice(value) in ("none", "auto") else value)
OneOrMany = BeforeValidator(_listed)

Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
PathText = Annotated[str, BeforeValidator(lambda v: fspath(v) if isinstance(v, PathLike) else v)]
JsonObject = Annotated[
    dict[str, JsonValue], BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v or {})
]
