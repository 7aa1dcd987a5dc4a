"""Step sizes and exploration rates that change with a count, as tables for compiled code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.errors import SojournError
from .._util.jit import jit_inline
from .._util.validation import check_number

# A count is looked up by the leading bits of its floating-point form. That is exact up to 128, and
# rounds larger counts down by less than 2%.
_SHIFT = 52 - 6
_FIRST = 1023 << 6
_COUNTS = (np.arange(_FIRST, _FIRST + (64 << 6)) << _SHIFT).view(float)


@dataclass(frozen=True)
class Decay:
    """`start` at n = 1, falling as (1 + (n − 1)/scale)^−power, but never below `floor`."""

    power: float = 0.75
    scale: float = 1.0
    start: float = 1.0
    floor: float = 0.0

    def __post_init__(self) -> None:
        check_number("power", self.power, 0)
        check_number("scale", self.scale, 1e-9)

    def __call__(self, count: Any) -> Any:
        return np.maximum(self.floor, self.start * (1 + (count - 1) / self.scale) ** -self.power)


Schedule = float | Callable[[int], float]

# Converges, and stays large for long enough to carry values along slow chains.
DEFAULT_STEP_SIZE = Decay(0.75, scale=2)


def schedule_table(name: str, schedule: Schedule) -> np.ndarray:
    """A number, or a function of a count that starts at 1, as the table that `lookup` reads."""
    if not callable(schedule):
        return np.full(len(_COUNTS), check_number(name, schedule, 0, 1))
    if isinstance(schedule, Decay):
        table = schedule(_COUNTS)
    else:
        table = np.array([schedule(int(count)) for count in _COUNTS], float)
    if not (valid := (table >= 0) & (table <= 1)).all():
        at = valid.argmin()
        raise SojournError(
            f"{name} must be from 0 to 1, but is {table[at]} at n = {_COUNTS[at]:.0f}"
        )
    return table


@jit_inline
def lookup(table: np.ndarray, count: Any) -> float:
    bits: Any = np.float64(count).view(np.int64)
    return table[np.uint64((bits >> _SHIFT) - _FIRST)]
