"""Solvers of Bellman's equation over an infinite horizon. They know nothing of options."""

from .bellman import BellmanProblem, BoundedSolution
from .bellman_residuals import residuals
from .dispatch import (
    Divergent,
    solve_bellman,
    solve_from_guess,
    solve_to_relative_accuracy,
    within_tolerance,
)

__all__ = [
    "BellmanProblem",
    "BoundedSolution",
    "Divergent",
    "residuals",
    "solve_bellman",
    "solve_from_guess",
    "solve_to_relative_accuracy",
    "within_tolerance",
]
