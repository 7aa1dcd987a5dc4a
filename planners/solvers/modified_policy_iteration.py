"""Modified policy iteration (Puterman and Shin, 1978), the fastest method where states mix quickly.

It alternates between one optimal backup, which proves a bound and improves the policy, and as many
cheap backups under that policy as are worth their cost.
"""

import numpy as np

from .backups import Backups
from .bellman import BoundedSolution

# Each sweep must narrow the bounds to this share, or another method will do better.
_SLOWEST_RATE = 0.8
_SWEEPS_JUDGED = 3
_MOST_ROUNDS = 40
_LEAST_NARROWING = 0.1  # of the bounds, in the evaluation of one policy
_NEARLY_EQUAL = 1.01


def modified_policy_iteration(backups: Backups, tol: float) -> BoundedSolution | None:
    """A solution within `tol`, or None as soon as this method turns out to be slow."""
    share_changed = 1.0
    for _ in range(_MOST_ROUNDS):
        choice = backups.cache.choice.copy()
        # The fewer choices are still changing, the further it pays to evaluate them.
        v = _evaluate_partly(backups, tol, narrowing=min(share_changed, _LEAST_NARROWING))
        if v is None:
            return None
        solution = backups.optimal(v)
        if solution.bound <= tol:
            return solution
        if backups.rounding_floor() > tol / 2:
            return None
        share_changed = np.count_nonzero(solution.choice != choice) / len(choice)
    return None


def _evaluate_partly(backups: Backups, tol: float, narrowing: float) -> np.ndarray | None:
    """Sweep until the bounds on the policy's value have narrowed that much. None if it is slow."""
    v = backups.latest
    widths: list[float] = []
    while True:
        v, remaining = backups.of_policy(v)
        widths.append(remaining.high - remaining.low)
        if widths[-1] <= max(tol, widths[0] * narrowing):
            break
        if len(widths) > _SWEEPS_JUDGED + 1:
            slowest_width = widths[-1 - _SWEEPS_JUDGED] * _SLOWEST_RATE**_SWEEPS_JUDGED
            if not widths[-1] < slowest_width:
                return None
    # Where every row loses the same share, a common shift to mid-bounds loses no information.
    if backups.kill_probability.high < _NEARLY_EQUAL * backups.kill_probability.low:
        v += (remaining.low + remaining.high) / 2
    return v
