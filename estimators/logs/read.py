"""Tables of option runs as `Rollouts`."""

from collections.abc import Hashable, Iterable
from os import PathLike
from pathlib import Path

import pandas as pd

from ..._util.errors import SojournError, unknown_name
from ...core.trajectories import Rollouts
from . import workbooks
from .columns import Names, Table, check_names
from .files import frame_table, text_table
from .runs import read_runs, to_rollouts
from .unread import check_unread

MAX_BYTES = 4_000_000_000


def read_log(
    path_or_frame: str | PathLike[str] | pd.DataFrame,
    *,
    columns: Names | None = None,
    terminal: Hashable | Iterable[Hashable] = (),
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Rollouts:
    """Read a text file, a workbook or a DataFrame with one row for each run of an option.

    Parameters
    ----------
    path_or_frame : path or DataFrame
        It needs the columns `state`, `option`, `next_state` and `duration`, and may have
        `episode`, `terminated`, `censored`, `reward`, `end_reward` and `reward_rate`.
    columns : mapping, optional
        From those names to your own. A flag may also be a test on a column, such as
        ``{"censored": "status=0"}``. `count` names a column of how many runs each row stands for,
        and `skip` a flag for rows to leave out. A column mapped to None is not read.
    terminal : label or list of labels, optional
        States whose entry ends the episode.
    decimal : {".", ","}, optional
        The decimal mark, where the file leaves it in doubt.
    sheet : str, optional
        The sheet, where several hold a log.
    encoding : str, optional
        A Python codec, where the text is neither Unicode nor Western.

    Returns
    -------
    Rollouts
        The runs. `unread_columns` names the columns that were not used.

    Raises
    ------
    SojournError
        For a bad row, or an unread column that would change the answer.

    Examples
    --------
    >>> import pandas as pd
    >>> from sojourn.estimators import read_log
    >>> trial = pd.DataFrame({"arm": ["drug", "drug", "none"], "weeks": [6, 9, 4]})
    >>> trial = trial.assign(state="ill", next_state="dead", status=[1, 0, 1], age=[61, 48, 55])
    >>> names = {"option": "arm", "duration": "weeks", "censored": "status=0"}
    >>> log = read_log(trial, columns=names, terminal="dead")
    >>> log
    Rollouts(3 runs, 1 censored)
    >>> log.unread_columns
    ('age',)
    """
    if decimal not in (None, ".", ","):
        raise unknown_name("decimal mark", decimal, ".,")
    table = _table(path_or_frame, check_names(columns), decimal, sheet, encoding)
    log = read_runs(table, _as_list(terminal), decimal)
    check_unread(log)
    return to_rollouts(log)


def _table(
    source: object, names: Names, decimal: str | None, sheet: str | None, encoding: str | None
) -> Table:
    if isinstance(source, pd.DataFrame):
        return frame_table(source, names)
    if not isinstance(source, str | PathLike):
        raise SojournError(f"a log is a path or a DataFrame, not a {type(source).__name__}")
    path = Path(source)
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise SojournError(f"{path} is past the limit of {MAX_BYTES / 1e9:g} GB")
    if path.suffix.lower() in workbooks.SUFFIXES:
        return workbooks.workbook_table(path, names, sheet)
    return text_table(path, names, encoding, decimal)


def _as_list(terminal: Hashable | Iterable[Hashable]) -> list[Hashable]:
    if terminal is None:
        return []
    if isinstance(terminal, Iterable) and not isinstance(terminal, str):
        return list(terminal)
    return [terminal]
