"""Nested records of arrays, such as an agent, as one flat mapping and back."""

from collections.abc import Mapping
from typing import TypeVar, cast

import numpy as np

Record = TypeVar("Record")


def named_arrays(record: object, name: str) -> dict[str, np.ndarray]:
    """Every array and number in a record, under names such as "agent.table.q". None is skipped."""
    if record is None:
        return {}
    if not isinstance(record, tuple):
        return {name: np.asarray(record)}
    arrays: dict[str, np.ndarray] = {}
    for field_name, field in _fields(record):
        arrays |= named_arrays(field, f"{name}.{field_name}")
    return arrays


def with_arrays(record: Record, name: str, arrays: Mapping[str, np.ndarray]) -> Record:
    """A record of the same form, holding copies of what `named_arrays` gave.

    Compiled code trusts the indices in them, so they must be known to be undamaged.
    """
    if record is None:
        return record
    if isinstance(record, np.ndarray):
        return cast(Record, np.array(arrays[name], record.dtype, order="C"))
    if not isinstance(record, tuple):
        return cast(Record, arrays[name].item())
    fields = [
        with_arrays(field, f"{name}.{field_name}", arrays) for field_name, field in _fields(record)
    ]
    return cast(Record, getattr(record, "_make", tuple)(fields))


def _fields(record: tuple[object, ...]) -> list[tuple[object, object]]:
    return list(zip(getattr(record, "_fields", range(len(record))), record, strict=True))
