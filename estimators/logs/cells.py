"""What the cells of a log mean: flags and numbers, as people write them."""

import re
import unicodedata
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..._util.errors import SojournError, listed
from .columns import Condition

NO_VALUE = "#FORMULA WITH NO VALUE"
_SPREADSHEET_ERROR = re.compile(
    rf"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!)|{NO_VALUE}"
).fullmatch

TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", ""), False),
}

_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{WORD JOINER}\N{BYTE ORDER MARK}"))
# Other forms of a character differ in meaning: 10² is not 102.
_SAME_CHARACTER = ("<compat>", "<wide>", "<narrow>")
_WHOLE_WITH_ZEROS = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]00?").fullmatch
_WHOLE_AS_R_WRITES = re.compile(r"[1-9]e\+[01][0-9]").fullmatch

_MARKS = {".": "point", ",": "comma"}
_PLAIN = re.compile(r"-?[0-9]*[.,]?[0-9]*").fullmatch
_NEGATIVE_IN_ACCOUNTS = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-").fullmatch
_ONE_GROUP = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([ '.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?").fullmatch


@dataclass(frozen=True)
class Distinct:
    """A column as codes into its distinct values. The last value, code −1, is the blank."""

    codes: np.ndarray
    values: list[Hashable]

    def where(self, test: Callable[[Hashable], object]) -> np.ndarray:
        """The rows whose value passes the test."""
        passes = np.array([bool(test(value)) for value in self.values])
        return passes[self.codes] if passes.any() else np.zeros(len(self.codes), bool)

    def among(self, rows: np.ndarray) -> list[Hashable]:
        """The values in those rows."""
        return [self.values[code] for code in pd.unique(self.codes[rows])]


def distinct(column: pd.Series) -> Distinct:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        found = column.cat.categories
    else:
        codes, found = factorize(column)
    return Distinct(codes, [*map(_tidy, found.tolist()), ""])


def factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        return pd.factorize(column)
    except TypeError as error:
        raise SojournError(
            f"each cell of {column.name} must hold one label or number ({error})"
        ) from None


def _tidy(value: Hashable) -> Hashable:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and value.is_integer():
        return int(value)  # a blank cell turns a column of whole numbers into floats
    return value


def canonical(value: Hashable) -> str:
    """The text that all the ways of saving one value share: "2" for 2, "2" and "2.0"."""
    text = str(value)
    if not text.isascii():
        text = "".join(map(_usual_form, text.translate(_INVISIBLE)))
        text = unicodedata.normalize("NFC", text)
    if text.isalnum():
        return text
    text = " ".join(text.split())
    if _WHOLE_AS_R_WRITES(text):
        return str(int(float(text)))
    whole = _WHOLE_WITH_ZEROS(text)
    return whole[1] if whole else text


def _usual_form(character: str) -> str:
    if unicodedata.decomposition(character).startswith(_SAME_CHARACTER):
        return unicodedata.normalize("NFKC", character)
    return character


def folded(value: Hashable) -> str:
    return canonical(value).casefold()


def is_broken(value: Hashable) -> bool:
    """Whether a spreadsheet failed to work the cell out."""
    return isinstance(value, str) and value[:1] == "#" and bool(_SPREADSHEET_ERROR(value))


def is_blank(column: pd.Series) -> np.ndarray:
    return distinct(column).where(lambda value: value == "")


def refuse_rows(column: pd.Series, bad: np.ndarray, fault: str) -> None:
    """Raise for the first bad row. `fault` may show the column's {name} and the {cell}."""
    if not bad.any():
        return
    first = int(bad.argmax())
    cell = column.iloc[first : first + 1].tolist()[0]
    if is_broken(cell):
        fault = "{name} is {cell}; mend the formula, or open and save the workbook to work it out"
    n_others = int(bad.sum()) - 1
    others = f" (and {n_others:,} more like it)" if n_others else ""
    cause = fault.format(name=column.name, cell=cell)
    raise SojournError(f"row {column.index[first]}: {cause}{others}")


def read_flag(column: pd.Series, condition: Condition) -> np.ndarray:
    """The rows in which the condition holds."""
    if condition.values:
        return _holds_value(column, condition)
    if column.dtype == bool:
        return column.to_numpy(copy=True)
    cells = distinct(column)
    refuse_rows(
        column,
        cells.where(lambda value: folded(value) not in TRUTH),
        "{name} is {cell!r}, which is neither true nor false. If the column holds codes, name "
        "those that count, as in --column {name}=COLUMN=1,2",
    )
    return cells.where(lambda value: TRUTH.get(folded(value)))


def _holds_value(column: pd.Series, condition: Condition) -> np.ndarray:
    cells = distinct(column)
    wanted = set(map(folded, condition.values))
    present = dict.fromkeys(map(folded, cells.values))
    if not wanted <= present.keys():
        raise SojournError(
            f"the column {condition.column!r} never holds {listed(sorted(wanted - set(present)))}; "
            f"it holds {listed(filter(None, present))}"
        )
    refuse_rows(column, cells.where(is_broken), "{name} is {cell}")
    if condition.negated:
        return cells.where(lambda value: value != "" and folded(value) not in wanted)
    if "" not in wanted and any(TRUTH.get(value) is False for value in wanted):
        # A blank is false in a flag, so nobody can tell whether it was meant to count here.
        unknown = cells.where(lambda value: value in ("", "NA"))
        refuse_rows(column.rename(condition.column), unknown, "{name} is missing")
    return cells.where(lambda value: folded(value) in wanted)


@dataclass
class NumberReader:
    """Reads numbers, and checks that the whole log agrees on one decimal mark.

    A lone mark is read as the decimal one. `finish` refuses the log if that was a guess.
    """

    decimal: str | None
    point_may_group: bool
    from_text: bool
    shown: dict[str, str] = field(default_factory=dict)  # where each mark is surely decimal
    doubted: dict[str, str] = field(default_factory=dict)  # where it could group thousands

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
        marks = set(self.shown)
        if self.decimal:
            marks.add(self.decimal)
        if len(marks) > 1:
            point, comma = (self.shown.get(mark, "the decimal setting") for mark in _MARKS)
            raise SojournError(f"{point} has a decimal point, but {comma} a decimal comma")
        for mark, where in self.doubted.items():
            if mark not in marks:
                raise SojournError(
                    f"{where} is ambiguous: the {_MARKS[mark]} could mark decimals or thousands. "
                    "Give the decimal mark, with decimal= or --decimal"
                )

    def _settle(self, mark: str, texts: list[str], column: pd.Series, codes: np.ndarray) -> None:
        """Note what the texts show of this mark, and remove it where it must group thousands."""
        marked = np.array([mark in text for text in texts])
        may_group = mark == "," or self.point_may_group or self.decimal == ","
        in_doubt = marked & may_group
        in_doubt[in_doubt] = [bool(_ONE_GROUP(texts[i])) for i in np.flatnonzero(in_doubt)]
        if self.decimal in (None, mark):
            _note(self.doubted, mark, column, in_doubt[codes])
        else:
            for i in np.flatnonzero(in_doubt):
                texts[i] = texts[i].replace(mark, "")
        _note(self.shown, mark, column, (marked & ~in_doubt)[codes])

    def _note_parsed(self, column: pd.Series, numbers: np.ndarray) -> None:
        if self.from_text:
            _note(self.shown, ".", column, np.isfinite(numbers) & (numbers != np.floor(numbers)))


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
