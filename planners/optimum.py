"""Chooses among the solvers, and refuses what none of them can prove."""

from collections.abc import Callable

import numpy as np

from ..core.errors import SojournError, check_number
from ..core.rounding import RoundingError
from . import linear
from .contraction import Bracket, modified_policy_iteration
from .marching import march, relax
from .policy_iteration import policy_iteration
from .problem import Answer, Problem, Unbounded
from .proof import prove
from .undiscounted import solve_undiscounted

_LEAST_CONTRACTION = 1e-9
_SWEEP_SIZE = 500  # below this many nodes, exact solves are quicker than sweeps


class Divergent(SojournError):
    """The total reward is infinite or undefined."""


def optimum(
    problem: Problem,
    tol: float | None,
    name: Callable[[np.ndarray], str],
    error: RoundingError | None = None,
) -> Answer:
    """The optimal values within `tol`; with None, within whatever bound rounding allows.

    `name` turns a mask of nodes into states, for a message. `error` is the rounding already made in
    the problem's numbers. The answer's bound is from the values of the true problem.
    """
    scale = np.abs(problem.reward).max(initial=0) if tol is None else 0.0
    aim = float(1e-10 * scale) if tol is None else check_number("tol", tol, 0)
    if not problem.size:
        return Answer(np.empty(0), np.empty(0, np.int64), 0.0)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            answer = _solve(problem, aim, error)
    except Unbounded as fault:
        raise Divergent(
            "the total reward is divergent (infinite or undefined) from state "
            f"{name(fault.nodes)}: {fault.reason}. Use gamma below 1, or a finite horizon"
        ) from None
    return within_tolerance(answer, tol)


def within_tolerance(answer: Answer, tol: float | None) -> Answer:
    """The answer, unless its bound is past `tol`, or is not finite."""
    if np.isfinite(answer.bound) and (tol is None or answer.bound <= tol):
        return answer
    if np.isfinite(answer.bound):
        raise SojournError(
            f"rounding makes tol={tol:g} unreachable for values as large as "
            f"{np.abs(answer.v).max():.3g}; the bound that can be had is {answer.bound:.2g}, so "
            f"pass tol={2 * answer.bound:.1g}"
        )
    raise SojournError(
        "rounding leaves no bound on the error: the values are too large, or a policy close to "
        "the best takes too long to end. Use a smaller gamma"
    )


def _solve(problem: Problem, tol: float, error: RoundingError | None) -> Answer:
    leak_error = 0.0
    if error is not None:
        leak_error = error.transition.max() + error.kill_probability.max() + 2 * error.relative
    if problem.leak.min() > _LEAST_CONTRACTION + 4 * leak_error:
        return _solve_discounted(Bracket(problem, leak_error), tol, error)
    return solve_undiscounted(problem, tol, error or RoundingError.zero(len(problem.reward)))


def _solve_discounted(bracket: Bracket, tol: float, error: RoundingError | None) -> Answer:
    problem = bracket.problem
    aim = tol if error is None else 0.9 * tol  # the rest is room for the error in the problem
    enough = aim * bracket.least_leak / 2

    def of_true_problem(answer: Answer) -> Answer:
        if error is None:
            return answer
        largest_value = np.abs(answer.v).max() + answer.bound
        return answer._replace(bound=answer.bound + _value_error(problem, error, largest_value))

    answer = modified_policy_iteration(bracket, aim)
    if answer is not None:
        answer = of_true_problem(answer)
        if answer.bound <= tol:
            return answer
    choice = bracket.held.choice.copy()
    if answer is None and problem.size > _SWEEP_SIZE and len(problem.rows.column):
        guess = march(problem)
        choice = guess.choice.copy()
        if not _is_banded(problem, choice) and relax(problem, guess, enough):
            answer = of_true_problem(bracket.backup(guess.v)[0])
            if answer.bound <= tol:
                return answer
            choice = guess.choice
    v, choice = policy_iteration(problem, choice, enough)
    answer = of_true_problem(bracket.backup(v)[0])
    if answer.bound <= tol:
        return answer
    # Where gamma is near 1, this bound is far tighter.
    v, choice = policy_iteration(problem, choice)
    proved = prove(problem, v, choice, tol, error or RoundingError.zero(len(problem.reward)))
    return answer if answer.bound < proved.bound else proved


def _value_error(problem: Problem, error: RoundingError, largest_value: float) -> float:
    """How far `error` can move the values of a discounted problem, or of any of its policies.

    A choice's backup is off by at most δ = δr + δp·‖V‖, and passes on 1 − leak of the largest
    error e in the values. So for some choice e ≤ δ + (1 − leak)·e, and e ≤ δ / leak.
    """
    transition_error = error.transition + error.relative
    least_leak = problem.leak - error.kill_probability - transition_error
    return float(((error.reward + transition_error * largest_value) / least_leak).max())


def _is_banded(problem: Problem, choice: np.ndarray) -> bool:
    """Whether an exact solve costs no more than a few sweeps."""
    return sum(linear.bandwidths(problem.rows.take(choice).unscaled())) <= linear.NARROW_BAND
