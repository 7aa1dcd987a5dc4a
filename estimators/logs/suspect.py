"""An unread column that may bear on the answer, and the words in which to refuse it."""

import shlex
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from .cells import TRUTH, Distinct, canonical, distinct, folded
from .runs import Log
from .vocabulary import MISSING_WORDS, Role, squeezed


@dataclass(frozen=True)
class Suspect:
    log: Log
    column: pd.Series
    role: Role

    @property
    def name(self) -> str:
        return str(self.column.name)

    @cached_property
    def cells(self) -> Distinct:
        try:
            return distinct(self.column)
        except SojournError:  # lists and the like, which do no harm in a column that is not read
            return distinct(self.column.map(str))

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where a cell is not a number."""
        if self.column.dtype.kind in "biuf":
            return self.column.to_numpy(float, na_value=np.nan)
        texts = np.array([str(value).replace(",", ".") for value in self.cells.values], object)
        return np.asarray(pd.to_numeric(texts, errors="coerce"), float)[self.cells.codes]

    @cached_property
    def given(self) -> np.ndarray:
        """The rows that have a value."""
        if self.column.dtype.kind in "biuf":
            return ~np.isnan(self.numbers)
        return self.cells.where(lambda value: not MISSING_WORDS.fullmatch(squeezed(value)))

    def test_for(self, rows: np.ndarray) -> str:
        """What to map a flag to, to make it true in these rows."""
        values = sorted(set(map(canonical, self.cells.among(rows))))
        all_flags = all(folded(value) in TRUTH for value in self.cells.values)
        if all_flags and all(TRUTH[folded(value)] for value in values):
            return self.name
        return f"{self.name}={','.join(values)}"

    def first(self, rows: np.ndarray) -> str:
        """The first of these rows, and what it holds."""
        at = int(rows.argmax())
        return f"{self.column.iloc[at]} in row {self.column.index[at]}"

    def refusal(self, cause: str, *remedies: str) -> SojournError:
        leave_out = f"To leave the column out, give {mapping(self.name, None)}"
        return SojournError(
            ". ".join([f"the column {self.name!r} is not read, but {cause}", *remedies, leave_out])
        )


def mapping(ours: str, theirs: str | None) -> str:
    """One entry of `columns`, for Python and for the command line."""
    argument = shlex.quote(f"{ours}={theirs or ''}")
    return f"columns={ {ours: theirs}!r} or --column {argument}"


def flag_mapping(log: Log, ours: str, test: str) -> str:
    """The entry that adds a test to whatever the flag is read from already."""
    if ours in log.table.columns.flags:
        test = f"{log.table.columns.names.get(ours, ours)} or {test}"
    return mapping(ours, test)
