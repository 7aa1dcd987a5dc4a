"""Actions as options."""

from dataclasses import dataclass

import gymnasium as gym

from ..core.mdp import MDP
from ..core.option import Option
from ..envs.to_table import actions_of


@dataclass(frozen=True)
class _Always:
    """A policy of one action, which unlike a lambda can be pickled."""

    action: int

    def __call__(self, _observation: object) -> int:
        return self.action


def primitives(mdp: MDP | gym.Env) -> list[Option]:
    """One option for each action of an MDP or environment, available where it is feasible."""
    labels, feasible = actions_of(mdp)
    first = int(getattr(mdp.action_space, "start", 0)) if isinstance(mdp, gym.Env) else 0
    return [
        Option(
            policy=_Always(first + index) if first else index,
            termination=1.0,
            initiation=None if feasible is None else feasible[:, index],
            name=str(label),
        )
        for index, label in enumerate(labels)
    ]
