"""Bellman residuals, with bounds on the rounding error in each.

A choice's weights and its kill probability κ sum to 1, so its backup exceeds its node's value by

    reward − κ · v(node) + Σ weight · (v(next) − v(node))

This form sums differences of values, so its rounding error follows the size of those and not that
of the values. On a plateau, where a policy can linger for very long, it is tiny.
"""

from typing import NamedTuple

import numpy as np

from ..._util.csr import CSR
from ...core.rounding import ROUNDING, RoundingError
from .bellman import BellmanProblem


class Residuals(NamedTuple):
    """For each choice: how much its backup exceeds the value, and a bound on the error of that."""

    value: np.ndarray
    error: np.ndarray


def residuals(problem: BellmanProblem, v: np.ndarray, error: RoundingError) -> Residuals:
    """The residuals of `v` in the true problem, which is within `error` of `problem`."""
    rows = problem.transition
    own_value = v[problem.nodes()]
    differences = v[rows.column_indices()] - own_value[rows.row_indices()]
    rises = rows.scale * rows.data * differences
    value = problem.reward - problem.kill_probability * own_value + _by_row(np.add, rows, rises)

    size_of_terms = (
        np.abs(problem.reward)
        + problem.kill_probability * np.abs(own_value)
        + _by_row(np.add, rows, np.abs(rises))
    )
    bound = (problem.backup_rounding() + error.relative) * size_of_terms + error.reward
    bound += (error.kill_probability + _row_sum_mismatch(problem)) * np.abs(own_value)
    if error.transition.any():
        bound += error.transition * _by_row(np.maximum, rows, np.abs(differences))
    return Residuals(value, bound)


def _row_sum_mismatch(problem: BellmanProblem) -> np.ndarray | float:
    """How far each row's weights and κ are from summing to 1.

    Floats such as 0.1, 0.2 and 0.7 do not sum to exactly 1. With discount, the bound holds both
    for those very numbers and for the distribution that they stand for. Without, only the
    distribution has a meaning.
    """
    if problem.kill_probability.min() == 0:
        return 0.0
    rows = problem.transition
    sums = rows.scale * _by_row(np.add, rows, rows.data.astype(np.longdouble))
    of_measuring = np.finfo(np.longdouble).eps * (np.diff(rows.indptr) + 2)
    return (np.abs(1 - sums - problem.kill_probability) + of_measuring).astype(float) + 2 * ROUNDING


def _by_row(operation: np.ufunc, rows: CSR, of_entries: np.ndarray) -> np.ndarray:
    """Reduce each row's entries. An empty row gives 0."""
    reduced = np.zeros(rows.height, of_entries.dtype)
    filled = np.flatnonzero(np.diff(rows.indptr))
    if len(filled):
        reduced[filled] = operation.reduceat(of_entries, rows.indptr[filled])
    return reduced
