"""For each state and action, the options that can be running there and may take that action."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._util.csr import offsets
from .._util.jit import Records
from ..core.spaces import DiscreteSpaces
from ..core.tabular_option import TabularOption

_TAKER = np.dtype(
    [("chance", "f8"), ("value", "f8"), ("count", "f8"), ("option", "u4"), ("may_start", "?")],
    align=True,
)


class Takers(NamedTuple):
    """`span[s, a]` is the start and the stop of a pair's `entries`."""

    span: np.ndarray
    entries: Records

    def restrict(self, state: int, available: np.ndarray) -> None:
        """Let only the `available` [O] options start in a state."""
        own = self.entries[self.span[state, 0, 0] : self.span[state, -1, 1]]
        own["may_start"] &= available[own["option"]]


def takers(options: Sequence[TabularOption], domain: DiscreteSpaces, value: float = 0.0) -> Takers:
    n_states, n_actions = domain.feasible.shape
    weights = [
        option.action_weights(option.reachable_states(domain.mdp), n_actions) for option in options
    ]
    pair = np.concatenate([each.indices for each in weights])
    entries = np.zeros(len(pair), _TAKER)
    entries["value"], entries["chance"] = value, np.concatenate([each.data for each in weights])
    entries["option"] = np.repeat(np.arange(len(options)), [each.nnz for each in weights])
    entries["may_start"] = np.concatenate(
        [o.initiation[each.indices // n_actions] for o, each in zip(options, weights, strict=True)]
    )
    first = offsets(pair, n_states * n_actions).astype(np.uint64)
    span = np.column_stack([first[:-1], first[1:]]).reshape(n_states, n_actions, 2)
    return Takers(span, entries[np.argsort(pair, kind="stable")])
