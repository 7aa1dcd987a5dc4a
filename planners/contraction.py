"""Bounds for discounted problems, and the iteration that is fastest when the states mix quickly."""

import numpy as np

from ..core.jit import entry, in_parallel
from ..core.rows import dot
from .problem import Answer, Problem

# Each sweep must narrow the bounds at least this much, or another method will do better.
_SLOWEST_RATE = 0.8
_MOST_ROUNDS = 40


class Bracket:
    """Backs values up, and brackets the optimum by MacQueen's bounds, widened for rounding."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rounding = problem, problem.rounding()
        slack = 2e-14 + self.rounding  # `leak` is itself rounded
        self.least_leak = problem.leak.min() - slack
        self.most_leak = problem.leak.max() + slack
        self.v = np.zeros(problem.size)
        self.choice = problem.best(problem.reward)
        self.ceiling = problem.reward.copy()  # of each choice's value under `v`

    def limits(self, change: np.ndarray) -> tuple[float, float]:
        """The least and the most that all later backups can add, after one that made `change`."""
        gains = 1 / self.least_leak - 1, 1 / self.most_leak - 1
        return min(change.min() * gain for gain in gains), max(
            change.max() * gain for gain in gains
        )

    def backup(self, v: np.ndarray) -> tuple[Answer, float]:
        """The answer that one backup of `v` proves, and the share of its bound due to rounding."""
        problem, rise, largest = self.problem, (v - self.v).max(), np.abs(v).max()
        rise *= 1 - (self.least_leak if rise > 0 else self.most_leak)
        rise += 4 * self.rounding * (largest + np.abs(self.v).max())
        backed, self.v = np.empty(problem.size), v
        arguments = problem, v, rise, self.ceiling, self.choice, backed
        in_parallel(_improve, problem.size, len(problem.rows.weight), *arguments)
        low, high = self.limits(backed - v)
        floor = self.rounding * max(largest, np.abs(backed).max()) / self.least_leak
        self.backed = backed
        bound = (high - low) / 2 + floor
        return Answer(backed + (low + high) / 2, self.choice.copy(), float(bound)), floor


def modified_policy_iteration(bracket: Bracket, tol: float) -> Answer | None:
    """An answer within `tol`, or None as soon as this method turns out to be slow."""
    problem = bracket.problem
    v, changed = problem.reward[bracket.choice], 1.0
    for _ in range(_MOST_ROUNDS):
        choice = bracket.choice.copy()
        rows, reward = problem.rows.take(choice), problem.reward[choice]
        widths: list[float] = []
        while True:
            after = rows.times(v)
            after += reward
            low, high = bracket.limits(after - v)
            v = after
            widths.append(high - low)
            # The fewer choices are still changing, the further it pays to evaluate them.
            if widths[-1] <= max(tol, widths[0] * min(changed, 0.1)):
                break
            if len(widths) > 4 and widths[-1] > widths[-4] * _SLOWEST_RATE**3:
                return None
        if bracket.most_leak < 1.01 * bracket.least_leak:
            v += (low + high) / 2
        answer, floor = bracket.backup(v)
        if answer.bound <= tol or floor > tol / 2:
            return answer if answer.bound <= tol else None
        v, changed = bracket.backed, np.count_nonzero(bracket.choice != choice) / problem.size
    return None


@entry
def _improve(
    low: int,
    high: int,
    problem: Problem,
    v: np.ndarray,
    rise: float,
    ceiling: np.ndarray,
    choice: np.ndarray,
    backed: np.ndarray,
) -> None:
    """One backup that skips each choice whose value cannot have risen past the best."""
    for node in range(low, high):
        held = best = choice[node]
        top = problem.reward[held] + dot(problem.rows, held, v)
        ceiling[held] = top - rise
        for other in range(problem.first[node], problem.first[node + 1]):
            at = np.uint64(other)
            ceiling[at] += rise
            if ceiling[at] > top and other != held:
                ceiling[at] = problem.reward[at] + dot(problem.rows, other, v)
                if ceiling[at] > top:
                    best, top = other, ceiling[at]
        choice[node], backed[node] = best, top
