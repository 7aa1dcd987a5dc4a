"""Where a learner keeps the value of an option in mid-run, at each count of steps run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.errors import SojournError
from .._util.jit import Records, jit_inline
from ..core.tabular_option import TabularOption
from ..simulation.option_arrays import Scripts, fires, termination
from .q_table import ESTIMATE, Table, arrival_value, interrupts

MAX_VALUES = 200_000_000


class Midrun(NamedTuple):
    """Option o has the columns `first[o]` to `first[o + 1] − 1`: one, or one for each count."""

    values: Records  # [columns, S] of ESTIMATE
    first: np.ndarray


def midrun(options: Sequence[TabularOption], initial_q: float, needed: bool = True) -> Midrun:
    first = np.cumsum([0, *(option.timeout or 1 for option in options)])
    n_states = len(options[0].initiation) if needed else 0
    if n_states * int(first[-1]) > MAX_VALUES:
        longest = max(options, key=lambda option: option.timeout or 0)
        raise SojournError(
            f"a value for each step of option {longest.label!r} in each state makes more than "
            f"{MAX_VALUES:,} values; shorten its timeout"
        )
    values = np.zeros((first[-1], n_states), ESTIMATE)
    if initial_q:
        values["value"] = initial_q
    return Midrun(values, first)


@jit_inline
def going_on(held: Midrun, state: int, option: int, steps_run: int) -> float:
    """The value of carrying on with an option that has not ended after `steps_run` steps."""
    column = min(held.first[option] + steps_run, held.first[np.uint64(option) + np.uint64(1)] - 1)
    return held.values[np.uint64(column), state].value


@jit_inline
def on_arrival(
    held: Midrun,
    table: Table,
    options: Scripts,
    state: int,
    option: Any,
    steps_run: int,
    interrupt: bool,
) -> float:
    """U(s,o) after `steps_run` steps. At its timeout an option ends for certain."""
    beta = 1.0 if steps_run == options.timeout[option] else termination(options, option, state)
    return arrival_value(table, state, beta, going_on(held, state, option, steps_run), interrupt)


@jit_inline
def fires_or_stops(
    held: Midrun, table: Table, options: Scripts, run: Any, state: int, interrupt: bool
) -> bool:
    """Whether the running option ends on reaching `state`, by itself or by interruption."""
    if fires(options, run, state):
        return True
    return interrupt and interrupts(
        table, run, state, going_on(held, state, run.option, run.duration)
    )
