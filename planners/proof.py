"""A proof that values are near the optimum, which needs no discount.

Write the optimum as v + g. Then g is the optimum of the same problem with each reward replaced by
the residual of v. Any vector that no backup can raise lies above that optimum, so it bounds g from
above. The same for one policy, with the residuals negated, bounds g from below.
"""

import numpy as np

from ..core.graphs import leading_to
from ..core.rounding import ROUNDING, RoundingError
from .policy_iteration import policy_iteration
from .problem import Answer, Problem, Unbounded
from .residuals import residuals

_ATTEMPTS = 4


def prove(
    problem: Problem, v: np.ndarray, choice: np.ndarray, tol: float, error: RoundingError
) -> Answer:
    """Bound the distance of `v`, and of the value of `choice`, from the true problem's optimum."""
    if not np.isfinite(v).all():
        return Answer(v, choice, np.inf)
    residual = residuals(problem, v, error)
    if not np.isfinite(residual.error).all():
        return Answer(v, choice, np.inf)
    correction_error = error._replace(reward=residual.error)

    only_choice = np.arange(problem.size)
    shortfall = Problem(
        first=np.arange(problem.size + 1),
        reward=-residual.value[choice],
        leak=problem.leak[choice],
        rows=problem.rows.take(choice),
    )
    below = _upper_bound(shortfall, correction_error.take(choice), only_choice)
    above = (_ceiling(problem, error) - v).max()
    if above > tol:
        correction = problem._replace(reward=residual.value)
        above = min(above, _upper_bound(correction, correction_error, choice))
    return Answer(v, choice, float(max(above, below) + ROUNDING * np.abs(v).max()))


def _upper_bound(problem: Problem, error: RoundingError, choice: np.ndarray) -> float:
    """A number, at least 0, that no optimal value of the true problem exceeds.

    It solves the problem with every reward raised past its error by a margin, and then checks that
    no true backup raises the solution. The margin grows until it covers the rounding in that check.
    """
    rounding = problem.rounding() + error.relative + error.transition[choice].max()
    margin = max(rounding * np.abs(problem.reward[choice]).max(), 1e-300)
    for _ in range(_ATTEMPTS):
        raised = problem._replace(reward=problem.reward + error.reward + 4 * margin)
        try:
            bound, choice = policy_iteration(raised, choice, margin)
        except Unbounded as cycle:
            raise Unbounded(cycle.nodes, "gains and losses can alternate for ever") from None
        if not np.isfinite(bound).all():
            break
        rise = residuals(problem, bound, error)
        most_rise = (rise.value + rise.error).max()
        if most_rise <= 0:
            return max(bound.max(), 0.0)
        margin = max(4 * margin, most_rise, 4 * rounding * np.abs(bound).max())
    return np.inf


def _ceiling(problem: Problem, error: RoundingError) -> np.ndarray:
    """Where only endings pay, no policy can earn more than the best of them."""
    most_reward = problem.reward + error.reward
    paying = most_reward > 0
    least_leak = (problem.leak - error.kill_probability)[paying]
    if (least_leak <= 0).any():
        return np.full(problem.size, np.inf)
    best_ending = (most_reward[paying] / least_leak).max(initial=0)
    best_ending *= 1 + problem.rounding() + 2 * error.relative
    rows = problem.rows
    successors = rows._replace(start=rows.start[problem.first], column=rows.columns()).sparse()
    paying_nodes = np.bincount(problem.nodes()[paying], minlength=problem.size) > 0
    return best_ending * leading_to(successors, paying_nodes)
