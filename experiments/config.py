"""TOML files, checked against a schema, with messages that give the key's path."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .._util.errors import SojournError, unknown_name
from .._util.text import read_text


class Schema(BaseModel):
    """Refuses a key that it does not know, naming the nearest one that it does."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown_name("key", key, cls.model_fields)
        return given


Checked = TypeVar("Checked", bound=Schema)


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SojournError(f"{path} is not valid TOML: {error}") from None


def checked(schema: type[Checked], given: Mapping[str, Any]) -> Checked:
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
    path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in fault["loc"])
    if fault["type"] == "value_error":
        message = fault["msg"].removeprefix("Value error, ")
    elif fault["type"] == "missing":
        message = "this key is missing"
    else:
        expected = "a table" if fault["type"] in ("model_type", "dict_type") else None
        message = (
            f"{f'Input should be {expected}' if expected else fault['msg']}, not {fault['input']!r}"
        )
    raise SojournError(f"{path[1:]}: {message}" if path else message)
