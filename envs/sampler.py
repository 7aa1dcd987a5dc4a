"""Draws from an MDP's table inside compiled code."""

from typing import Any, NamedTuple

import numpy as np

from .._util.jit import Records, jit_entry, jit_inline
from .._util.random import cumulative, pick, uniform
from ..core.mdp import MDP

_OUTCOME = np.dtype(
    [("cumulative", "f8"), ("reward", "f8"), ("next_state", "u4"), ("terminated", "?")], align=True
)


class Sampler(NamedTuple):
    """Inverts each row's distribution, as Gymnasium does, but in constant time.

    `guide[s, a, j]` is the first outcome that a draw in the j-th equal slice of [0, 1) can give.
    An infeasible action has the guide of the state's first feasible one.
    """

    guide: np.ndarray
    outcomes: Records
    start_states: np.ndarray
    start_cumulative: np.ndarray


def sampler(mdp: MDP) -> Sampler:
    rows = mdp.outcomes
    outcomes = np.zeros(len(rows.data), _OUTCOME)
    outcomes["cumulative"], outcomes["next_state"] = rows.data, rows.column_indices()
    outcomes["reward"], outcomes["terminated"] = mdp.outcome_reward, mdp.terminated
    slices = 2 ** int(np.ceil(np.log2(max(1, 4 * (len(outcomes) / rows.height - 1)))))
    guide = np.zeros((*mdp.feasible.shape, slices), np.uint32)
    _accumulate(rows.indptr, outcomes, guide.reshape(-1, slices))
    state, action = np.nonzero(~mdp.feasible)
    guide[state, action] = guide[state, mdp.feasible.argmax(axis=1)[state]]
    starts = np.flatnonzero(mdp.initial)
    return Sampler(guide, outcomes, starts, cumulative(mdp.initial[starts]))


@jit_entry
def _accumulate(start: np.ndarray, outcomes: np.ndarray, guide: np.ndarray) -> None:
    slices = guide.shape[1]
    for row in range(len(guide)):
        total, filled = 0.0, 0
        for i in range(start[row], start[row + 1]):
            total = 1.0 if i == start[row + 1] - 1 else total + outcomes[i].cumulative
            outcomes[i].cumulative = total
            while filled < slices and filled / slices < total:
                guide[row, filled] = i
                filled += 1


@jit_inline
def draw_start(table: Sampler, stream: np.ndarray) -> Any:
    return table.start_states[pick(table.start_cumulative, uniform(stream))]


@jit_inline
def draw_outcome(table: Sampler, state: int, action: int, stream: np.ndarray) -> Any:
    """A record with the `next_state`, `reward` and `terminated` of one step."""
    u = uniform(stream)
    i = table.guide[state, action, np.uint32(np.int64(u * table.guide.shape[2]))]
    while table.outcomes[i].cumulative <= u:
        i = np.uint32(i + 1)
    return table.outcomes[i]
