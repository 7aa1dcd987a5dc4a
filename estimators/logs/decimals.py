"""Numbers as people write them: with either decimal mark, and marks between thousands."""

import re
import unicodedata
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from .cells import distinct, refuse_rows

_MARKS = {".": "point", ",": "comma"}
_PLAIN = re.compile(r"-?[0-9]*[.,]?[0-9]*").fullmatch
_NEGATIVE_IN_ACCOUNTS = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-").fullmatch
_ONE_GROUP = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([ '.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?").fullmatch


@dataclass
class NumberReader:
    """Reads numbers, and checks that the whole log agrees on one decimal mark.

    A lone mark is read as the decimal one. `finish` refuses the log if that was a guess.
    """

    decimal: str | None
    point_may_group: bool
    from_text: bool
    certain: dict[str, str] = field(default_factory=dict)  # where each mark is surely decimal
    ambiguous: dict[str, str] = field(default_factory=dict)  # where it could group thousands

    def read(self, column: pd.Series) -> np.ndarray:
        """The numbers, with NaN for blanks."""
        if column.dtype.kind in "iuf":
            numbers = column.to_numpy(float, na_value=np.nan, copy=True)
            self._note_parsed(column, numbers)
            return numbers
        cells = distinct(column)
        # A cell that is a number already has no mark to be in doubt about.
        parsed = np.array([each if isinstance(each, float) else np.nan for each in cells.values])
        self._note_parsed(column, parsed[cells.codes])
        texts = ["" if isinstance(each, float) else _ungrouped(str(each)) for each in cells.values]
        for mark in _MARKS:
            self._settle(mark, texts, column, cells.codes)
        pointed = np.array([text.replace(",", ".") for text in texts], object)
        numbers = np.asarray(pd.to_numeric(pointed, errors="coerce"), float)
        bad = np.isnan(numbers) & (pointed != "")
        refuse_rows(column, bad[cells.codes], "{name} is {cell!r}, which is not a number")
        return np.where(pointed == "", parsed, numbers)[cells.codes]

    def finish(self) -> None:
        marks = set(self.certain)
        if self.decimal:
            marks.add(self.decimal)
        if len(marks) > 1:
            point, comma = (self.certain.get(mark, "the decimal setting") for mark in _MARKS)
            raise SojournError(f"{point} has a decimal point, but {comma} a decimal comma")
        for mark, where in self.ambiguous.items():
            if mark not in marks:
                raise SojournError(
                    f"{where} is ambiguous: the {_MARKS[mark]} could mark decimals or thousands. "
                    "Give the decimal mark, with decimal= or --decimal"
                )

    def _settle(self, mark: str, texts: list[str], column: pd.Series, codes: np.ndarray) -> None:
        """Note what the texts show of this mark, and remove it where it must group thousands."""
        marked = np.array([mark in text for text in texts])
        may_group = mark == "," or self.point_may_group or self.decimal == ","
        is_ambiguous = marked & may_group
        is_ambiguous[is_ambiguous] = [
            bool(_ONE_GROUP(texts[i])) for i in np.flatnonzero(is_ambiguous)
        ]
        if self.decimal in (None, mark):
            _note(self.ambiguous, mark, column, is_ambiguous[codes])
        else:
            for i in np.flatnonzero(is_ambiguous):
                texts[i] = texts[i].replace(mark, "")
        _note(self.certain, mark, column, (marked & ~is_ambiguous)[codes])

    def _note_parsed(self, column: pd.Series, numbers: np.ndarray) -> None:
        if self.from_text:
            _note(self.certain, ".", column, np.isfinite(numbers) & (numbers != np.floor(numbers)))


def _note(places: dict[str, str], mark: str, column: pd.Series, rows: np.ndarray) -> None:
    if mark not in places and rows.any():
        first = int(rows.argmax())
        places[mark] = f"{column.name} {column.iloc[first]} in row {column.index[first]}"


def _ungrouped(text: str) -> str:
    """A number without marks between its thousands, where there is no doubt what they are."""
    if _PLAIN(text):
        return text
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    negative = _NEGATIVE_IN_ACCOUNTS(text)
    if negative:
        text = "-" + (negative[1] or negative[2])
    grouped = None if _ONE_GROUP(text) else _GROUPED(text)
    return text.replace(grouped[1], "") if grouped else text
