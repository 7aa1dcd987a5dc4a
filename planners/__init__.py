"""Exact models and values. Each answer comes with a proven bound, or is refused."""

from .backward import HorizonSolution
from .horizon import solve_horizon
from .interruption import Interrupted, evaluate_interrupted, solve_interrupted
from .models import option_model, time_share
from .optimum import Divergent
from .outcomes import joint_law, outcomes
from .stages import Stage, solve_stages
from .values import Evaluation, Solution, evaluate, solve

__all__ = [
    "Divergent",
    "Evaluation",
    "HorizonSolution",
    "Interrupted",
    "Solution",
    "Stage",
    "evaluate",
    "evaluate_interrupted",
    "joint_law",
    "option_model",
    "outcomes",
    "solve",
    "solve_horizon",
    "solve_interrupted",
    "solve_stages",
    "time_share",
]
