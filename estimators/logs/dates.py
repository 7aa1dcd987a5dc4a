"""Dates, as pandas holds them or as people write them. All of a log's are read in one way."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

from .cells import factorize, refuse_rows

MICROSECONDS_A_DAY = 86_400_000_000

_SAMPLE = 20
_SHORTEST_DATE = len("1/2/24")  # pandas would also read "2024" and "today"
_LONGEST_SPAN_OF_SHORT_YEARS = np.timedelta64(50 * 365, "D")
_LOOKS_LIKE_DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d\d?\1 ?\d|\d{4}-\d\d$|\d{8}T|.*[A-Za-z]{3}.*\d\d"
).match
_ZONE = re.compile(r":\d\d(?:\.\d+)?(?: [AP]M)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$", re.MULTILINE)

_NAMED_MONTHS = [
    layout.replace("%b", month)
    for layout in ("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d/%b/%Y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d. %m. %Y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"]
_YEAR_FIRST = ["%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d"]


def _with_short_years(formats: list[str]) -> list[str]:
    return [*formats, *(each.replace("%Y", "%y") for each in formats)]


_UNMISTAKABLE = [*_YEAR_FIRST, *_with_short_years(_NAMED_MONTHS)]
_FORMATS = {
    "day first": [*_UNMISTAKABLE, *_with_short_years(_DAY_FIRST)],
    "month first": [*_UNMISTAKABLE, *_with_short_years(_MONTH_FIRST)],
    "year first": [*_UNMISTAKABLE, "%y/%m/%d", "%y-%m-%d"],
}
_TIMES_OF_DAY = [
    time + zone
    for time in (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", ":%H:%M:%S")
    for zone in ("", "%z", " %z")
]


@dataclass(frozen=True)
class _Texts:
    """The distinct texts of some columns, and each column as codes into them. A blank is −1."""

    columns: list[pd.Series]
    codes: list[np.ndarray]
    values: np.ndarray

    def refuse(self, bad: np.ndarray, fault: str) -> None:
        """Raise for the first row that holds one of these values."""
        for column, codes in zip(self.columns, self.codes, strict=True):
            refuse_rows(column, np.append(bad, False)[codes], fault)


def holds_dates(column: pd.Series) -> bool:
    """Whether most of its first values are dates. The rest must then be dates too."""
    if column.dtype.kind in "biufmM":
        return column.dtype.kind == "M"
    first_values = [str(cell).strip() for cell in column.iloc[: 50 * _SAMPLE].dropna()]
    sample = list(filter(None, first_values))[:_SAMPLE]
    return 2 * sum(bool(_LOOKS_LIKE_DATE(text)) for text in sample) > len(sample)


def read_dates(columns: list[pd.Series]) -> list[np.ndarray]:
    """Each column in microseconds since the earliest date of all, with NaN for blanks."""
    have_zones = {isinstance(column.dtype, pd.DatetimeTZDtype) for column in columns}
    if all(column.dtype.kind == "M" for column in columns) and len(have_zones) == 1:
        dates = [_in_utc(pd.DatetimeIndex(column)) for column in columns]
    else:
        texts = _distinct_texts(columns)
        parsed = np.append(_parse(texts), np.datetime64("NaT", "us"))
        dates = [parsed[codes] for codes in texts.codes]
    origin = np.fmin.reduce(np.concatenate(dates))
    return [(each - origin) / np.timedelta64(1, "us") for each in dates]


def _in_utc(dates: pd.DatetimeIndex) -> np.ndarray:
    if dates.tz is not None:
        dates = dates.tz_convert(None)
    return dates.as_unit("us").to_numpy(copy=True)


def _distinct_texts(columns: list[pd.Series]) -> _Texts:
    together = pd.concat([column.astype(object) for column in columns]).rename("time")
    codes, found = factorize(together)
    values = np.array([str(value).strip() for value in found.tolist()], object)
    is_given = values != ""
    new_code = np.append(np.where(is_given, np.cumsum(is_given) - 1, -1), -1)
    return _Texts(columns, np.split(new_code[codes], len(columns)), values[is_given])


def _parse(texts: _Texts) -> np.ndarray:
    """The date of each text, in the one order of day, month and year that fits them all."""
    is_short = np.fromiter(map(len, texts.values), int) < _SHORTEST_DATE
    texts.refuse(is_short, "{name} is {cell!r}, which is not a date")
    _refuse_some_zones(texts)
    standard = _to_dates(texts.values, "ISO8601")
    if not np.isnat(standard).any():
        return standard

    readings = {order: _completed(standard, texts, formats) for order, formats in _FORMATS.items()}
    whole = {order: dates for order, dates in readings.items() if not np.isnat(dates).any()}
    if not whole:
        order = min(readings, key=lambda order: np.isnat(readings[order]).sum())
        unread = np.isnat(readings[order])
        texts.refuse(
            unread & (np.cumsum(unread) == 1),  # reading stopped at the first
            "{name} is {cell!r}, which is not a date written as the others are. Write dates as "
            "2024-01-31",
        )
    (order, dates), *others = whole.items()
    for other_order, other_dates in others:
        texts.refuse(
            dates != other_dates,
            f"{{name}} is {{cell!r}}, which could be read {order} or {other_order}, as could every "
            "other date. Write dates as 2024-01-31, or convert them with pandas.to_datetime",
        )
    _refuse_unknown_century(texts, dates)
    return dates


def _to_dates(values: np.ndarray, date_format: str) -> np.ndarray:
    dates = pd.to_datetime(values, format=date_format, errors="coerce", utc=True, cache=False)
    return _in_utc(pd.DatetimeIndex(dates))


def _completed(dates: np.ndarray, texts: _Texts, formats: list[str]) -> np.ndarray:
    """With the gaps filled by these formats, up to the first text that none of them fits."""
    dates = dates.copy()
    while (unread := np.flatnonzero(np.isnat(dates))).size:
        date_format = _format_of(str(texts.values[unread[0]]), formats)
        if date_format is None:
            break
        dates[unread] = _to_dates(texts.values[unread], date_format)
        if np.isnat(dates[unread[0]]):
            break
    return dates


def _format_of(text: str, formats: list[str]) -> str | None:
    for time_of_day, date in product(_TIMES_OF_DAY if ":" in text else [""], formats):
        with suppress(ValueError):
            datetime.strptime(text, date + time_of_day)
            return date + time_of_day
    return None


def _refuse_some_zones(texts: _Texts) -> None:
    n_with_zone = len(_ZONE.findall("\n".join(texts.values)))
    if 0 < n_with_zone < len(texts.values):
        texts.refuse(
            np.array([not _ZONE.search(text) for text in texts.values]),
            "{name} is {cell}, with no time zone, though other times have one. Give a zone to all "
            "of them or to none",
        )


def _refuse_unknown_century(texts: _Texts, dates: np.ndarray) -> None:
    """The year 68 is read as 2068, and 69 as 1969."""
    if dates.max() - dates.min() > _LONGEST_SPAN_OF_SHORT_YEARS:
        has_short_year = np.array([not re.search(r"\d{4}", text) for text in texts.values])
        texts.refuse(has_short_year, "{name} is {cell!r}, whose century is in doubt; write it out")
