"""From a table with one row for each run, to checked runs and then to `Rollouts`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._util.errors import SojournError, unknown_name
from ...core.outcome_distribution import check_size
from ...core.trajectories import REWARD_COLUMNS, Rollouts, Runs
from .cells import canonical, distinct, is_blank, is_broken, refuse_rows
from .columns import NUMBERS, Table
from .decimals import NumberReader
from .files import check_rows
from .flags import read_flag
from .labels import Labelling, check_distinct, natural_order, read_episodes, read_labels
from .ties import tie_durations
from .vocabulary import DONE_ROLES, Role


@dataclass(frozen=True)
class Log:
    """A run for each row of the table. Its codes are those of `states` and `options`."""

    table: Table
    runs: Runs
    states: Labelling
    options: Labelling
    numbers: dict[str, np.ndarray]


def read_runs(table: Table, terminal: Sequence[Hashable], decimal: str | None) -> Log:
    """Read the labels, numbers and flags. `to_rollouts` checks that they make whole runs."""
    table = _rows_that_count(table)
    states = read_labels("state", _column(table, "state"), _column(table, "next_state"))
    options = read_labels("option", _column(table, "option"))
    check_size(len(states.labels), len(options.labels))
    state, next_state = states.codes
    (option,) = options.codes
    refuse_rows(_column(table, "state"), state < 0, "{name} is missing")
    refuse_rows(_column(table, "option"), option < 0, "{name} is missing")

    places = table.columns.places
    reader = NumberReader(decimal, table.point_may_group, table.from_text)
    numbers = {name: reader.read(_column(table, name)) for name in NUMBERS if name in places}
    reader.finish()

    is_terminal = _terminal_states(states, terminal)
    refuse_rows(
        _column(table, "state"), is_terminal[state], "a run starts in terminal state {cell!r}"
    )
    terminated, censored = _endings_and_cuts(table, enters_terminal=is_terminal[next_state])
    next_state[censored & is_terminal[next_state]] = -1  # it never got there
    has_episodes = "episode" in places
    episode = read_episodes(_column(table, "episode")) if has_episodes else np.empty(0, np.int32)
    runs = Runs(state, option, next_state, numbers["duration"], terminated, censored, episode)
    return Log(table, runs, states, options, numbers)


def _column(table: Table, ours: str) -> pd.Series:
    return table.cells[table.columns.places[ours]].rename(ours)


def _flag(table: Table, ours: str) -> np.ndarray:
    flag = np.zeros(len(table.cells), bool)
    for condition in table.columns.flags.get(ours, []):
        column = table.cells[table.columns.place_of(condition.column)].rename(ours)
        flag |= read_flag(column, condition)
    return flag


def _rows_that_count(table: Table) -> Table:
    """Without the empty rows, and those that the user asked to skip."""
    empty = is_blank(_column(table, "state"))
    if empty.any():
        candidates = table.cells.loc[empty]
        blanks = [is_blank(candidates[place]) for place in table.columns.read()]
        empty[empty] = np.all(blanks, axis=0)
        table = replace(table, cells=table.cells.loc[~empty])
    if not len(table.cells):
        raise SojournError("the log has a header but no rows")
    skipped = _flag(table, "skip")
    if skipped.all():
        raise SojournError("skip leaves out every row of the log")
    return replace(table, cells=table.cells.loc[~skipped]) if skipped.any() else table


def _terminal_states(states: Labelling, terminal: Sequence[Hashable]) -> np.ndarray:
    """A mask over the states, with one more element for the code −1."""
    is_terminal = np.zeros(len(states.labels) + 1, bool)
    if terminal:
        code_of = {canonical(label): code for code, label in enumerate(states.labels)}
        for label in terminal:
            if canonical(label) not in code_of:
                raise unknown_name("terminal state", label, states.labels)
            is_terminal[code_of[canonical(label)]] = True
    return is_terminal


def _endings_and_cuts(table: Table, enters_terminal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which runs terminated and which were censored. No run did both."""
    columns = table.columns
    terminated = _flag(table, "terminated")
    censored = _flag(table, "censored")
    is_time_limit = columns.comes_from("censored", [Role.TRUNCATION])
    # `done` is true at endings and cuts alike, so it yields to whatever tells them apart.
    if columns.comes_from("terminated", DONE_ROLES):
        terminated &= ~censored
    if columns.comes_from("censored", DONE_ROLES):
        censored &= ~(terminated | enters_terminal)
    elif not is_time_limit and not (censored & ~terminated).any():
        refuse_rows(
            _column(table, "state"),
            censored,
            "every censored run is also terminated, so no cut would be left. Make terminated "
            "false where the end was not seen, or censored false where it was",
        )
    # A time limit may strike on the very step that ends an episode, which has still ended.
    censored &= ~terminated
    # The next state of a censored row is only where the run was heading.
    terminated |= enters_terminal & ~censored
    return terminated, censored


def to_rollouts(log: Log) -> Rollouts:
    """Check the rows, and sort the labels so that the order of the rows does not matter."""
    runs = log.runs
    numbers = dict(log.numbers)
    if "end_reward" in numbers:  # a cut run never arrives
        numbers["end_reward"] = np.where(runs.censored, 0.0, numbers["end_reward"])
    _check_rows(log.table, runs, numbers)
    runs = runs._replace(duration=tie_durations(runs.duration))
    rewards = {name: numbers[name] for name in REWARD_COLUMNS if name in numbers}
    if "count" in numbers:
        check_rows(numbers["count"].sum())
        count = numbers["count"].astype(np.int64)
        runs = _repeated(runs, count)
        rewards = {name: np.repeat(reward, count) for name, reward in rewards.items()}

    goes_on = ~(runs.censored | runs.terminated)
    live = _seen(log.states, runs.state) | _seen(log.states, runs.next_state[goes_on])
    ending = _seen(log.states, runs.next_state[runs.terminated])
    states = _kept("state", log.states, live | ending)
    options = _kept("option", log.options, _seen(log.options, runs.option))
    runs = runs._replace(
        state=_renumbered(runs.state, log.states, states),
        option=_renumbered(runs.option, log.options, options),
        next_state=_renumbered(runs.next_state, log.states, states),
    )
    columns = log.table.columns
    has_options = (live | ~ending)[states]
    return Rollouts(
        runs,
        state_labels=tuple(log.states.labels[code] for code in states),
        option_labels=tuple(log.options.labels[code] for code in options),
        available=np.broadcast_to(has_options[:, None], (len(states), len(options))),
        logged_rewards=rewards,
        unread_columns=tuple(columns.header[place] for place in columns.unread()),
    )


def _check_rows(table: Table, runs: Runs, numbers: dict[str, np.ndarray]) -> None:
    next_state = _column(table, "next_state")
    is_missing = (runs.next_state < 0) & ~runs.censored
    refuse_rows(
        next_state,
        is_missing & ~runs.terminated,
        "{name} is missing, and the run is neither censored nor terminated",
    )
    if is_missing.any():
        refuse_rows(
            next_state, is_missing & distinct(next_state).where(is_broken), "{name} is {cell}"
        )
    for name, values in numbers.items():
        column = _column(table, name)
        refuse_rows(column, np.isnan(values), "{name} is missing")
        refuse_rows(column, np.isinf(values), "{name} is {cell}, which is not finite")
    refuse_rows(
        _column(table, "duration"), runs.duration <= 0, "{name} is {cell}, and must be positive"
    )
    if "count" in numbers:
        count = numbers["count"]
        refuse_rows(
            _column(table, "count"),
            (count < 0) | (count != np.floor(count)),
            "{name} is {cell}, and must be a whole number of runs",
        )
        if not count.any():
            raise SojournError("count is 0 in every row of the log")


def _repeated(runs: Runs, count: np.ndarray) -> Runs:
    """Each run `count` times. The nth copies of an episode's runs make an episode of their own."""
    row = np.repeat(np.arange(len(count)), count)
    episode = runs.episode
    if len(episode):
        copy = np.arange(len(row)) - (np.cumsum(count) - count)[row]
        episode = pd.factorize(episode[row].astype(np.int64) * count.max() + copy)[0]
    return Runs(
        state=runs.state[row],
        option=runs.option[row],
        next_state=runs.next_state[row],
        duration=runs.duration[row],
        terminated=runs.terminated[row],
        censored=runs.censored[row],
        episode=episode.astype(np.int32),
    )


def _seen(labelling: Labelling, codes: np.ndarray) -> np.ndarray:
    seen = np.zeros(len(labelling.labels) + 1, bool)
    seen[codes] = True
    return seen[:-1]


def _kept(kind: str, labelling: Labelling, used: np.ndarray) -> list[int]:
    """The codes of the labels to keep, in their final order."""
    labels = labelling.labels
    codes: list[int] = np.flatnonzero(used).tolist()
    check_distinct(kind, (labels[code] for code in codes))
    if labelling.keep_order:
        return list(range(len(labels)))
    return sorted(codes, key=lambda code: natural_order(labels[code]))


def _renumbered(codes: np.ndarray, labelling: Labelling, kept: list[int]) -> np.ndarray:
    new_code = np.full(len(labelling.labels) + 1, -1, np.int32)
    new_code[kept] = np.arange(len(kept))
    return new_code[codes]
