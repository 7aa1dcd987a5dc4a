"""Bounds for discounted problems, and the iteration that is fastest when the states mix quickly."""

from typing import Any, NamedTuple

import numpy as np

from ..core.jit import entry, in_parallel, kernel
from ..core.rows import Rows, copy_row, dot
from .problem import Answer, Problem

# Each sweep must narrow the bounds at least this much, or another method will do better.
_SLOWEST_RATE = 0.8
_MOST_ROUNDS = 40
_SHORT_ROW = 16  # entries; summing such a row costs less than deciding whether to


class _Held(NamedTuple):
    """Each node's present choice, packed so that a sweep seldom reads the whole table.

    Node n's row is row 2n, and the row after it is room for a longer one. `ceiling` bounds each
    choice's value, and `rival` that of a node's other choices. Both leave out how far all values
    may have risen since the start.
    """

    choice: np.ndarray
    reward: np.ndarray
    rows: Rows
    rival: np.ndarray
    ceiling: np.ndarray


class Bracket:
    """Backs values up, and brackets the optimum by MacQueen's bounds, widened for rounding."""

    def __init__(self, problem: Problem, leak_error: float) -> None:
        self.problem, self.rounding = problem, problem.rounding()
        slack = 2e-14 + self.rounding + leak_error  # how far a row's sum may be from 1 − `leak`
        self.least_leak = problem.leak.min() - slack
        self.most_leak = problem.leak.max() + slack
        self.held = _first_held(problem)
        self.backed = self.held.reward.copy()  # the last backup, which was of `_v`
        self._v, self._risen = np.zeros(problem.size), 0.0

    def sweep(self, v: np.ndarray, choosing: bool = False) -> tuple[np.ndarray, float, float]:
        """The backup of `v`, and the least and the most that all later backups can add to it."""
        risen, cap = -np.inf, np.inf
        if choosing:
            slack = 4 * self.rounding * (np.abs(v).max() + np.abs(self._v).max() + abs(self._risen))
            risen = self._risen + self._most_of(v - self._v) + slack
            self._v, self._risen, cap = v, risen, self._most_of(v) + slack - risen
        after = np.empty(len(v))
        arguments = self.problem, self.held, v, risen, cap, after
        changes = in_parallel(_back_up, len(v), len(self.held.rows.weight), *arguments)
        later = np.outer(changes, (1 / self.least_leak - 1, 1 / self.most_leak - 1))
        return after, later.min(), later.max()

    def backup(self, v: np.ndarray) -> tuple[Answer, float]:
        """The answer that one backup of `v` proves, and the share of its bound due to rounding."""
        self.backed, low, high = self.sweep(v, choosing=True)
        floor = self.rounding * np.abs([v, self.backed]).max() / self.least_leak
        bound = (high - low) / 2 + floor
        return Answer(self.backed + (low + high) / 2, self.held.choice.copy(), float(bound)), floor

    def _most_of(self, v: np.ndarray) -> float:
        """A bound on any row times `v`."""
        top = v.max()
        return top * (1 - (self.least_leak if top > 0 else self.most_leak))


def modified_policy_iteration(bracket: Bracket, tol: float) -> Answer | None:
    """An answer within `tol`, or None as soon as this method turns out to be slow."""
    changed = 1.0
    for _ in range(_MOST_ROUNDS):
        v, choice, widths = bracket.backed, bracket.held.choice.copy(), []
        while True:
            v, low, high = bracket.sweep(v)
            widths.append(high - low)
            # The fewer choices are still changing, the further it pays to evaluate them.
            if widths[-1] <= max(tol, widths[0] * min(changed, 0.1)):
                break
            if len(widths) > 4 and not widths[-1] < widths[-4] * _SLOWEST_RATE**3:
                return None
        if bracket.most_leak < 1.01 * bracket.least_leak:
            v += (low + high) / 2
        answer, floor = bracket.backup(v)
        if answer.bound <= tol or floor > tol / 2:
            return answer if answer.bound <= tol else None
        changed = np.count_nonzero(answer.choice != choice) / len(choice)
    return None


def _first_held(problem: Problem) -> _Held:
    """The best choices when all values are 0."""
    size, table = problem.size, problem.rows
    start = np.zeros(2 * size + 1, np.int64)
    _make_room(problem, start)
    column = np.empty(start[-1] if len(table.column) else 0, np.int32)
    rows = table._replace(start=start, column=column, weight=np.empty(start[-1]))
    choice = problem.best(problem.reward)
    held = _Held(choice, np.empty(size), rows, np.empty(size), problem.reward.copy())
    in_parallel(_hold_all, size, start[-1], problem, held)
    return held


@entry
def _make_room(problem: Problem, start: np.ndarray) -> None:
    for node in range(len(problem.first) - 1):
        longest = 0
        for c in range(np.uint64(problem.first[node]), np.uint64(problem.first[node + 1])):
            longest = max(longest, problem.rows.start[c + np.uint64(1)] - problem.rows.start[c])
        start[2 * node + 2] = start[2 * node] + longest


@entry
def _hold_all(low: int, high: int, problem: Problem, held: _Held) -> None:
    for node in range(low, high):
        _hold(problem, held, node, held.choice[node])
        _note_rival(problem, held, node)


@kernel
def _hold(problem: Problem, held: _Held, node: int, choice: int) -> None:
    held.choice[node], held.reward[node] = choice, problem.reward[choice]
    held.rows.start[2 * node + 1] = copy_row(problem.rows, choice, held.rows, 2 * node)


@kernel
def _note_rival(problem: Problem, held: _Held, node: int) -> None:
    held.ceiling[held.choice[node]], rival = -np.inf, -np.inf
    for other in range(problem.first[node], problem.first[node + 1]):
        rival = max(rival, held.ceiling[np.uint64(other)])
    held.rival[node] = rival


@entry
def _back_up(
    low: int,
    high: int,
    problem: Problem,
    held: _Held,
    v: np.ndarray,
    risen: float,
    cap: float,
    after: np.ndarray,
) -> tuple[float, float]:
    """Skips each choice that cannot be the best, and returns the range of the changes.

    No ceiling need be more than `cap` above its choice's reward.
    """
    least, most = np.inf, -np.inf
    short = len(problem.rows.weight) <= _SHORT_ROW * len(problem.reward)
    for node in range(low, high):
        at: Any = np.uint64(node)
        top = held.reward[at] + dot(held.rows, 2 * node, v)
        if held.rival[at] + risen > top:
            best, held_value = held.choice[at], top
            for other in range(problem.first[at], problem.first[node + 1]):
                c: Any = np.uint64(other)
                held.ceiling[c] = min(held.ceiling[c], problem.reward[c] + cap)
                if short or held.ceiling[c] + risen > top:
                    value = problem.reward[c] + dot(problem.rows, other, v)
                    held.ceiling[c] = value - risen
                    best, top = (other, value) if value > top else (best, top)
            if best != held.choice[at]:
                held.ceiling[held.choice[at]] = held_value - risen
                _hold(problem, held, node, best)
            _note_rival(problem, held, node)
        after[at] = top
        least, most = min(least, top - v[at]), max(most, top - v[at])
    return least, most
