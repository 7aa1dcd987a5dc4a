"""The joint law of an option's outcomes, as weighted rows."""

from collections.abc import Sized
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._util.errors import SojournError
from .._util.frozen import freeze, freeze_loaded, frozen_copy
from .._util.labels import Labels, check_labels, encode, labelled
from .._util.validation import (
    MAX_PAIRS,
    PROBABILITY_TOLERANCE,
    as_array,
    check_array,
    check_indices,
    check_kind,
    check_mask,
)


@dataclass(frozen=True, eq=False)
class OutcomeDistribution:
    """Rows of (state, option, next state, duration, reward, terminated), each with a probability.

    Columns hold indices. `reward` is r, already discounted. A `next_state` of −1 in a row that is
    not `terminated` means that the option was still running after `duration`.

    A law never changes. It copies each array that is not frozen already.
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

    def __post_init__(self) -> None:
        states = _checked_labels("state", self.state_labels)
        options = _checked_labels("option", self.option_labels)
        check_size(len(states), len(options))
        state = check_indices("state", self.state, len(states))
        option = check_indices("option", self.option, len(options))
        next_state = check_indices("next_state", self.next_state, len(states), low=-1)
        duration = as_array("duration", self.duration)
        if duration.dtype != np.int64:  # whole durations stay whole
            duration = check_array("duration", duration)
        terminated = as_array("terminated", self.terminated)
        if terminated.dtype != bool:
            terminated = check_mask("terminated", terminated)
        columns = {
            "state": frozen_copy(state, np.int32),
            "option": frozen_copy(option, np.int32),
            "next_state": frozen_copy(next_state, np.int32),
            "duration": frozen_copy(duration, duration.dtype),
            "reward": frozen_copy(check_array("reward", self.reward), float),
            "terminated": frozen_copy(terminated, bool),
            "probability": frozen_copy(check_array("probability", self.probability), float),
        }
        for name, column in columns.items():
            if column.shape != state.shape:
                raise SojournError(f"{name} has shape {column.shape}; expected {state.shape}")
        vars(self).update(columns, state_labels=states, option_labels=options)

        for name in ("duration", "reward", "probability"):
            self._require(
                np.isfinite(columns[name]), name + " {} is not a finite number", columns[name]
            )
        for name in ("duration", "probability"):
            self._require(columns[name] >= 0, name + " {} is negative", columns[name])

    def __setstate__(self, state: dict[str, object]) -> None:
        """Unpickling and copying make arrays writable, so freeze them again."""
        for name, value in state.items():
            vars(self)[name] = freeze_loaded(value) if isinstance(value, np.ndarray) else value

    def _require(self, valid: np.ndarray, fault: str, values: np.ndarray) -> None:
        """Refuse the first row that is not `valid`, with its value in place of {} in `fault`."""
        if not valid.all():
            row = valid.argmin()
            state = self.state_labels[self.state[row]]
            option = self.option_labels[self.option[row]]
            cause = fault.format(f"{values[row]:.10g}")
            raise SojournError(f"state {state!r}, option {option!r}: {cause}")

    def check_sums(self) -> np.ndarray:
        """Each row's pair's total probability, which is refused unless it is close to 1."""
        sums = self.per_pair(1.0)[self.state, self.option]
        excess = np.abs(sums - 1)
        self._require(excess <= PROBABILITY_TOLERANCE, "probabilities sum to {}, not 1", sums)
        return sums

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
        values = check_array("values", values, (), self.probability.shape)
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
    def from_frame(cls, frame: pd.DataFrame) -> "OutcomeDistribution":
        try:
            frame = pd.DataFrame(frame)
        except (TypeError, ValueError) as error:
            raise SojournError(
                f"the outcomes must be a DataFrame or a joint law: {error}"
            ) from None
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()][0]
            raise SojournError(f"the outcomes have two columns named {repeated!r}")
        for column in ("state", "option", "next_state", "duration", "reward", "probability"):
            if column not in frame:
                raise SojournError(f"the outcomes have no column {column!r}")
        if frame.empty:
            raise SojournError("the outcomes have no rows")
        (state, next_state), states = encode(frame["state"], frame["next_state"])
        (option,), options = encode(frame["option"])
        duration, reward, chance, ends = (
            check_array(name, frame[name]) if name in frame else np.zeros(len(frame))
            for name in ("duration", "reward", "probability", "terminated")
        )
        if (blank := (state < 0) | (option < 0)).any():
            raise SojournError(f"row {frame.index[blank][0]}: the state or option is missing")
        law = cls(state, option, next_state, duration, reward, ends == 1, chance, states, options)
        law._require(duration > 0, "duration {} is not positive", duration)
        law._require((ends == 0) | (ends == 1), "terminated must be true or false, not {}", ends)
        return replace(law, probability=freeze(law.probability / law.check_sums()))


def _checked_labels(kind: str, labels: Labels) -> Labels:
    check_kind(f"{kind}_labels", labels, Sized, "a list")
    return check_labels(kind, labels, len(labels))


def check_size(n_states: int, n_options: int) -> None:
    if n_states * n_options > MAX_PAIRS:
        raise SojournError(
            f"{n_states:,} states and {n_options:,} options make more than {MAX_PAIRS:,} pairs; "
            "check that these columns hold labels and not measurements or identifiers"
        )
