"""The multi-time model of a set of options."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from .errors import check_gamma
from .jit import entry
from .labels import Labels
from .law import Law
from .rows import Rows, Sparse

# A pair is unknown when more than this much of its discounted outcome was never seen to finish.
MAX_UNRESOLVED = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class OptionModel:
    """r^o and p^o for every state and option.

    `reward` [S,O] is −inf where an option is not `available` and NaN where it is unknown.
    `duration` [S,O] is the mean number of steps, and `ending` [S,O] the chance that no decision
    follows, because the episode ends or the option never does.
    """

    gamma: float
    reward: np.ndarray
    available: np.ndarray
    duration: np.ndarray
    ending: np.ndarray
    transition_rows: Rows
    exit_rows: Rows
    state_labels: Labels
    option_labels: Labels
    initial: np.ndarray | None = None

    @cached_property
    def transition(self) -> Sparse:
        """p^o, sparse [S·O,S] with row s·O+o: Σ_k γ^k p(s', k | s, o)."""
        return self.transition_rows.sparse()

    @cached_property
    def exit(self) -> Sparse:
        """The same without discount: the chance of ending in each state."""
        return self.exit_rows.sparse()

    @property
    def n_states(self) -> int:
        return self.reward.shape[0]

    @property
    def n_options(self) -> int:
        return self.reward.shape[1]

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.reward)

    def backup(self, v: np.ndarray) -> np.ndarray:
        """Q[S,O] = r^o + p^o V. Where `v` is not finite, what leads there is unknown."""
        finite = np.isfinite(v)
        onward = self.transition_rows.times(np.where(finite, v, 0.0))
        if not finite.all():
            onward[self.transition_rows.times(1.0 - finite) > 0] = np.nan
        return self.reward + onward.reshape(self.reward.shape)

    @classmethod
    def from_outcomes(cls, frame: pd.DataFrame | Law, gamma: float) -> "OptionModel":
        """From weighted rows of the joint law of each option's outcomes.

        The columns are `state`, `option`, `next_state`, `duration`, `reward` (r, already
        discounted), `probability` and, optionally, `terminated`. A row with no next state that is
        not terminated stands for the chance of still running after its duration.
        """
        gamma = check_gamma(gamma)
        law = frame if isinstance(frame, Law) else Law.from_frame(frame)
        n_states, n_options = law.shape
        cell, pair, column = number_cells(law)
        sums = np.zeros((len(pair), 4))
        duration = law.duration.astype(float, copy=False)
        _add_up(cell, law.probability, gamma**duration, law.reward, duration, sums)
        chance, discounted, reward, steps = sums.T

        def per_pair(values: np.ndarray) -> np.ndarray:
            return np.bincount(pair, values, n_states * n_options).reshape(law.shape)

        exits, running = column < n_states, column == 2 * n_states + 1
        available = per_pair(chance) > 0
        unresolved = per_pair(discounted * running)
        known = (per_pair(chance * ~running) > 0) & (unresolved <= MAX_UNRESOLVED)
        kept = exits & known.ravel()[pair]

        def rows(values: np.ndarray) -> Rows:
            shape = n_states * n_options, n_states
            return Rows.of(
                sparse.csr_array((values[kept], (pair[kept], column[kept])), shape=shape)
            )

        return cls(
            gamma,
            np.where(known, per_pair(reward), np.where(available, np.nan, -np.inf)),
            available,
            np.where(known, per_pair(steps), np.nan),
            per_pair(chance * ~exits),
            rows(discounted),
            rows(chance),
            law.state_labels,
            law.option_labels,
        )

    def __repr__(self) -> str:
        return f"OptionModel({self.n_states:,} states, {self.n_options:,} options, γ={self.gamma})"


def number_cells(law: Law) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group rows by pair and outcome: each row's cell, and each cell's pair and column.

    Columns 0 to S−1 are exits. Column S+1+s' is the end of the episode in s' (S if that is not
    recorded), and column 2S+1 is still running.
    """
    n_states, n_options = law.shape
    width = 2 * n_states + 2
    key = np.empty(len(law.state), np.int64)
    _cell_keys(law.state, law.option, law.next_state, law.terminated, n_states, n_options, key)
    if n_states * n_options * width <= len(key):
        return key, *np.divmod(np.arange(n_states * n_options * width), width)
    cell, keys = pd.factorize(key)
    return cell, *np.divmod(keys, width)


@entry
def _cell_keys(
    state: np.ndarray,
    option: np.ndarray,
    next_state: np.ndarray,
    terminated: np.ndarray,
    n_states: int,
    n_options: int,
    key: np.ndarray,
) -> None:
    for i in range(len(key)):
        column = next_state[i] if next_state[i] >= 0 else 2 * n_states + 1
        column = n_states + 1 + next_state[i] if terminated[i] else column
        key[i] = (state[i] * n_options + option[i]) * (2 * n_states + 2) + column


@entry
def _add_up(
    cell: np.ndarray,
    probability: np.ndarray,
    discount: np.ndarray,
    reward: np.ndarray,
    duration: np.ndarray,
    sums: np.ndarray,
) -> None:
    for i in range(len(cell)):
        at, chance = np.uint64(cell[i]), probability[i]
        sums[at, 0] += chance
        sums[at, 1] += chance * discount[i]
        sums[at, 2] += chance * reward[i]
        sums[at, 3] += chance * duration[i]
