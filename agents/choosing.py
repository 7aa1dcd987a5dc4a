"""Choosing among the available options, for agents that keep their values in plain arrays."""

import numpy as np

from .._util.errors import SojournError
from .._util.jit import jit_also
from ..simulation.agent_protocol import Context


@jit_also
def greedy_option(values: np.ndarray, available: np.ndarray) -> int:
    """The first of the best available options. Compiled code can call it.

    Parameters
    ----------
    values : ndarray, shape (O,)
    available : ndarray of bool, shape (O,)

    Returns
    -------
    int
        0 if no available option has a value above −inf.

    Examples
    --------
    >>> greedy_option(np.array([9.0, 1.0, 2.0]), np.array([False, True, True]))
    2
    """
    if len(values) != len(available):
        raise SojournError("the values to choose by must be one for each option")
    best_option = 0
    best = -np.inf
    for option in range(len(available)):
        # Written with no branch, which the processor could not predict.
        is_better = available[option] & (values[option] > best)
        best_option = option if is_better else best_option
        best = values[option] if is_better else best
    return best_option


@jit_also
def epsilon_greedy(context: Context, values: np.ndarray, epsilon: float) -> int:
    """With probability ε any available option, and otherwise any of the best.

    Compiled code can call it.

    Parameters
    ----------
    context : Context
    values : ndarray, shape (O,)
        Of the options in `context.state`.
    epsilon : float

    Returns
    -------
    int
    """
    available = context.available[context.state]
    if len(values) != len(available):
        raise SojournError("the values to choose by must be one for each option")
    u = context.random()
    least = -np.inf
    if u >= epsilon:
        least = values[greedy_option(values, available)]

    n_candidates = 0
    for option in range(len(available)):
        n_candidates += available[option] & (not values[option] < least)
    # The candidate with that many before it lies past every option that has no more up to it.
    wanted = np.int64(spare_index(u, n_candidates))
    n_passed = 0
    chosen = 0
    for option in range(len(available)):
        n_passed += available[option] & (not values[option] < least)
        chosen += n_passed <= wanted
    return chosen


@jit_also
def spare_index(u: float, count: int) -> np.uint64:
    """A uniform index below `count` from the low 32 of a draw's 53 bits.

    A comparison with ε all but ignores those bits, so one draw serves both purposes.
    """
    low_bits = np.uint64(np.int64(u * 2.0**53) & 0xFFFFFFFF)
    return (low_bits * np.uint64(count)) >> np.uint64(32)
