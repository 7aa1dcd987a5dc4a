"""A table of option values that keeps each state's best at hand, and chooses ε-greedily."""

from typing import Any, NamedTuple

import numpy as np

from .._util.csr import offsets
from .._util.jit import Records, jit_entry, jit_inline
from .._util.random import uniform
from .._util.validation import check_number
from .schedules import Schedule, lookup, schedule_table

ESTIMATE = np.dtype([("value", "f8"), ("count", "f8")])
_MENU = np.dtype(
    [("best", "f8"), ("rival", "f8"), ("first", "u4"), ("size", "u4"), ("ties", "u4")], align=True
)


class Table(NamedTuple):
    """A state's available options are `offered[first:first + size]`, with its `ties` first.

    `best` is V(s). While there is no tie, no other option's value exceeds `rival`.
    """

    q: Records  # [O,S] of ESTIMATE
    menus: Records  # [S]
    offered: np.ndarray
    epsilon: np.ndarray

    def known_values(self, available: np.ndarray) -> np.ndarray:
        """[S,O], with −inf where an option is not available and NaN where it is not learned."""
        values, estimates = np.full(available.shape, -np.inf), self.q.T[available]
        values[available] = np.where(estimates["count"] > 0, estimates["value"], np.nan)
        return values

    def restrict(self, state: int, available: np.ndarray) -> None:
        """Stop offering the options that are not `available` [O] in a state."""
        menu = self.menus[state]
        offered = self.offered[menu["first"] : menu["first"] + menu["size"]]
        kept = offered[available[offered]]
        if len(kept) < len(offered):
            offered[: len(kept)] = kept
            menu["size"] = len(kept)
            _rank_again(self, state)


def value_table(available: np.ndarray, initial_q: float, epsilon: Schedule) -> Table:
    q, menus = np.zeros(available.T.shape, ESTIMATE), np.zeros(len(available), _MENU)
    if initial_q := check_number("initial_q", initial_q):
        q["value"] = menus["best"] = initial_q
    state, option = np.nonzero(available)
    first = offsets(state, len(available))
    menus["first"], menus["size"], menus["ties"] = first[:-1], np.diff(first), np.diff(first)
    menus["rival"] = -np.inf
    return Table(q, menus, option.astype(np.uint32), schedule_table("epsilon", epsilon))


@jit_inline
def exploration(table: Table, run: Any) -> float:
    return lookup(table.epsilon, run.steps + 1)


@jit_inline
def epsilon_greedy(table: Table, run: Any) -> Any:
    """One draw serves twice: its high bits decide whether to explore, and its low bits which."""
    menu, u = table.menus[run.state], uniform(run.stream)
    among = menu["size"] if u < exploration(table, run) else menu.ties
    low_bits = np.uint64(np.int64(u * 2.0**53) & 0xFFFFFFFF)
    return table.offered[menu.first + ((low_bits * among) >> np.uint64(32))]


@jit_inline
def move(estimate: Any, target: float, step_size: np.ndarray) -> float:
    """Count an update of an ESTIMATE, and return its value after a step toward `target`."""
    estimate.count += 1
    return estimate.value + lookup(step_size, estimate.count) * (target - estimate.value)


@jit_inline
def set_value(table: Table, state: int, option: int, value: float) -> None:
    """Set Q for an available option. Only a change of leader costs a look at the others."""
    estimate, menu = table.q[option, state], table.menus[state]
    before, estimate.value = estimate.value, value
    if before < menu.best and value < menu.best:
        menu.rival = max(menu.rival, value)
    elif menu.ties == 1 and before == menu.best and value > menu.rival:
        menu.best = value
    elif value != before:
        rank(table, state)


@jit_inline
def rank(table: Table, state: int) -> None:
    menu, offered = table.menus[state], table.offered
    first, last = np.uint64(menu.first), np.uint64(menu.first + menu["size"])
    best, rival, front = -np.inf, -np.inf, first
    for i in range(first, last):
        best = max(best, table.q[offered[i], state].value)
    for i in range(first, last):
        option = offered[i]
        value = table.q[option, state].value
        if value == best:
            offered[i], offered[front] = offered[front], option
            front += np.uint64(1)
        else:
            rival = max(rival, value)
    menu.best, menu.rival, menu.ties = best if menu["size"] else 0.0, rival, front - first


@jit_entry
def _rank_again(table: Table, state: int) -> None:
    rank(table, state)


@jit_inline
def worth_stopping(table: Table, state: int, going_on: float) -> bool:
    return table.menus[state]["size"] > 0 and going_on < table.menus[state].best


@jit_inline
def arrival_value(table: Table, state: int, beta: float, going_on: float, interrupt: bool) -> float:
    """U(s,o) = (1 − β) Q(s,o) + β V(s), with `going_on` for Q(s,o)."""
    best = table.menus[state].best
    if interrupt and worth_stopping(table, state, going_on):
        return best
    return (1 - beta) * going_on + beta * best


@jit_inline
def interrupts(table: Table, run: Any, state: int, going_on: float) -> bool:
    """Whether to stop an option now. With chance ε it runs on, so its value there is learned."""
    return worth_stopping(table, state, going_on) and uniform(run.stream) >= exploration(table, run)
