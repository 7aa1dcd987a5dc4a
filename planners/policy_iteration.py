"""Exact policy iteration."""

import numpy as np

from ..core.graphs import leading_to
from . import linear
from .problem import Problem, Unbounded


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
