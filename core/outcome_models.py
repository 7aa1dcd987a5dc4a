"""Option models from the joint law of their outcomes.

    r^o(s) = Σ probability · reward,    p^o(s, s′) = Σ probability · γ^duration · [ends in s′]

Rows that share a pair and an outcome are first added up into one *cell*.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._util.csr import CSR
from .._util.jit import jit_entry
from ..equations.planning import discounted_probability
from .outcome_distribution import OutcomeDistribution
from .pair_models import MAX_UNRESOLVED, PairModels, kill_probability
from .pairs import Pairs
from .rounding import ROUNDING, RoundingError


class Cells(NamedTuple):
    """Each outcome of each pair, with sums over its rows of probability times something.

    A `next_state` of −1 that is not `terminated` stands for still running.
    """

    pair: np.ndarray  # s·O + o
    next_state: np.ndarray
    terminated: np.ndarray
    probability: np.ndarray
    discounted: np.ndarray  # times γ^duration
    reward: np.ndarray  # times the reward
    duration: np.ndarray  # times the duration

    @property
    def running(self) -> np.ndarray:
        return (self.next_state < 0) & ~self.terminated


class OutcomeModels(NamedTuple):
    """What a law shows of each of its pairs, and the discounted probability of still running."""

    seen: PairModels
    unresolved: np.ndarray

    @property
    def finished(self) -> np.ndarray:
        """[P]: whether so little is unresolved that the pair counts as known."""
        return self.unresolved <= MAX_UNRESOLVED


def outcome_models(law: OutcomeDistribution, gamma: float) -> OutcomeModels:
    n_states, n_options = law.shape
    cells = cells_of(law, gamma)
    index, row = np.unique(cells.pair, return_inverse=True)
    exits = ~cells.running & ~cells.terminated

    def per_pair(of_cells: np.ndarray) -> np.ndarray:
        return np.bincount(row, of_cells, len(index))

    def by_exit(of_cells: np.ndarray) -> CSR:
        places = row[exits], cells.next_state[exits]
        matrix = sparse.csr_array((of_cells[exits], places), shape=(len(index), n_states))
        return CSR.of(matrix).frozen()

    transition = by_exit(cells.discounted)
    ending = per_pair(cells.probability * ~exits)
    seen = PairModels(
        pairs=Pairs(index, n_states, n_options),
        reward=per_pair(cells.reward),
        duration=per_pair(cells.duration),
        ending=ending,
        kill_probability=kill_probability(transition, ending, gamma),
        transition=transition,
        exit=by_exit(cells.probability),
    )
    return OutcomeModels(seen, unresolved=per_pair(cells.discounted * cells.running))


def outcome_rounding(law: OutcomeDistribution, models: PairModels, gamma: float) -> RoundingError:
    """The rounding made in adding up `models` from a law that is exact."""
    listed = law.probability > 0
    row = models.pairs.rows_of(law.pair[listed])
    n_terms = np.bincount(row, minlength=len(models))
    reward_size = np.bincount(row, np.abs(law.probability * law.reward)[listed], len(models))
    # Each term is rounded in normalising the pair's probabilities and in the sum, and a few
    # times more in the power and the products.
    relative = (2 * n_terms + 4) * ROUNDING
    transition_error = relative * models.transition.matvec(np.ones(models.pairs.n_states))
    return RoundingError(
        reward=relative * reward_size,
        transition=transition_error,
        kill_probability=relative * models.ending if gamma == 1 else transition_error,
    )


def cells_of(law: OutcomeDistribution, gamma: float) -> Cells:
    """The cells of a law that have any probability."""
    n_states, n_options = law.shape
    n_outcomes = 2 * (n_states + 1)
    n_keys = n_states * n_options * n_outcomes
    key = np.empty(len(law.state), np.int64)
    _cell_keys(law.state, law.option, law.next_state, law.terminated, n_states, n_options, key)
    if n_keys <= len(key):  # a table of every key is then quicker than hashing
        cell, cell_keys = key, np.arange(n_keys)
    else:
        cell, cell_keys = pd.factorize(key)

    duration = law.duration.astype(float, copy=False)
    duration.flags.writeable = False  # so that whole and fractional durations compile alike
    sums = np.zeros((len(cell_keys), 4))
    discounted = discounted_probability(law.probability, duration, gamma)
    _add_up(cell, law.probability, discounted, law.reward, duration, sums)
    possible = sums[:, 0] > 0
    pair, outcome = np.divmod(cell_keys[possible], n_outcomes)
    terminated, shifted_state = np.divmod(outcome, n_states + 1)
    probability, discounted, reward, total_duration = sums[possible].T
    return Cells(
        pair=pair,
        next_state=shifted_state - 1,
        terminated=terminated == 1,
        probability=probability,
        discounted=discounted,
        reward=reward,
        duration=total_duration,
    )


@jit_entry
def _cell_keys(
    state: np.ndarray,
    option: np.ndarray,
    next_state: np.ndarray,
    terminated: np.ndarray,
    n_states: int,
    n_options: int,
    key: np.ndarray,
) -> None:
    """One number for each row, whose digits are the pair, `terminated` and the next state + 1."""
    for i in range(len(key)):
        pair = np.int64(state[i]) * n_options + option[i]
        key[i] = (2 * pair + terminated[i]) * (n_states + 1) + next_state[i] + 1


@jit_entry
def _add_up(
    cell: np.ndarray,
    probability: np.ndarray,
    discounted: np.ndarray,
    reward: np.ndarray,
    duration: np.ndarray,
    sums: np.ndarray,
) -> None:
    for i in range(len(cell)):
        at = np.uint64(cell[i])
        sums[at, 0] += probability[i]
        sums[at, 1] += discounted[i]
        sums[at, 2] += probability[i] * reward[i]
        sums[at, 3] += probability[i] * duration[i]
