"""Times, as numbers or as dates, and the time that passes between two of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from .cells import refuse_rows
from .dates import MICROSECONDS_A_DAY, holds_dates, read_dates
from .decimals import NumberReader
from .ties import DOUBLE_TOLERANCE

_CLOCK_DIGITS = 15  # the decimal digits that double precision always keeps
_COMPACT_DATES = (1900_01_01, 2199_12_31)


@dataclass(frozen=True)
class Clock:
    """What a log's times are counted in. Dates are whole microseconds, so they subtract exactly."""

    has_dates: bool = False
    decimals: int = _CLOCK_DIGITS  # how many of them the largest time can hold

    def elapsed(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """In the unit that γ discounts."""
        difference = later - earlier
        if self.has_dates:
            return difference / MICROSECONDS_A_DAY
        # On a clock that reads 1.7e9, a short difference has more rounding than ties allow for.
        is_coarse = DOUBLE_TOLERANCE * np.abs(difference) < 10.0**-self.decimals
        difference[is_coarse] = difference[is_coarse].round(self.decimals)
        return difference


def read_times(
    columns: dict[str, pd.Series], reader: NumberReader
) -> tuple[dict[str, np.ndarray], Clock]:
    """Columns that share a clock, with NaN for blanks."""
    dated = [name for name, column in columns.items() if holds_dates(column)]
    if dated:
        for name, column in columns.items():
            if column.dtype.kind in "iuf":
                fault = f"{name} is the number {{cell}}, but {dated[0]} holds dates"
                refuse_rows(column, column.notna().to_numpy(), fault)
        dates = read_dates(list(columns.values()))
        return dict(zip(columns, dates, strict=True)), Clock(has_dates=True)

    times = {name: _read_numbers(column, reader) for name, column in columns.items()}
    largest = max(np.nanmax(np.abs(each), initial=0) for each in times.values())
    whole_digits = int(np.floor(np.log10(largest))) + 1 if largest else 0
    return times, Clock(decimals=max(_CLOCK_DIGITS - whole_digits, 0))


def _read_numbers(column: pd.Series, reader: NumberReader) -> np.ndarray:
    if column.dtype.kind == "m":
        return pd.TimedeltaIndex(column).to_numpy() / np.timedelta64(1, "D")
    numbers = reader.read(column)
    refuse_rows(column, np.isinf(numbers), "{name} is {cell}, which is not finite")
    _refuse_compact_dates(column, numbers[~np.isnan(numbers)])
    return numbers


def _refuse_compact_dates(column: pd.Series, numbers: np.ndarray) -> None:
    """From 20240131 to 20240201 is one day, or 70 of something."""
    earliest, latest = _COMPACT_DATES
    if not len(numbers) or numbers.min() < earliest or numbers.max() > latest:
        return
    texts = [f"{number:.10g}" for number in pd.unique(numbers)]
    if pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all():
        raise SojournError(
            f"{column.name} holds values such as {texts[0]}, which could be numbers or dates. "
            "Write dates as 2024-01-31, or count numbers from 0"
        )
