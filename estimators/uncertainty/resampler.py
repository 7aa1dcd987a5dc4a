"""What the bootstrap needs from the data behind an estimate."""

from typing import NamedTuple, Protocol

import numpy as np

from ..._util.csr import Sparse


class Draws(NamedTuple):
    """B plausible models of P pairs.

    `unobserved_mass` is the probability of an outcome of which nothing is known, discounted to the
    time from which nothing is known. `reward` and `transition` leave that outcome out.
    """

    reward: np.ndarray  # [B,P]
    unobserved_mass: np.ndarray  # [B,P]
    transition: Sparse  # [B·P,S]


class EstimatedOutcomes(NamedTuple):
    """Each outcome of each pair, with its estimated probability and that weighted by γ^k."""

    pair: np.ndarray  # s·O + o
    next_state: np.ndarray
    terminated: np.ndarray
    probability: np.ndarray
    discounted: np.ndarray

    def sorted(self) -> "EstimatedOutcomes":
        """In order of pair, next state and `terminated`."""
        order = np.lexsort((self.terminated, self.next_state, self.pair))
        return EstimatedOutcomes._make(column[order] for column in self)


class Resampler(Protocol):
    """The data behind an estimate, which it can weight at random. A pair is given as s·O + o."""

    @property
    def largest_discount(self) -> float:
        """The most that γ^k is taken to be, for an outcome that was never seen."""
        ...

    def outcomes(self) -> EstimatedOutcomes:
        """The outcomes in the estimate itself."""
        ...

    def exits(self, pair: int) -> np.ndarray:
        """The states in which a draw can have the pair end."""
        ...

    def draw_size(self, pairs: np.ndarray) -> int:
        """About how many entries one draw of these pairs takes."""
        ...

    def draw(self, pairs: np.ndarray, n_draws: int, rng: np.random.Generator) -> Draws:
        """The models of these pairs under `n_draws` random weightings of the data."""
        ...
