"""The value of every deterministic regime, by running each forward. It checks the induction."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from ..._util.labels import as_index
from .induction import Layer

# For each stage, the label of the choice in each state.
Regime = tuple[tuple[Hashable, ...], ...]


def regime_values(layers: Sequence[Layer], terminal: np.ndarray, limit: int) -> pd.DataFrame:
    """A row for each regime, and a column for each start state."""
    n_choices = np.concatenate([layer.available.sum(axis=1) for layer in layers])
    digits = np.log10(n_choices[n_choices > 0]).sum()
    if digits > math.log10(limit) + 1e-9:
        raise SojournError(f"about 10^{digits:.1f} regimes is past the limit of {limit:,}")
    first = layers[0]
    starts = np.flatnonzero(first.available.any(axis=1))
    occupancy = np.eye(first.n_nodes)[starts]
    values = dict(_continuations(layers, terminal, occupancy, np.zeros(len(starts)), so_far=()))
    return pd.DataFrame(
        list(values.values()),
        index=as_index(list(values), "regime"),
        columns=as_index(first.states)[starts],
    )


def _continuations(
    layers: Sequence[Layer],
    terminal: np.ndarray,
    occupancy: np.ndarray,
    earned: np.ndarray,
    so_far: Regime,
) -> Iterator[tuple[Regime, np.ndarray]]:
    """Each regime that begins with `so_far`, and its value from each start.

    `occupancy` [starts, nodes] is the discounted probability of each node at the next stage.
    """
    if len(so_far) == len(layers):
        yield so_far, earned + occupancy @ terminal
        return
    layer = layers[len(so_far)]
    moves = layer.moves.toarray()
    rows_of_nodes = np.split(np.arange(len(layer.node)), np.flatnonzero(np.diff(layer.node)) + 1)
    for one_row_each in product(*rows_of_nodes):
        rows = np.array(one_row_each)
        of_rows = occupancy[:, layer.node[rows]]
        chosen = layer.option[rows[rows < layer.n_decision_rows]].tolist()
        yield from _continuations(
            layers,
            terminal,
            occupancy=of_rows @ moves[rows],
            earned=earned + of_rows @ layer.reward[rows],
            so_far=(*so_far, tuple(layer.options[option] for option in chosen)),
        )
