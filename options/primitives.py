"""Actions as options."""

import gymnasium as gym

from ..core.mdp import MDP
from ..core.option import Option
from ..envs.tables import actions_of


def primitives(mdp: MDP | gym.Env) -> list[Option]:
    """One option for each action of an MDP or environment, available where it is feasible."""
    labels, feasible = actions_of(mdp)
    return [
        Option(action, 1.0, None if feasible is None else feasible[:, action], name=str(label))
        for action, label in enumerate(labels)
    ]
