"""The joint law of an option's outcomes, as weighted rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .errors import PROBABILITY_TOLERANCE, SojournError, check_array
from .labels import Labels, encode, labelled

# Tables of values are [S,O] arrays, so this bounds the memory that labels alone can ask for.
MAX_PAIRS = 50_000_000


@dataclass(frozen=True, eq=False)
class Law:
    """Rows of (state, option, next state, duration, reward, terminated), each with a probability.

    Columns hold indices. `reward` is r, already discounted. A `next_state` of −1 in a row that is
    not `terminated` means that the option was still running after `duration`.
    """

    state: np.ndarray
    option: np.ndarray
    next_state: np.ndarray
    duration: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    probability: np.ndarray
    state_labels: Labels
    option_labels: Labels

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.state_labels), len(self.option_labels)

    @property
    def pair(self) -> np.ndarray:
        """Each row's s·O+o."""
        return self.state.astype(np.int64) * self.shape[1] + self.option

    @property
    def running(self) -> np.ndarray:
        return (self.next_state < 0) & ~self.terminated

    def per_pair(self, values: np.ndarray | float) -> np.ndarray:
        """[S,O]: the expectation of a column."""
        size = self.shape[0] * self.shape[1]
        return np.bincount(self.pair, self.probability * values, size).reshape(self.shape)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "state": labelled(self.state, self.state_labels),
                "option": labelled(self.option, self.option_labels),
                "next_state": labelled(self.next_state, self.state_labels),
                "duration": self.duration,
                "reward": self.reward,
                "terminated": self.terminated,
                "probability": self.probability,
            }
        )

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Law":
        frame = pd.DataFrame(frame)
        for column in ("state", "option", "next_state", "duration", "reward", "probability"):
            if column not in frame:
                raise SojournError(f"the outcomes have no column {column!r}")
        if frame.empty:
            raise SojournError("the outcomes have no rows")
        (state, next_state), states = encode(frame["state"], frame["next_state"])
        (option,), options = encode(frame["option"])
        check_size(len(states), len(options))
        duration, reward, chance, ends = (
            check_array(name, frame[name]) if name in frame else np.zeros(len(frame))
            for name in ("duration", "reward", "probability", "terminated")
        )
        if (blank := (state < 0) | (option < 0)).any():
            raise SojournError(f"row {frame.index[blank.argmax()]}: the state or option is missing")
        law = cls(state, option, next_state, duration, reward, ends == 1, chance, states, options)

        def require(valid: np.ndarray, fault: str, values: np.ndarray) -> None:
            if not valid.all():
                at = valid.argmin()
                raise SojournError(
                    f"state {states[state[at]]!r}, option {options[option[at]]!r}: "
                    + fault.format(f"{values[at]:.10g}")
                )

        require(np.isfinite(duration) & (duration > 0), "duration {} is not positive", duration)
        require(np.isfinite(reward), "reward {} is not a finite number", reward)
        require((ends == 0) | (ends == 1), "terminated must be true or false, not {}", ends)
        require(chance >= 0, "probability {} is negative or not a number", chance)
        sums = law.per_pair(1.0)[state, option]
        require(np.abs(sums - 1) <= PROBABILITY_TOLERANCE, "probabilities sum to {}, not 1", sums)
        chance = chance / sums
        return cls(state, option, next_state, duration, reward, ends == 1, chance, states, options)


def check_size(n_states: int, n_options: int) -> None:
    if n_states * n_options > MAX_PAIRS:
        raise SojournError(
            f"{n_states:,} states and {n_options:,} options make more than {MAX_PAIRS:,} pairs; "
            "check that these columns hold labels and not measurements or identifiers"
        )


def discounted_time(duration: np.ndarray, gamma: float) -> np.ndarray:
    """What a reward of 1 per step is worth over `duration`: (1 − γ^k)/(1 − γ), or k at γ = 1."""
    if gamma in (0, 1):
        return duration.astype(float) if gamma else (duration > 0).astype(float)
    return -np.expm1(duration * np.log(gamma)) / (1 - gamma)
