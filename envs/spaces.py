"""Discrete observations as state indices, and back."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from ..core.errors import SojournError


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
        index = 0
        parts = (observation,) if self.kind is int else observation
        for part, size, start in zip(parts, self.sizes, self.starts, strict=True):
            if not 0 <= part - start < size:
                raise SojournError(f"observation {observation!r} is outside the observation space")
            index = index * size + int(part) - start
        return index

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
