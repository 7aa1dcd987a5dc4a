"""A log's table, from a DataFrame or a text file."""

import csv
import io
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from ..._util.errors import SojournError
from ..._util.text import read_text
from .columns import (
    HEADER_WITHIN,
    Columns,
    Names,
    Table,
    find_header,
    match_columns,
    no_header,
)

MAX_ROWS = 100_000_000
_ROWS_AT_ONCE = 500_000
_DELIMITERS = ",;\t|"


def check_rows(n_rows: float) -> None:
    if n_rows > MAX_ROWS:
        raise SojournError(f"the log is past the limit of {MAX_ROWS:,} rows")


def frame_table(frame: pd.DataFrame, names: Names) -> Table:
    header = list(frame.columns)
    if find_header([header], names) is None:
        raise no_header([header], names)
    check_rows(len(frame))
    columns = match_columns(header, names)
    needed = columns.needed()
    return Table(columns, frame.iloc[:, needed].set_axis(needed, axis=1))


def text_table(path: Path, names: Names, encoding: str | None, decimal: str | None) -> Table:
    """Numbers whose decimal mark is in no doubt are parsed. Everything else is left as text."""
    content = read_text(path, encoding).encode()
    if b"\0" in content:
        raise SojournError(f"{path} is not a text table: it holds NUL bytes")
    if b"\r" in content and content.count(b"\r") > content.count(b"\r\n"):
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return _delimited_table(content, names, decimal)
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise SojournError(f"{path} is not a regular table: {str(error).strip()}") from None


def _rows(stream: io.BytesIO, delimiter: str) -> Iterator[list[str]]:
    """Takes no more from the stream than the rows asked for."""
    return csv.reader(map(bytes.decode, stream), delimiter=delimiter, skipinitialspace=True)


def _delimited_table(content: bytes, names: Names, decimal: str | None) -> Table:
    for delimiter in _DELIMITERS:
        position = find_header(_rows(io.BytesIO(content), delimiter), names)
        if position is None:
            continue
        stream = io.BytesIO(content)
        *_, header = islice(_rows(stream, delimiter), position + 1)
        columns = match_columns(header, names)
        point_may_group = delimiter != "," or decimal == ","
        chunks = _chunks(
            stream, delimiter, columns, first_row=position + 2, parse_numbers=not point_may_group
        )
        return Table(columns, pd.concat(chunks), point_may_group, from_text=True)
    tops = [islice(_rows(io.BytesIO(content), each), HEADER_WITHIN) for each in _DELIMITERS]
    raise no_header([row for top in tops for row in top], names)


def _chunks(
    stream: io.BytesIO, delimiter: str, columns: Columns, first_row: int, parse_numbers: bool
) -> Iterator[pd.DataFrame]:
    """The rows below the header, a chunk at a time, so that unneeded columns are never held."""
    spare = len(columns.header)  # one more column, which catches a row that is too long
    parsed = columns.numeric() if parse_numbers else []
    reader = pd.read_csv(  # pyright: ignore[reportCallIssue]
        stream,
        sep=delimiter,
        header=None,
        names=range(spare + 1),
        index_col=False,
        dtype={place: object for place in range(spare + 1) if place not in parsed},
        keep_default_na=False,
        na_values={place: [""] for place in parsed},  # pyright: ignore[reportArgumentType]
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        chunksize=_ROWS_AT_ONCE,
    )
    needed = columns.needed()
    n_rows = 0
    while True:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            chunk = next(reader, None)
        if chunk is None:
            return
        chunk.index = pd.RangeIndex(first_row + n_rows, first_row + n_rows + len(chunk))
        n_rows += len(chunk)
        check_rows(n_rows)
        too_long = chunk[spare].to_numpy() != ""
        if too_long.any():
            raise SojournError(
                f"row {chunk.index[too_long.argmax()]} has more fields than the header; a value "
                f"that holds {delimiter!r} must be in quotes"
            )
        yield chunk[needed]
