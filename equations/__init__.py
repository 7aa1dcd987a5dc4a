"""Every formula and update rule, as a small pure function. The compiled loops call these too."""

from .discovery import eigenpurpose_reward
from .planning import (
    Bounds,
    Occupancy,
    bellman_backup,
    discounted_probability,
    discounted_time,
    expected_duration,
    forward_step,
    fundamental_matrix,
    macqueen_bounds,
    optimal_value,
    perpetuity,
    policy_value,
    reward_model,
    transition_model,
)

__all__ = [
    "Bounds",
    "Occupancy",
    "bellman_backup",
    "discounted_probability",
    "discounted_time",
    "eigenpurpose_reward",
    "expected_duration",
    "forward_step",
    "fundamental_matrix",
    "macqueen_bounds",
    "optimal_value",
    "perpetuity",
    "policy_value",
    "reward_model",
    "transition_model",
]
