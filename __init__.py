"""Reinforcement learning with options: actions that last a random time.

Importing the package registers its environments. Everything else loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from ._util.errors import SojournError

if TYPE_CHECKING:
    from . import agents, envs, equations, estimators, experiments, options, planners
    from .core.mdp import MDP
    from .core.option import Option
    from .core.option_model import OptionModel
    from .core.outcome_distribution import OutcomeDistribution
    from .core.trajectories import Rollouts

__all__ = [
    "MDP",
    "Option",
    "OptionModel",
    "OutcomeDistribution",
    "Rollouts",
    "SojournError",
    "agents",
    "envs",
    "equations",
    "estimators",
    "experiments",
    "options",
    "planners",
]

_CORE_MODULES = {
    "MDP": "mdp",
    "Option": "option",
    "OptionModel": "option_model",
    "OutcomeDistribution": "outcome_distribution",
    "Rollouts": "trajectories",
}

for _name in ("FourRooms", "GridWorld", "Rooms", "Sepsis", "ICUSepsis", "Dosing", "Monitoring"):
    gymnasium.register(
        f"sojourn/{_name}-v0",
        entry_point=f"sojourn.envs:{_name}",
        vector_entry_point=f"sojourn.envs:{_name}Vector",
    )


def __getattr__(name: str) -> Any:
    if name in _CORE_MODULES:
        return getattr(import_module(f".core.{_CORE_MODULES[name]}", __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
