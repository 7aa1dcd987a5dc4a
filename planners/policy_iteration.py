"""Exact policy iteration, and a proof of its answer that needs no discount."""

import numpy as np

from ..core.graphs import leading_to
from . import linear
from .problem import ROUNDING, Answer, Problem, Unbounded


def policy_iteration(
    problem: Problem, choice: np.ndarray, enough: float = 0.0, roundings: float = 4
) -> tuple[np.ndarray, np.ndarray]:
    """Improve `choice`, under which every node must leak in the end, until no gain is left.

    Gains below `enough`, or within that many `roundings`, are passed over, so ties cannot make it
    cycle.
    """
    seen, undiscounted, rounding = set(), problem.leak.min() == 0, problem.rounding()
    while True:
        matrix = problem.rows.take(choice).sparse()
        if undiscounted and not (ends := leading_to(matrix, problem.leak[choice] > 0)).all():
            raise Unbounded(~ends, "rewards can be collected for ever")
        v = linear.solver(matrix)(problem.reward[choice])
        if not np.isfinite(v).all():
            return v, choice
        q = problem.reward + problem.rows.times(v)
        best = problem.best(q)
        gains = q[best] - q[choice] > max(enough, roundings * rounding * np.abs(v).max())
        seen.add(hash(choice.tobytes()))
        better = np.where(gains, best, choice)
        if hash(better.tobytes()) in seen:
            return v, choice
        choice = better


def prove(problem: Problem, v: np.ndarray, choice: np.ndarray, tol: float) -> Answer:
    """Bound the error of `v` by values just above and just below it that a backup cannot cross.

    With every advantage raised past its rounding error, the optimal correction to `v` gives values
    that no choice can raise: an upper bound. Lowering them gives a lower bound for `choice`.
    """
    if not np.isfinite(v).all():
        return Answer(v, choice, np.inf)
    advantage, doubt = _advantages(problem, v)
    only = Problem(
        np.arange(problem.size + 1),
        advantage[choice],
        problem.leak[choice],
        problem.rows.take(choice),
    )
    below = _most_gain(only._replace(reward=-only.reward), doubt[choice], only.first[:-1])
    above = (_ceiling(problem) - v).max()
    if above > tol:
        above = min(above, _most_gain(problem._replace(reward=advantage), doubt, choice))
    return Answer(v, choice, float(max(above, below) + ROUNDING * np.abs(v).max()))


def _advantages(problem: Problem, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much each choice's backup exceeds `v`, and a bound on the rounding error of that.

    It is summed from differences, so on a plateau, where a policy can linger, the error is tiny.
    """
    rows, here = problem.rows, v[problem.nodes()]
    owner = rows.owners()
    rises = rows.scale * rows.weight * (v[rows.columns()] - here[owner])
    advantage = problem.reward - problem.leak * here + np.bincount(owner, rises, len(here))
    leak = problem.leak if problem.leak.min() == 0 else 1.0  # with discount it is itself rounded
    size = (
        np.abs(problem.reward) + leak * np.abs(here) + np.bincount(owner, np.abs(rises), len(here))
    )
    return advantage, problem.rounding() * size


def _most_gain(problem: Problem, doubt: np.ndarray, choice: np.ndarray) -> float:
    """An upper bound on the optimal values, when each reward may be too low by its `doubt`."""
    margin = max(problem.rounding() * np.abs(problem.reward[choice]).max(), 1e-300)
    for _ in range(4):
        raised = problem._replace(reward=problem.reward + doubt + 4 * margin)
        try:
            gain, choice = policy_iteration(raised, choice, margin)
        except Unbounded as cycle:
            raise Unbounded(cycle.nodes, "gains and losses can alternate for ever") from None
        if not np.isfinite(gain).all():
            break
        excess, error = _advantages(problem, gain)
        if (excess + error + doubt <= 0).all():
            return max(gain.max(), 0.0)
        margin = max(4 * margin, 4 * problem.rounding() * np.abs(gain).max())
    return np.inf


def _ceiling(problem: Problem) -> np.ndarray:
    """Where only endings pay, no policy can earn more than the best of them."""
    paying = problem.reward > 0
    if (problem.leak[paying] == 0).any():
        return np.full(problem.size, np.inf)
    best = (problem.reward[paying] / problem.leak[paying]).max(initial=0) * (1 + problem.rounding())
    nodes, rows = problem.nodes(), problem.rows
    graph = rows._replace(start=rows.start[problem.first], column=rows.columns()).sparse()
    return best * leading_to(graph, np.bincount(nodes[paying], minlength=problem.size) > 0)
