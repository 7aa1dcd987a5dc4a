"""Policies over options."""

from typing import Any

import numpy as np

from .errors import SojournError, check_array, is_distribution
from .labels import Labels, named


def policy_matrix(
    policy: Any, available: np.ndarray, states: Labels, options: Labels, complete: bool = True
) -> np.ndarray:
    """Options [S] or probabilities [S,O], checked, as probabilities.

    The option −1, or a row of zeros, makes no choice, which a `complete` policy may do only where
    no option is available. Entries for those states are ignored.
    """
    n_states, n_options = available.shape
    given = check_array("policy", policy, (n_states,), available.shape)
    if given.ndim == 1:
        valid = (given >= -1) & (given < n_options) & (given == np.floor(given))
        fault = f"the option must be an index below {n_options}"
        given = (given[:, None] == np.arange(n_options)).astype(float)
    else:
        valid = is_distribution(given) | ~given.any(axis=1)
        fault = "the probabilities must be ≥ 0 and sum to 1"
    deciding: Any = available.any(axis=1)
    if (bad := ~valid & deciding).any():
        raise SojournError(f"policy, state {states[int(bad.argmax())]!r}: {fault}")
    given = np.where(deciding[:, None], given, 0.0)
    if (bad := (given > 0) & ~available).any():
        state, option = divmod(int(bad.argmax()), n_options)
        raise SojournError(
            f"the policy chooses option {options[option]!r} in state {states[state]!r}, where it "
            "is not available"
        )
    if complete and (silent := deciding & ~given.any(axis=1)).any():
        raise SojournError(f"the policy makes no choice in state {named(states, silent)}")
    return normalised(given)


def normalised(weights: np.ndarray) -> np.ndarray:
    """Each row divided by its sum. A row of zeros stays one."""
    sums = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1)


def greedy(q: np.ndarray) -> np.ndarray:
    """The best known option in each state; failing that, the first available; failing that, −1."""
    ranked = np.where(np.isnan(q), np.finfo(float).min, q)
    return np.where((ranked > -np.inf).any(axis=-1), ranked.argmax(axis=-1), -1)
