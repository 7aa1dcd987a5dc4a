"""How much each option's duration matters to values and to choices."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..._util.csr import Sparse
from ..._util.errors import SojournError
from ..._util.labels import labelled, position
from ..._util.linear import Resolvent
from ..._util.validation import check_number
from ...core.option_model import OptionModel
from ...planners.infinite_horizon import solve

MAX_WORK = 2_500_000_000  # the states asked for, times all states
_CELLS_AT_ONCE = 2_000_000


def sensitivity(model: OptionModel, states: Any = None, unknown: Any = None) -> pd.DataFrame:
    """For each known pair: what happens if its every duration is δ longer, with the same rewards.

    `slope` is dQ/dδ for that pair, and `start_slope` the same for the mean value of the start
    states. `flip` is the δ at which the state's best choice changes, with the choices of other
    states held; it is negative if the option must be shorter, and infinite if no δ would do.
    At a tie, slopes are those of `solve`'s policy. `states` limits the table to those states, and
    `unknown` is as for `solve`.
    """
    best = solve(model, None, unknown)
    model = best.model  # with any cut runs followed to their ends
    log_gamma = np.log(check_number("for sensitivity, gamma", model.gamma, 1e-300))
    wanted = np.flatnonzero(best.policy >= 0)
    if states is not None:
        wanted = np.intersect1d(wanted, [position("state", model.state_labels, s) for s in states])
    if len(wanted) * model.n_states > MAX_WORK:
        raise SojournError(f"each of {len(wanted):,} states needs a solve; pick some with states=")
    deciding = sparse.diags_array(1.0 * (best.policy >= 0))
    taken = np.arange(model.n_states) * model.n_options + np.maximum(best.policy, 0)
    chain = deciding @ model.transition[taken] * (model.gamma < 1)  # at γ = 1 time costs nothing
    visits, comes_back, from_start = _returns(model, chain, wanted)

    known, chosen = model.known[wanted], best.policy[wanted, None] == np.arange(model.n_options)
    q, reward = (np.where(known, table[wanted], np.nan) for table in (best.q, model.reward))
    v, onward = best.v[wanted, None], q - reward
    with np.errstate(all="ignore"):
        # The chosen option's value must fall to meet a rival's, which falls too if it comes back.
        meets = np.where(known & ~chosen, (q - v) / (1 - comes_back), -np.inf)
        fall = np.where(chosen, meets.max(axis=1, keepdims=True), 0)
        flip = np.log((v + fall - reward) / (onward + comes_back * fall)) / log_gamma
    flip = np.where(np.isfinite(flip) & (flip > -model.duration[wanted]), flip, np.inf)
    direct, at = log_gamma * onward, np.nonzero(known)
    return pd.DataFrame(
        {
            "state": labelled(wanted[at[0]], model.state_labels),
            "option": labelled(at[1], model.option_labels),
            "chosen": chosen[at],
            "q": q[at],
            "slope": (direct * np.where(chosen, visits[:, None], 1))[at],
            "start_slope": (direct * chosen * from_start[:, None])[at],
            "flip": flip[at],
        }
    )


def _returns(model: OptionModel, chain: Sparse, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each wanted state: its discounted visits from itself; each option's discounted chance
    of coming back to it; and its discounted visits from the start."""
    solver, n_options = Resolvent(chain), model.n_options
    initial = (
        np.full(model.n_states, 1 / model.n_states) if model.initial is None else model.initial
    )
    visits, from_start = np.empty((2, len(wanted)))
    comes_back = np.empty((len(wanted), n_options))
    width = max(1, _CELLS_AT_ONCE // model.n_states)
    for low in range(0, len(wanted), width):
        block = slice(low, low + width)
        some = wanted[block]
        reach = solver @ (1.0 * (np.arange(model.n_states)[:, None] == some))
        visits[block], from_start[block] = reach[some, np.arange(len(some))], initial @ reach
        moves = model.transition[(some[:, None] * n_options + np.arange(n_options)).ravel()].tocoo()
        back = moves.data * reach[moves.col, moves.row // n_options]
        sums = np.bincount(moves.row, back, moves.shape[0]).reshape(-1, n_options)
        comes_back[block] = sums / visits[block, None]
    return visits, comes_back, from_start
