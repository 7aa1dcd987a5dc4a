"""Options one step at a time: each on its own, and all together as one flat chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .errors import SojournError
from .mdp import MDP
from .option_table import TabledOption
from .rows import Sparse

MAX_CHAIN_ENTRIES = 200_000_000


@dataclass(frozen=True, eq=False)
class OptionStep:
    """One step of an option's policy, from each of the n states where it can be acting."""

    states: np.ndarray  # [n]
    starts: np.ndarray  # positions in `states`
    weights: Sparse  # [n, S·A]: the chance of each row of the MDP's table
    reward: np.ndarray  # [n]
    ending: np.ndarray  # [n]: the chance that the episode ends
    moves: Sparse  # [n,S]: the chance of each next state with the episode still going
    termination: np.ndarray  # [S]

    @cached_property
    def stops(self) -> Sparse:
        """[n,S]: the part of `moves` where β fires."""
        return scale_columns(self.moves, self.termination)

    @cached_property
    def goes_on(self) -> Sparse:
        """[n,n]: the part of `moves` where it does not."""
        return scale_columns(self.moves[:, self.states], 1 - self.termination[self.states])


def option_step(mdp: MDP, option: TabledOption, starts: np.ndarray | None = None) -> OptionStep:
    starts = np.flatnonzero(option.initiation) if starts is None else starts
    states = option.region(mdp, starts)
    weights = option.action_weights(states, mdp.n_actions)
    return OptionStep(
        states,
        np.searchsorted(states, starts),
        weights,
        weights @ mdp.reward.ravel(),
        weights @ mdp.ending.ravel(),
        # Only the rows in use are touched, so that the cost follows the option's region.
        per_state(weights) @ mdp.continuing.take(weights.indices.astype(np.int64)).sparse(),
        np.ones(mdp.n_states) if option.one_step else option.termination,
    )


def per_state(weights: Sparse) -> Sparse:
    """`weights` with a column for each entry, to average over each state's actions."""
    parts = weights.data, np.arange(weights.nnz), weights.indptr
    return sparse.csr_array(parts, shape=(weights.shape[0], weights.nnz))


def scale_columns(matrix: Sparse, factors: np.ndarray) -> Sparse:
    scaled = matrix.copy()
    scaled.data *= factors[scaled.indices]
    scaled.eliminate_zeros()
    return scaled


@dataclass(frozen=True, eq=False)
class Chain:
    """The process over (state, running option, steps run), one primitive step at a time.

    The first S nodes are decisions, with a row for each option that may start there. Each later
    node is an option in mid-run, with one row. Rows are sorted by node.
    """

    state: np.ndarray  # of each node
    steps_run: np.ndarray  # of each node; 0 at a decision, and at most 1 without a timeout
    node: np.ndarray  # of each row
    option: np.ndarray  # of each row
    reward: np.ndarray  # of each row
    ending: np.ndarray  # of each row
    moves: Sparse  # [rows, nodes], undiscounted


def flat_chain(mdp: MDP, options: Sequence[TabledOption], horizon: int | None = None) -> Chain:
    """The chain of `options`. A timeout beyond `horizon` can never fire, and is left out."""
    n_states = n_nodes = mdp.n_states
    nodes = [(np.arange(n_states), np.zeros(n_states, np.int64))]
    rows, entries, n_rows, n_entries = [], [], 0, 0
    for index, option in enumerate(options):
        step = option_step(mdp, option)
        inner = np.unique(step.goes_on.indices)
        timeout = option.timeout if len(inner) else None
        timeout = None if timeout and horizon is not None and timeout > horizon else timeout
        n_entries += (timeout or 2) * (step.stops.nnz + step.goes_on.nnz)
        if n_entries > MAX_CHAIN_ENTRIES:
            raise SojournError(
                f"following option {option.label!r} step by step needs more than "
                f"{MAX_CHAIN_ENTRIES:,} entries; shorten its timeout or use fewer options"
            )
        node = step.states[step.starts]
        for steps_run in range(timeout or 2):
            local = inner if steps_run else step.starts
            if steps_run:
                node = n_nodes + np.arange(len(inner))
                nodes.append((step.states[inner], np.full(len(inner), steps_run)))
                n_nodes += len(inner)
            if steps_run + 1 == timeout:
                blocks = [(step.moves[local], 0)]
            else:
                following = n_nodes - len(inner) if steps_run and not timeout else n_nodes
                blocks = [(step.stops[local], 0), (step.goes_on[local][:, inner], following)]
            for block, first_column in blocks:
                block = block.tocoo()
                entries.append((block.data, block.row + n_rows, block.col + first_column))
            rows.append((node, np.full(len(node), index), step.reward[local], step.ending[local]))
            n_rows += len(node)
    state, steps_run = map(np.concatenate, zip(*nodes, strict=True))
    node, option, reward, ending = map(np.concatenate, zip(*rows, strict=True))
    chance, row, column = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(node, kind="stable")
    moves = sparse.csr_array((chance, (row, column)), shape=(n_rows, n_nodes))[order]
    return Chain(state, steps_run, node[order], option[order], reward[order], ending[order], moves)
