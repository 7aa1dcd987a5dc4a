"""The one-step MDP that recorded steps describe."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._util.frozen import freeze
from .mdp import MDP
from .spaces import DiscreteSpaces
from .trajectories import Steps


class TransitionCounts(NamedTuple):
    """Each distinct (state, action, next state, terminated) seen: how often, and its rewards."""

    pair: np.ndarray  # s·A+a
    next_state: np.ndarray
    terminated: np.ndarray
    counts: np.ndarray
    reward: np.ndarray  # the mean
    reward_variance: np.ndarray

    def visit_counts(self, domain: DiscreteSpaces) -> np.ndarray:
        """How often each s·A+a was taken."""
        return np.bincount(self.pair, self.counts, domain.feasible.size)


def count_transitions(steps: Steps, domain: DiscreteSpaces) -> TransitionCounts:
    n_states, n_actions = domain.feasible.shape
    pair = steps.state.astype(np.int64) * n_actions + steps.action
    place, keys = pd.factorize((pair * n_states + steps.next_state) * 2 + steps.terminated)
    times = np.bincount(place).astype(float)
    mean = np.bincount(place, steps.reward) / times
    variance = np.bincount(place, (steps.reward - mean[place]) ** 2) / times
    pair, next_state = np.divmod(keys // 2, n_states)
    columns = pair, next_state, keys % 2 == 1, times, mean, variance
    return TransitionCounts._make(map(freeze, columns))


def fitted_mdp(seen: TransitionCounts, domain: DiscreteSpaces) -> MDP:
    """The observed frequencies as an MDP. A pair that was never tried ends the episode in place."""
    n_states, n_actions = domain.feasible.shape
    tries = seen.visit_counts(domain)
    untried = np.flatnonzero(domain.feasible.ravel() & (tries == 0))
    return MDP.from_columns(
        *np.divmod(np.concatenate([seen.pair, untried]), n_actions),
        np.concatenate([seen.counts / tries[seen.pair], np.ones(len(untried))]),
        np.concatenate([seen.next_state, untried // n_actions]),
        np.concatenate([seen.reward, np.zeros(len(untried))]),
        np.concatenate([seen.terminated, np.ones(len(untried), bool)]),
        n_states=n_states,
        state_labels=domain.state_labels,
        action_labels=domain.action_labels,
    )
