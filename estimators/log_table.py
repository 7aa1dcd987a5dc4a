"""Finding a log's table in a file, and its columns in the table."""

import csv
import difflib
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError

from ..core.errors import SojournError, listed, unknown_name
from ..core.rollouts import REWARD_COLUMNS
from ..core.text import read_text

REQUIRED = ("state", "option", "next_state", "duration")
FLAGS = ("terminated", "censored")
NUMBERS = ("duration", *REWARD_COLUMNS)
COLUMNS = (*REQUIRED, "episode", *FLAGS, *REWARD_COLUMNS)

MAX_BYTES = 4_000_000_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEADER_WITHIN = 100  # rows
_ROWS_AT_ONCE = 500_000

Names = Mapping[str, Any]


def column_names(columns: Names | None) -> dict[str, Any]:
    """What the log calls each of our columns. One mapped to None is not read."""
    for ours in columns or {}:
        if ours not in COLUMNS:
            raise unknown_name("log column", ours, COLUMNS)
    return dict(columns or {})


def frame_table(frame: pd.DataFrame, names: Names) -> pd.DataFrame:
    places = _places(_find_header([("the frame", [list(frame.columns)])], names)[2], names)
    return frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)


def file_tables(
    path: Path, names: Names, sheet: str | None, encoding: str | None, decimal: str | None
) -> Iterator[pd.DataFrame]:
    """The log in pieces, with our column names, indexed by row number as a spreadsheet shows it.

    Numbers whose decimal mark is in no doubt are parsed. Everything else is left as text.
    """
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise SojournError(f"{path} is past the limit of {MAX_BYTES / 1e9:g} GB")
    if path.suffix.lower() in _WORKBOOKS:
        yield _sheet_table(path, names, sheet)
        return
    try:
        yield from _text_tables(path, read_text(path, encoding).encode(), names, decimal)
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise SojournError(f"{path} is not a regular table: {str(error).strip()}") from None


def _text_tables(
    path: Path, content: bytes, names: Names, decimal: str | None
) -> Iterator[pd.DataFrame]:
    if b"\0" in content:
        raise SojournError(f"{path} is not a text table: it holds NUL bytes")

    def top(delimiter: str) -> Iterator[list[str]]:
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

    delimiter, skipped, header = _find_header([(each, top(each)) for each in ",;\t|"], names)
    places, spare = _places(header, names), len(header)
    # Unless commas part the fields, 1.200 may be twelve hundred.
    point_may_group = delimiter != "," or decimal == ","
    parsed = [places[name] for name in NUMBERS if name in places and not point_may_group]
    pieces = pd.read_csv(
        io.BytesIO(content),
        sep=delimiter,
        header=None,
        names=range(spare + 1),
        index_col=False,
        skiprows=skipped + 1,
        dtype={place: object for place in range(spare + 1) if place not in parsed},
        keep_default_na=False,
        na_values={place: [""] for place in parsed},
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        chunksize=_ROWS_AT_ONCE,
    )
    while True:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            piece = next(pieces, None)
        if piece is None:
            return
        piece.index += skipped + 2
        if (long := piece[spare].to_numpy() != "").any():
            raise SojournError(
                f"row {piece.index[long.argmax()]} has more fields than the header; a value that "
                f"holds {delimiter!r} must be in quotes"
            )
        piece = piece[list(places.values())].set_axis(list(places), axis=1)
        piece.attrs["point_may_group"] = point_may_group
        yield piece


def _sheet_table(path: Path, names: Names, sheet: str | None) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, keep_default_na=False, engine="calamine"
        )
    except (OSError, CalamineError) as error:
        raise SojournError(f"cannot read {path} as a workbook: {error}") from None
    if sheet is not None and sheet not in sheets:
        raise unknown_name("sheet", sheet, sheets)
    tops = [(name, cells.to_numpy()) for name, cells in sheets.items() if sheet in (None, name)]
    found, skipped, header = _find_header(tops, names)
    logs = [name for name, rows in tops if any(_is_header(r, names) for r in rows[:_HEADER_WITHIN])]
    if len(logs) > 1:
        raise SojournError(f"the sheets {listed(logs)} each hold a log; name the sheet to read")
    places = _places(header, names)
    cells = sheets[found].iloc[skipped + 1 :, list(places.values())].map(str)
    return cells.set_axis(list(places), axis=1).set_axis(cells.index + 1)


def _plain(name: Any) -> str:
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_") or str(name).strip()


def _absent(row: Iterable[Any], names: Names) -> list[Any]:
    cells = set(map(_plain, row))
    wanted = {**{ours: ours for ours in REQUIRED}, **names}
    return [ours for ours, name in wanted.items() if name is None and ours in REQUIRED] + [
        name for name in wanted.values() if name is not None and _plain(name) not in cells
    ]


def _is_header(row: Iterable[Any], names: Names) -> bool:
    return not _absent(row, names)


def _find_header(readings: Sequence[tuple[str, Any]], names: Names) -> tuple[str, int, list[Any]]:
    """The first reading with a row that names every column needed: its key, that row's place, and
    the row. A reading is a sheet, or the text split by one delimiter."""
    nearest: list[Any] = []
    for key, rows in readings:
        for place, row in enumerate(islice(rows, _HEADER_WITHIN)):
            if _is_header(row, names):
                return key, place, list(row)
            nearest = min(nearest, list(row), key=lambda r: (len(_absent(r, names)), -len(r)))
    has = f"its header seems to be {listed(nearest, 12)}" if nearest else "it is empty"
    raise SojournError(
        f"the log has no column {listed(_absent(nearest, names))}; {has}. Map your own names with "
        "columns={'state': 'yours'}, or --column state=yours"
    )


def _places(header: list[Any], names: Names) -> dict[str, int]:
    """Where each of our columns is in the header."""
    cells, places = [_plain(cell) for cell in header], {}
    claimed = {_plain(name) for name in names.values() if name is not None}
    for ours in COLUMNS:
        name = names.get(ours, None if ours in claimed else ours)
        if name is not None and (count := cells.count(_plain(name))):
            if count > 1:
                raise SojournError(f"the log has {count} columns called {name!r}")
            places[ours] = cells.index(_plain(name))
    if len(set(places.values())) < len(places):
        raise SojournError("two of the log's columns are mapped to the same name")
    # Passing over a misspelt optional column would change the result without a word.
    unread = [ours for ours in COLUMNS if ours not in places and ours not in names]
    for place, cell in enumerate(cells):
        close = difflib.get_close_matches(cell, unread, 1, 0.75)
        if close and place not in places.values() and cell not in COLUMNS:
            raise SojournError(
                f"the column {header[place]!r} looks like {close[0]!r}. Map {close[0]} to it, or "
                f"to nothing (None, or --column {close[0]}=) to leave it out"
            )
    return places
