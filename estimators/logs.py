"""Tables of option runs as `Rollouts`."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import SojournError, unknown_name
from ..core.law import check_size
from ..core.rollouts import REWARD_COLUMNS, Rollouts, Runs
from .log_cells import NumberReader, distinct, flags, is_blank, refuse_rows
from .log_table import FLAGS, NUMBERS, Names, column_names, file_tables, frame_table

MAX_ROWS = 100_000_000
MAX_LABELS = {"state": 1_000_000, "option": 10_000}


def read_log(
    path_or_frame: str | PathLike[str] | pd.DataFrame,
    *,
    columns: Names | None = None,
    terminal: Any = (),
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Rollouts:
    """Read a CSV file, a workbook or a DataFrame with one row for each run of an option.

    It needs the columns `state`, `option`, `next_state` and `duration`, and may have `episode`,
    `terminated`, `censored`, `reward`, `end_reward` and `reward_rate`. `columns` maps these to
    your own names. Entering a `terminal` state ends the episode. `decimal` and `sheet` are needed
    only where a file leaves them in doubt, and `encoding` only if it is neither Unicode nor
    Western.
    """
    names, source = column_names(columns), path_or_frame
    if decimal not in (None, ".", ","):
        raise unknown_name("decimal mark", decimal, ".,")
    if isinstance(source, pd.DataFrame):
        tables: Iterable[pd.DataFrame] = [frame := frame_table(source, names)]
        ordered = {kind: isinstance(frame[kind].dtype, pd.CategoricalDtype) for kind in MAX_LABELS}
    elif isinstance(source, str | PathLike):
        tables = file_tables(Path(source), names, sheet, encoding, decimal)
        ordered = dict.fromkeys(MAX_LABELS, False)
    else:
        raise SojournError(f"a log is a path or a DataFrame, not a {type(source).__name__}")
    ends = [terminal] if isinstance(terminal, str | int) else list(terminal)
    labels: dict[str, dict[Any, int]] = {kind: {} for kind in MAX_LABELS}
    numbers, pieces, n_rows = NumberReader(decimal), [], 0
    for table in tables:
        if (n_rows := n_rows + len(table)) > MAX_ROWS:
            raise SojournError(f"the log is past the limit of {MAX_ROWS:,} rows")
        pieces.append(_read_piece(table, labels, numbers, ends))
    numbers.finish()
    if not sum(len(piece["state"]) for piece in pieces):
        raise SojournError("the log has a header but no rows")
    for label in ends:
        if str(label) not in map(str, labels["state"]):
            raise unknown_name("terminal state", label, labels["state"])
    log = {name: np.concatenate([piece.pop(name) for piece in pieces]) for name in list(pieces[0])}
    return _rollouts(log, labels, ordered)


def _read_piece(
    table: pd.DataFrame, labels: dict[str, dict[Any, int]], numbers: NumberReader, ends: list[Any]
) -> dict[str, np.ndarray]:
    point_may_group = table.attrs.get("point_may_group", False)
    if (empty := is_blank(table["state"])).any():
        empty[empty] = np.all([is_blank(table[name][empty]) for name in table], axis=0)
        table = table.loc[~empty]
    piece = {
        name: _encode(table[name], kind, labels[kind])
        for name, kind in (("state", "state"), ("option", "option"), ("next_state", "state"))
    }
    check_size(len(labels["state"]), len(labels["option"]))
    piece |= {name: numbers.read(table[name], point_may_group) for name in NUMBERS if name in table}
    piece |= {
        name: flags(table[name]) if name in table else np.zeros(len(table), bool) for name in FLAGS
    }
    if ends:
        named = set(map(str, ends))
        is_end = np.array([*(str(label) in named for label in labels["state"]), False])
        refuse_rows(table["state"], is_end[piece["state"]], "a run starts in terminal state {!r}")
        piece["terminated"] |= is_end[piece["next_state"]]
    piece["censored"] &= ~piece["terminated"]

    def require(name: str, valid: np.ndarray, fault: str = "is missing") -> None:
        refuse_rows(table[name], ~valid, f"{name} {fault}")

    require("state", piece["state"] >= 0)
    require("option", piece["option"] >= 0)
    arrived = (piece["next_state"] >= 0) | piece["terminated"] | piece["censored"]
    require("next_state", arrived, "is missing, and the run is neither censored nor terminated")
    if "end_reward" in piece:  # a cut run never arrives
        piece["end_reward"] = np.where(piece["censored"], 0.0, piece["end_reward"])
    for name in NUMBERS:
        if name in piece:
            require(name, ~np.isnan(piece[name]))
            require(name, np.isfinite(piece[name]), "is {}, which is not finite")
    require("duration", piece["duration"] > 0, "is {}, and must be positive")
    if "episode" in table:
        codes, found = distinct(table["episode"])
        require("episode", np.array([value != "" for value in found])[codes])
        # Hashes, so that millions of identifiers need not be kept.
        piece["episode"] = pd.util.hash_array(
            np.array(list(map(str, found)), object), categorize=False
        )[codes]
    return piece


def _encode(column: Any, kind: str, labels: dict[Any, int]) -> np.ndarray:
    codes, found = distinct(column)
    places = [-1 if label == "" else labels.setdefault(label, len(labels)) for label in found]
    if len(labels) > MAX_LABELS[kind]:
        raise SojournError(
            f"the log has more than {MAX_LABELS[kind]:,} distinct {kind}s; check that "
            f"{column.name} holds labels and not measurements or identifiers"
        )
    return np.array(places, np.int32)[codes]


def _rollouts(
    log: dict[str, np.ndarray], labels: dict[str, dict[Any, int]], ordered: dict[str, bool]
) -> Rollouts:
    """Sort the labels, so that the order of the rows does not matter, and drop those of no run."""

    def seen(kind: str, codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes + 1, minlength=len(labels[kind]) + 1)[1:] > 0

    whole, starts = ~log["censored"], seen("state", log["state"])
    live = starts | seen("state", log["next_state"][whole & ~log["terminated"]])
    ending = seen("state", log["next_state"][log["terminated"]])
    used = {"state": live | ending, "option": seen("option", log["option"])}
    order, renumber = {}, {}
    for kind, found in labels.items():
        keys = [] if ordered[kind] else list(map(_natural, found))
        order[kind] = (
            sorted(np.flatnonzero(used[kind]), key=keys.__getitem__) if keys else range(len(found))
        )
        renumber[kind] = np.full(len(found) + 1, -1, np.int32)
        renumber[kind][order[kind]] = np.arange(len(order[kind]))
    states, options = (tuple(map(list(labels[kind]).__getitem__, order[kind])) for kind in labels)
    runs = Runs(
        renumber["state"][log["state"]],
        renumber["option"][log["option"]],
        renumber["state"][log["next_state"]],
        log["duration"],
        log["terminated"],
        log["censored"],
        pd.factorize(log.get("episode", np.empty(0)))[0].astype(np.int32),
    )
    available = np.repeat((live | ~ending)[order["state"], None], len(options), axis=1)
    rewards = {name: log[name] for name in REWARD_COLUMNS if name in log}
    return Rollouts(runs, states, options, available, logged_rewards=rewards)


def _natural(label: Any) -> list[Any]:
    """Sorts "stage 2" before "stage 10"."""
    parts = re.split(r"([0-9]{1,18})", str(label))
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], str(label)]
