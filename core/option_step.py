"""One step of an option, as matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .._util.csr import Sparse
from .mdp import MDP
from .tabular_option import TabularOption


@dataclass(frozen=True, eq=False)
class OptionStep:
    """One step of an option's policy, from each of the n states where it can be acting.

    Attributes
    ----------
    states : ndarray, shape (n,)
        Ascending.
    starts : ndarray
        The places in `states` of those where the option starts.
    weights : sparse array, shape (n, S·A)
        The probability of each row of the MDP's table.
    reward : ndarray, shape (n,)
        R.
    ending : ndarray, shape (n,)
        The probability that the episode ends.
    moves : sparse array, shape (n, S)
        The probability of each next state, with the episode still going.
    beta : ndarray, shape (S,)
    """

    states: np.ndarray
    starts: np.ndarray
    weights: Sparse
    reward: np.ndarray
    ending: np.ndarray
    moves: Sparse
    beta: np.ndarray

    @cached_property
    def termination(self) -> Sparse:
        """E [n,S]: the part of `moves` on which the option stops."""
        next_state = self.moves.indices
        return self._part(self.beta[next_state], next_state, width=self.moves.shape[1])

    @cached_property
    def continuation(self) -> Sparse:
        """C [n,n]: the part on which it goes on.

        A state that is first reached as the timeout falls is not among the n, and is left out.
        """
        next_state = self.moves.indices
        place = np.minimum(np.searchsorted(self.states, next_state), len(self.states) - 1)
        share = (1 - self.beta[next_state]) * (self.states[place] == next_state)
        return self._part(share, place.astype(next_state.dtype), width=len(self.states))

    def _part(self, share: np.ndarray, column: np.ndarray, width: int) -> Sparse:
        entries = self.moves.data * share, column.copy(), self.moves.indptr.copy()
        part = sparse.csr_array(entries, shape=(len(self.states), width))
        part.eliminate_zeros()
        return part


def option_step(mdp: MDP, option: TabularOption, starts: np.ndarray | None = None) -> OptionStep:
    """Only the rows in use are touched, so the cost follows the option and not the MDP."""
    starts = option.starts if starts is None else starts
    states = option.reachable_states(mdp, starts)
    weights = option.action_weights(states, mdp.n_actions)
    moves = mdp.continuing.take(weights.indices).to_sparse()
    if option.policy.ndim == 2:
        moves = per_state(weights) @ moves
    return OptionStep(
        states=states,
        starts=np.searchsorted(states, starts),
        weights=weights,
        reward=weights @ mdp.reward.ravel(),
        ending=weights @ mdp.ending.ravel(),
        moves=moves,
        beta=np.broadcast_to(1.0, mdp.n_states) if option.one_step else option.termination,
    )


def per_state(weights: Sparse) -> Sparse:
    """`weights` with a column for each entry, to average over each state's actions."""
    entries = weights.data, np.arange(weights.nnz), weights.indptr
    return sparse.csr_array(entries, shape=(weights.shape[0], weights.nnz))
