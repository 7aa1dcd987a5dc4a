"""The states and actions that options are written over."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._util.labels import Labels
from .mdp import MDP


class DiscreteSpaces(NamedTuple):
    """The states and actions that options are written over. `mdp` is None without a table."""

    state_labels: Labels
    action_labels: Labels
    feasible: np.ndarray
    mdp: MDP | None = None
    observation: Callable[[int], Any] = int  # what a function-valued option sees in a state
    first_action: int = 0  # the action that such a function returns for index 0
    action_mask: np.ndarray | None = None  # [S,A]: what an environment with no table allows

    @classmethod
    def of(cls, mdp: MDP) -> "DiscreteSpaces":
        return cls(mdp.state_labels, mdp.action_labels, mdp.feasible, mdp)
