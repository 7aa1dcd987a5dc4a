"""Options for agents that know only one discount."""

from typing import Any

import gymnasium as gym
import numpy as np

from ..._util.errors import SojournError
from ..._util.random import seeds
from ..to_table import layers, time_limit
from .options_wrapper import OptionsWrapper


class FixedDiscount(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Also terminates after a k-step option with probability 1 − γ^(k−1).

    An ordinary agent that applies γ once per decision then optimises the true objective.
    """

    discounts_once = True  # a step counts as one, whatever its `duration`

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        inner = next((layer for layer in layers(env) if isinstance(layer, OptionsWrapper)), None)
        if inner is None:
            raise SojournError("FixedDiscount goes around an OptionsWrapper")
        if time_limit(inner) is not None:
            raise SojournError(
                "a time limit inside FixedDiscount would cut options and bias the agent. Make the "
                "environment with max_episode_steps=-1, and put TimeLimit outside FixedDiscount"
            )
        self.gamma = inner.gamma
        self._rng = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seeds(seed, 2)[1])
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        survives = self._rng.random() < self.gamma ** (info["duration"] - 1)
        return observation, reward, terminated or not survives, truncated, info
