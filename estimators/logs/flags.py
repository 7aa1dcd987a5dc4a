"""True and false as people and programs write them, and tests such as `status=0`."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..._util.errors import SojournError, listed
from .cells import Distinct, distinct, folded, is_broken, refuse_rows
from .columns import Condition

TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", ""), False),
}

MOST_LEVELS = 200  # a column with more holds measurements or identifiers, not codes

# One value, as NumPy, PyTorch, JAX and TensorFlow print it.
_PRINTED_SCALAR = re.compile(
    r"""
    (?: <tf\.Tensor:.*numpy= | np\.(?=True_|False_) )?
    (?: [a-z][\w.]*\( )?                # tensor(, np.float32(
    [\[(\s]*
    (?P<value> true | false | -?\d+\.?\d*(?:e[-+]?\d+)? ) _?
    [\]\s]*
    (?: ,\s*[a-z_]+=.* | ,?\) )? >?     # , device='cuda:0')
    """,
    re.VERBOSE | re.IGNORECASE,
).fullmatch
_WHOLE_AS_FLOAT = re.compile(r"(-?\d+)\.0*(?:e\+00)?").fullmatch


def flag_cells(column: pd.Series) -> Distinct:
    """The distinct values of a column of flags or codes, with `tensor([1.])` as "1"."""
    try:
        cells = distinct(column)
    except SojournError:  # lists and arrays cannot be hashed
        cells = distinct(column.map(str, na_action="ignore"))
    if len(cells.values) > MOST_LEVELS:
        return cells
    return Distinct(cells.codes, [_unwrapped(value) for value in cells.values])


def _unwrapped(value: Hashable) -> Hashable:
    if isinstance(value, int | float):
        return value
    printed = _PRINTED_SCALAR(str(value))
    if not printed:
        return value
    whole = _WHOLE_AS_FLOAT(printed["value"])
    return whole[1] if whole else printed["value"]


def as_test_value(text: str) -> str:
    """A value without the separators of a test, in a form that still matches its cells."""
    return " ".join(re.sub("[,=]", " ", text).split()).replace(" or ", " OR ")


def _key(value: Hashable) -> str:
    """What a cell and a test's value are compared by."""
    return as_test_value(folded(value)).casefold()


def read_flag(column: pd.Series, condition: Condition) -> np.ndarray:
    """The rows in which the condition holds."""
    if condition.values:
        return _holds_value(column, condition)
    if column.dtype == bool:
        return column.to_numpy(copy=True)
    cells = flag_cells(column)
    refuse_rows(
        column,
        cells.where(lambda value: folded(value) not in TRUTH),
        "{name} is {cell!r}, which is neither true nor false. If the column holds codes, name "
        "those that count, as in --column {name}=COLUMN=1,2",
    )
    return cells.where(lambda value: TRUTH.get(folded(value)))


def _holds_value(column: pd.Series, condition: Condition) -> np.ndarray:
    cells = flag_cells(column)
    wanted = {_key(_unwrapped(value)) for value in condition.values}
    present = dict.fromkeys(map(_key, cells.values))
    if not wanted <= present.keys():
        raise SojournError(
            f"the column {condition.column!r} never holds {listed(sorted(wanted - set(present)))}; "
            f"it holds {listed(filter(None, present))}"
        )
    refuse_rows(column, cells.where(is_broken), "{name} is {cell}")
    if condition.negated:
        return cells.where(lambda value: value != "" and _key(value) not in wanted)
    if "" not in wanted and any(TRUTH.get(value) is False for value in wanted):
        # A blank is false in a flag, so nobody can tell whether it was meant to count here.
        unknown = cells.where(lambda value: value in ("", "NA"))
        refuse_rows(column.rename(condition.column), unknown, "{name} is missing")
    return cells.where(lambda value: _key(value) in wanted)
