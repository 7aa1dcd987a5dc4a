"""Chooses among the solvers, and refuses what none of them can prove."""

from collections.abc import Callable

import numpy as np

from ..core.errors import SojournError, check_number
from . import linear
from .contraction import Bracket, modified_policy_iteration
from .marching import march, relax
from .policy_iteration import policy_iteration, prove
from .problem import Answer, Problem, Unbounded
from .undiscounted import solve_undiscounted

_LEAST_CONTRACTION = 1e-9
_SWEEP_SIZE = 500  # below this many nodes, exact solves are quicker than sweeps


class Divergent(SojournError):
    """The total reward is infinite or undefined."""


def optimum(problem: Problem, tol: float | None, name: Callable[[np.ndarray], str]) -> Answer:
    """The optimal values within `tol`; with None, within whatever bound rounding allows.

    `name` turns a mask of nodes into states, for a message.
    """
    scale = np.abs(problem.reward).max(initial=0) if tol is None else 0.0
    aim = float(1e-10 * scale) if tol is None else check_number("tol", tol, 0)
    if not problem.size:
        return Answer(np.empty(0), np.empty(0, np.int64), 0.0)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            discounted = problem.leak.min() > _LEAST_CONTRACTION
            answer = (_solve_discounted if discounted else solve_undiscounted)(problem, aim)
    except Unbounded as fault:
        raise Divergent(
            "the total reward is divergent (infinite or undefined) from state "
            f"{name(fault.nodes)}: {fault.reason}. Use gamma below 1, or a finite horizon"
        ) from None
    if answer.bound <= aim or (tol is None and np.isfinite(answer.bound)):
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


def _solve_discounted(problem: Problem, tol: float) -> Answer:
    bracket = Bracket(problem)
    if answer := modified_policy_iteration(bracket, tol):
        return answer
    choice, enough = bracket.held.choice.copy(), tol * bracket.least_leak / 2
    if problem.size > _SWEEP_SIZE and len(problem.rows.column):
        guess = march(problem)
        choice = guess.choice.copy()
        if not _is_banded(problem, choice) and relax(problem, guess, enough):
            answer, choice = bracket.backup(guess.v)[0], guess.choice
            if answer.bound <= tol:
                return answer
    v, choice = policy_iteration(problem, choice, enough)
    answer = bracket.backup(v)[0]
    if answer.bound <= tol:
        return answer
    # Where episodes are short and gamma is near 1, this bound is far tighter.
    proved = prove(problem, *policy_iteration(problem, choice), tol)
    return answer if answer.bound < proved.bound else proved


def _is_banded(problem: Problem, choice: np.ndarray) -> bool:
    """Whether an exact solve costs no more than a few sweeps."""
    return sum(linear.bandwidths(problem.rows.take(choice).unscaled())) <= linear.NARROW_BAND
