"""Bellman residuals, with bounds on the rounding error in each.

A choice's weights and its leak sum to 1, so its backup exceeds the value of its node by

    reward − leak · v(node) + Σ weight · (v(next) − v(node))

This form sums differences of values, so its rounding error follows the size of those and not that
of the values. On a plateau, where a policy can linger for very long, it is tiny.
"""

from typing import NamedTuple

import numpy as np

from ..core.rounding import ROUNDING, RoundingError
from ..core.rows import Rows
from .problem import Problem


class Residuals(NamedTuple):
    """For each choice: how much its backup exceeds the value, and a bound on the error of that."""

    value: np.ndarray
    error: np.ndarray


def residuals(problem: Problem, v: np.ndarray, error: RoundingError) -> Residuals:
    """The residuals of `v` in the true problem, which is within `error` of `problem`."""
    rows = problem.rows
    own_value = v[problem.nodes()]
    differences = v[rows.columns()] - own_value[rows.owners()]
    rises = rows.scale * rows.weight * differences
    value = problem.reward - problem.leak * own_value + _by_row(np.add, rows, rises)

    size_of_terms = (
        np.abs(problem.reward)
        + problem.leak * np.abs(own_value)
        + _by_row(np.add, rows, np.abs(rises))
    )
    bound = (problem.rounding() + error.relative) * size_of_terms + error.reward
    bound += (error.kill_probability + _leak_mismatch(problem)) * np.abs(own_value)
    if error.transition.any():
        bound += error.transition * _by_row(np.maximum, rows, np.abs(differences))
    return Residuals(value, bound)


def _leak_mismatch(problem: Problem) -> np.ndarray | float:
    """How far each row's weights and leak are from summing to 1.

    Floats such as 0.1, 0.2 and 0.7 do not sum to exactly 1. With discount, the bound holds both
    for those very numbers and for the distribution that they stand for. Without, only the
    distribution has a meaning.
    """
    if problem.leak.min() == 0:
        return 0.0
    rows = problem.rows
    sums = rows.scale * _by_row(np.add, rows, rows.weight.astype(np.longdouble))
    of_measuring = np.finfo(np.longdouble).eps * (np.diff(rows.start) + 2)
    return (np.abs(1 - sums - problem.leak) + of_measuring).astype(float) + 2 * ROUNDING


def _by_row(operation: np.ufunc, rows: Rows, of_entries: np.ndarray) -> np.ndarray:
    """Reduce each row's entries. An empty row gives 0."""
    reduced = np.zeros(rows.height, of_entries.dtype)
    filled = np.flatnonzero(np.diff(rows.start))
    if len(filled):
        reduced[filled] = operation.reduceat(of_entries, rows.start[filled])
    return reduced
