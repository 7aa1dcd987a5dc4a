"""From a log to a choice: the model, values with intervals, checks on the data, and a report."""

import hashlib
from collections.abc import Hashable, Iterable
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack

import pandas as pd
from numpy.typing import ArrayLike

from ... import estimators
from ..._util.errors import SojournError
from ..._util.validation import check_count, check_gamma, check_number
from ...estimators.logs.columns import Names
from ..running.folder import claimed, inspect_folder
from ..running.settings import settings_text
from .log_findings import log_findings
from .log_values import value_table
from .report import as_text, csv_bytes, report_files

_FILES = "model.csv", "values.csv", "assumption.csv", "report.html"


class Reading(TypedDict, total=False):
    """The keyword arguments of `read_log`."""

    columns: Names | None
    terminal: Hashable | Iterable[Hashable]
    decimal: str | None
    sheet: str | None
    encoding: str | None


def estimate(
    log: str | PathLike[str] | pd.DataFrame,
    gamma: float,
    out: str | PathLike[str] | None = None,
    *,
    reward_range: ArrayLike | None = None,
    value_range: ArrayLike | None = None,
    level: float = 0.95,
    min_count: int = 30,
    unknown: float | None = None,
    verbose: bool = False,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """Fit a log, and return the value of each state and option.

    Parameters
    ----------
    log : path or DataFrame
        As for `estimators.read_log`.
    gamma : float
        The discount for one unit of duration.
    out : path, optional
        A folder for the model, the values, the check of the assumption and a report.
    reward_range : (float, float), optional
        What the reward columns could hold. It allows intervals on rewards and values.
    value_range : (float, float), optional
        What a whole future could be worth. It allows intervals on values, or narrows them.
    level : float
        Of the intervals.
    min_count : int
        A pair with fewer runs is marked as having too little data, and is never the `best`.
    unknown : float, optional
        The value of a state that no run leaves.
    verbose : bool
        Whether to print a summary.
    **reading
        Passed to `estimators.read_log`.

    Returns
    -------
    DataFrame
        A row for each pair that was run, with its `q` and whether it is the `best`.
        `attrs["undecided"]` says, for each state with no best option, why.

    Examples
    --------
    >>> import pandas as pd
    >>> runs = pd.DataFrame({"option": ["drug", "none"] * 30, "duration": [9, 4] * 30})
    >>> log = runs.assign(state="ill", next_state="dead", reward_rate=1)
    >>> estimate(log, gamma=1, terminal="dead")[["option", "q", "best"]]
      option    q   best
    0   drug  9.0   True
    1   none  4.0  False
    """
    settings = {
        "gamma": check_gamma(gamma),
        "level": check_number("level", level, 0.01, 0.999),
        "reward_range": reward_range,
        "value_range": value_range,
        "unknown": unknown,
        "min_count": check_count("min_count", min_count),
        **reading,
    }
    identity = {"command": "estimate", "settings": settings, "log": _digest(log)}
    if out is not None:
        inspect_folder(Path(out), identity, *_FILES)

    data = estimators.read_log(log, **reading)
    fit = estimators.monte_carlo(data, gamma, reward_range)
    values = value_table(fit, level, min_count, unknown, value_range)
    if out is None and not verbose:
        return values

    check = estimators.check_semi_markov(data)
    cases = {"": log_findings(data, fit, values, check, level, min_count)}
    if out is not None:
        files = {
            "model.csv": csv_bytes(fit.to_frame(level)),
            "values.csv": csv_bytes(values),
            "assumption.csv": csv_bytes(check.tests),
            **report_files(f"Estimates from {_title(log)}", cases, settings_text(settings)),
        }
        with claimed(Path(out), identity, *files) as folder:
            folder.write(files)
    if verbose:
        print(as_text(cases))
    return values


def _digest(log: str | PathLike[str] | pd.DataFrame) -> str:
    """A hash of the log, by which an output folder knows what it was made from."""
    if isinstance(log, pd.DataFrame):
        cells = pd.util.hash_pandas_object(log, index=False).to_numpy()
        return hashlib.sha256(repr(log.dtypes.to_dict()).encode() + cells.tobytes()).hexdigest()
    if not isinstance(log, str | PathLike):
        raise SojournError(f"a log is a path or a DataFrame, not a {type(log).__name__}")
    try:
        with Path(log).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SojournError(f"cannot read {log}: {error.strerror}") from None


def _title(log: str | PathLike[str] | pd.DataFrame) -> str:
    return "a table" if isinstance(log, pd.DataFrame) else Path(log).name
