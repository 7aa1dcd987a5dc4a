"""What the cells of a log mean: labels, flags and numbers, as people write them."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import SojournError

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0", ""), False),
}
_MARKS = {".": "point", ",": "comma"}
_PLAIN = re.compile(r"-?[0-9]*[.,]?[0-9]*").fullmatch
_ONE_GROUP = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([ '.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?").fullmatch


def refuse_rows(column: Any, bad: np.ndarray, fault: str) -> None:
    """Raise for the first bad row. `fault` may show its cell with {}."""
    if bad.any():
        at, more = int(bad.argmax()), int(bad.sum()) - 1
        cell = column.iloc[at : at + 1].tolist()[0]
        others = f" (and {more:,} more like it)" if more else ""
        raise SojournError(f"row {column.index[at]}: {fault.format(cell)}{others}")


def distinct(column: Any) -> tuple[np.ndarray, list[Any]]:
    """Codes, and the values they stand for, without stray spaces. The last value is the blank."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, found = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, found = pd.factorize(column)
    return codes, [*map(_tidy, found.tolist()), ""]


def _tidy(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)  # a blank cell turns a column of whole numbers into floats
    return value.strip() if isinstance(value, str) else value


def is_blank(column: Any) -> np.ndarray:
    codes, found = distinct(column)
    return np.array([value == "" for value in found])[codes]


def flags(column: Any) -> np.ndarray:
    codes, found = distinct(column)
    meaning = np.array([_FLAGS.get(str(value).casefold(), -1) for value in found], np.int8)[codes]
    refuse_rows(column, meaning < 0, f"{column.name} is {{!r}}, which is neither true nor false")
    return meaning == 1


def _ungrouped(text: str) -> str:
    """A number without marks between its thousands, where there is no doubt what they are."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    grouped = None if _ONE_GROUP(text) else _GROUPED(text)
    return text.replace(grouped[1], "") if grouped else text


@dataclass
class NumberReader:
    """Reads numbers, and checks that the whole log agrees on one decimal mark.

    A lone mark is read as the decimal one. `finish` refuses the log if that was a guess.
    """

    decimal: str | None
    shown: dict[str, str] = field(default_factory=dict)  # where each mark is surely decimal
    doubted: dict[str, str] = field(default_factory=dict)  # where it could group thousands

    def read(self, column: Any, point_may_group: bool) -> np.ndarray:
        """The numbers, with NaN for blanks."""
        if column.dtype.kind in "iuf":
            numbers = column.to_numpy(float, na_value=np.nan)
            self._note(
                self.shown, ".", column, np.isfinite(numbers) & (numbers != np.floor(numbers))
            )
            return numbers
        codes, found = distinct(column)
        texts = [text if _PLAIN(text) else _ungrouped(text) for text in map(str, found)]
        for mark in _MARKS:
            marked = np.array([mark in text for text in texts])
            doubt = marked & (mark == "," or point_may_group or self.decimal == ",")
            doubt[doubt] = [bool(_ONE_GROUP(texts[i])) for i in np.flatnonzero(doubt)]
            if self.decimal not in (None, mark):
                for i in np.flatnonzero(doubt):
                    texts[i] = texts[i].replace(mark, "")
            else:
                self._note(self.doubted, mark, column, doubt[codes])
            self._note(self.shown, mark, column, (marked & ~doubt)[codes])
        pointed = np.array([text.replace(",", ".") for text in texts], object)
        numbers = np.asarray(pd.to_numeric(pointed, errors="coerce"), float)
        bad = np.isnan(numbers) & (pointed != "")
        refuse_rows(column, bad[codes], f"{column.name} is {{!r}}, which is not a number")
        return numbers[codes]

    def finish(self) -> None:
        marks = {*self.shown, *([self.decimal] if self.decimal else [])}
        if len(marks) > 1:
            places = [self.shown.get(mark, "the decimal setting") for mark in _MARKS]
            raise SojournError(f"{places[0]} has a decimal point, but {places[1]} a decimal comma")
        for mark, where in self.doubted.items():
            if mark not in marks:
                raise SojournError(
                    f"{where} is ambiguous: the {_MARKS[mark]} could mark decimals or thousands. "
                    "Give the decimal mark, with decimal= or --decimal"
                )

    @staticmethod
    def _note(places: dict[str, str], mark: str, column: Any, rows: np.ndarray) -> None:
        if mark not in places and rows.any():
            at = rows.argmax()
            places[mark] = f"{column.name} {column.iloc[at]} in row {column.index[at]}"
