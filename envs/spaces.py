"""Discrete observations as state indices, and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from .._util.errors import SojournError


@dataclass(frozen=True)
class Numbering:
    """Numbers a `Discrete` space, or a product of them, with the last part changing fastest."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    kind: type  # of an observation

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def index(self, observation: Any) -> int:
        """The index of an observation, which is refused if it is not in the space."""
        try:
            if self.kind is int:
                index = int(observation) - self.starts[0]
                if 0 <= index < self.sizes[0] and index + self.starts[0] == observation:
                    return index
            else:
                index = 0
                for part, size, start in zip(observation, self.sizes, self.starts, strict=True):
                    digit = int(part) - start
                    if not 0 <= digit < size or digit + start != part:
                        break
                    index = index * size + digit
                else:
                    return index
        except (TypeError, ValueError, OverflowError):
            pass
        raise SojournError(f"observation {observation!r} is outside the observation space")

    def observation(self, index: int) -> Any:
        if self.kind is int:
            return int(index) + self.starts[0]
        parts = np.add(np.unravel_index(index, self.sizes), self.starts)
        return tuple(parts.tolist()) if self.kind is tuple else parts

    def labels(self) -> Any:
        if self.kind is int:
            return range(self.starts[0], self.starts[0] + self.count)
        parts = np.indices(self.sizes).reshape(len(self.sizes), -1).T + self.starts
        return tuple(f"({','.join(map(str, row))})" for row in parts.tolist())


def numbering(space: gym.Space) -> Numbering | None:
    """The numbering of a space, or None if it is not discrete."""
    if isinstance(space, gym.spaces.Discrete):
        return Numbering((int(space.n),), (int(space.start),), int)
    if isinstance(space, gym.spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return Numbering(tuple(space.nvec.tolist()), tuple(space.start.tolist()), np.ndarray)
    if isinstance(space, gym.spaces.Tuple):
        parts = [part for part in space if isinstance(part, gym.spaces.Discrete)]
        if len(parts) == len(space):
            return Numbering(
                tuple(int(part.n) for part in parts),
                tuple(int(part.start) for part in parts),
                tuple,
            )
    return None


def reward_value(reward: Any, where: Callable[[], object]) -> float:
    """A step's reward as a finite float. `where` gives the state to name if it is not one."""
    try:
        value = float(reward)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise SojournError(
            f"in state {where()!r} the environment paid {reward!r}, which is not a finite number"
        )
    return value
