"""One step of an option, as matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._util.csr import Sparse, offsets
from .mdp import MDP
from .tabular_option import TabularOption


class OptionRegion(NamedTuple):
    """An option, some states where it starts, and all those where it can then be acting."""

    option: TabularOption
    starts: np.ndarray
    states: np.ndarray

    @classmethod
    def of(
        cls, mdp: MDP, option: TabularOption, starts: np.ndarray | None = None
    ) -> "OptionRegion":
        starts = option.starts if starts is None else starts
        return cls(option, starts, option.reachable_states(mdp, starts))


@dataclass(frozen=True, eq=False)
class OptionStep:
    """One step of an option's policy, from each of the n states where it can be acting.

    Several options may be stacked, one after another. No move then leads from one to another.

    Attributes
    ----------
    owner, states : ndarray, shape (n,)
        Which option each row is of, and in which state. Each option's states ascend.
    starts : ndarray
        The rows where an option starts.
    weights : sparse array, shape (n, S·A)
        The probability of each row of the MDP's table.
    reward : ndarray, shape (n,)
        R.
    ending : ndarray, shape (n,)
        The probability that the episode ends.
    moves : sparse array, shape (n, S)
        The probability of each next state, with the episode still going.
    move_beta : ndarray
        For each entry of `moves`, β in the state that it reaches.
    """

    owner: np.ndarray
    states: np.ndarray
    starts: np.ndarray
    weights: Sparse
    reward: np.ndarray
    ending: np.ndarray
    moves: Sparse
    move_beta: np.ndarray

    @cached_property
    def termination(self) -> Sparse:
        """E [n,S]: the part of `moves` on which the option stops."""
        return self._part(self.move_beta, self.moves.indices.copy(), width=self.moves.shape[1])

    @cached_property
    def continuation(self) -> Sparse:
        """C [n,n]: the part on which it goes on.

        A state that is first reached as the timeout falls is not among the n, and is left out.
        """
        n_acting, n_states = self.moves.shape
        row_keys = self.owner * n_states + self.states
        move_owner = np.repeat(self.owner, np.diff(self.moves.indptr))
        move_keys = move_owner * n_states + self.moves.indices
        next_row = np.minimum(np.searchsorted(row_keys, move_keys), n_acting - 1)
        share = (1 - self.move_beta) * (row_keys[next_row] == move_keys)
        return self._part(share, next_row.astype(self.moves.indices.dtype), width=n_acting)

    def _part(self, share: np.ndarray, column: np.ndarray, width: int) -> Sparse:
        entries = self.moves.data * share, column, self.moves.indptr.copy()
        part = sparse.csr_array(entries, shape=(len(self.states), width))
        part.eliminate_zeros()
        return part


def option_step(mdp: MDP, option: TabularOption, starts: np.ndarray | None = None) -> OptionStep:
    """From `starts`, which by default are all the states where the option may start."""
    return stacked_step(mdp, [OptionRegion.of(mdp, option, starts)])


def stacked_step(mdp: MDP, regions: Sequence[OptionRegion]) -> OptionStep:
    """Only the table's rows in use are touched, so the cost follows the options and not the MDP."""
    sizes = [len(region.states) for region in regions]
    first_row = np.cumsum([0, *sizes])
    weights = _action_weights(mdp, regions, first_row)
    moves = mdp.continuing.take(weights.indices).to_sparse()
    if weights.nnz > weights.shape[0]:
        moves = per_state(weights) @ moves

    starts = []
    move_beta = np.ones(moves.nnz)
    for index, (option, own_starts, states) in enumerate(regions):
        starts.append(first_row[index] + np.searchsorted(states, own_starts))
        if not option.one_step:
            own_moves = slice(moves.indptr[first_row[index]], moves.indptr[first_row[index + 1]])
            move_beta[own_moves] = option.termination[moves.indices[own_moves]]
    return OptionStep(
        owner=np.repeat(np.arange(len(regions)), sizes),
        states=np.concatenate([region.states for region in regions]),
        starts=np.concatenate(starts),
        weights=weights,
        reward=weights @ mdp.reward.ravel(),
        ending=weights @ mdp.ending.ravel(),
        moves=moves,
        move_beta=move_beta,
    )


def per_state(weights: Sparse) -> Sparse:
    """`weights` with a column for each entry, to average over each state's actions."""
    entries = weights.data, np.arange(weights.nnz), weights.indptr
    return sparse.csr_array(entries, shape=(weights.shape[0], weights.nnz))


def _action_weights(mdp: MDP, regions: Sequence[OptionRegion], first_row: np.ndarray) -> Sparse:
    taken = [region.option.actions_taken(region.states, mdp.n_actions) for region in regions]
    row = np.concatenate([each.place + first_row[index] for index, each in enumerate(taken)])
    n_rows = int(first_row[-1])
    entries = (
        np.concatenate([each.probability for each in taken]),
        np.concatenate([each.table_row for each in taken]),
        offsets(row, n_rows),
    )
    return sparse.csr_array(entries, shape=(n_rows, mdp.feasible.size))
