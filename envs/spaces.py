"""Discrete observations as state indices, and back."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import SupportsFloat, SupportsInt, TypeAlias, cast

import gymnasium as gym
import numpy as np

from .._util.errors import SojournError
from .._util.labels import Labels

# What a discrete space gives: `Discrete` an int, `Tuple` a tuple, and `MultiDiscrete` an array.
DiscreteObservation: TypeAlias = int | tuple[int, ...] | np.ndarray


@dataclass(frozen=True)
class Numbering:
    """Numbers a `Discrete` space, or a product of them, with the last part changing fastest."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    kind: type  # of an observation

    @property
    def count(self) -> int:
        """The number of observations."""
        return math.prod(self.sizes)

    def index(self, observation: object) -> int:
        """The index of an observation, which is refused if it is not in the space."""
        try:
            if self.kind is int:
                index = int(cast("SupportsInt", observation)) - self.starts[0]
                if 0 <= index < self.sizes[0] and index + self.starts[0] == observation:
                    return index
            else:
                return self._index_of_parts(cast("Iterable[SupportsInt]", observation))
        except (TypeError, ValueError, OverflowError):
            pass
        raise SojournError(f"observation {observation!r} is outside the observation space")

    def _index_of_parts(self, parts: Iterable[SupportsInt]) -> int:
        index = 0
        for part, size, start in zip(parts, self.sizes, self.starts, strict=True):
            digit = int(part) - start
            if not 0 <= digit < size or digit + start != part:
                raise ValueError(part)
            index = index * size + digit
        return index

    def observation(self, index: int) -> DiscreteObservation:
        """The observation with this index."""
        if self.kind is int:
            return int(index) + self.starts[0]
        parts = np.add(np.unravel_index(index, self.sizes), self.starts)
        return tuple(parts.tolist()) if self.kind is tuple else parts

    def labels(self) -> Labels:
        """Each observation itself if it is a number, and otherwise as text, such as "(13,10,0)"."""
        if self.kind is int:
            return range(self.starts[0], self.starts[0] + self.count)
        observations = np.indices(self.sizes).reshape(len(self.sizes), -1).T + self.starts
        return tuple(f"({','.join(map(str, parts))})" for parts in observations.tolist())


def numbering(space: gym.Space) -> Numbering | None:
    """The numbering of a space, or None if it is not discrete."""
    if isinstance(space, gym.spaces.Discrete):
        return Numbering(sizes=(int(space.n),), starts=(int(space.start),), kind=int)
    if isinstance(space, gym.spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return Numbering(
            sizes=tuple(space.nvec.tolist()), starts=tuple(space.start.tolist()), kind=np.ndarray
        )
    if isinstance(space, gym.spaces.Tuple):
        parts = [part for part in space if isinstance(part, gym.spaces.Discrete)]
        if len(parts) == len(space):
            return Numbering(
                sizes=tuple(int(part.n) for part in parts),
                starts=tuple(int(part.start) for part in parts),
                kind=tuple,
            )
    return None


def reward_value(reward: SupportsFloat, where: Callable[[], object]) -> float:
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
