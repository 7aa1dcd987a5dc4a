"""The exact joint law of where an option ends and how long it takes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.chain import option_step
from ..core.errors import SojournError, check_count, check_gamma, check_number
from ..core.labels import position
from ..core.law import Law
from ..core.mdp import MDP
from ..core.option import Option
from ..core.option_table import TabledOption
from ..core.rows import Sparse
from .models import tabulate_over

MAX_ROWS = 50_000_000
_STARTS_AT_ONCE = 256


def outcomes(
    mdp: MDP,
    option: Option,
    state: Any,
    gamma: float,
    *,
    tol: float = 1e-14,
    max_duration: int = 100_000,
) -> pd.DataFrame:
    """p(s', k) from one state, with each outcome's mean reward, as `from_outcomes` takes it.

    Durations are listed until the chance of still running is below `tol`, or to `max_duration`.
    That chance is `attrs["remaining"]`, and if it is not 0 it has a last row with no next state.
    """
    (tabled,) = tabulate_over(mdp, [option])
    state = position("state", mdp.state_labels, state)
    if not tabled.initiation[state]:
        label = mdp.state_labels[state]
        raise SojournError(f"option {tabled.label!r} is not available in state {label!r}")
    law = _law(mdp, [tabled], [np.array([state])], gamma, tol, max_duration)
    frame = law.to_frame()
    frame.attrs["remaining"] = float(law.probability[law.running].sum())
    return frame


def joint_law(
    mdp: MDP,
    options: Sequence[Option],
    gamma: float,
    *,
    tol: float = 1e-14,
    max_duration: int = 100_000,
) -> Law:
    """`outcomes` for every available pair at once. `to_frame()` gives the frame."""
    tabled = tabulate_over(mdp, options)
    starts = [np.flatnonzero(option.initiation) for option in tabled]
    return _law(mdp, tabled, starts, gamma, tol, max_duration)


def _law(
    mdp: MDP,
    options: list[TabledOption],
    starts: list[np.ndarray],
    gamma: float,
    tol: float,
    max_duration: int,
) -> Law:
    gamma, tol = check_gamma(gamma), check_number("tol", tol, 0, 1)
    max_duration = check_count("max_duration", max_duration, 1)
    pieces, n_rows = [], 0
    for index, option in enumerate(options):
        for low in range(0, len(starts[index]), _STARTS_AT_ONCE):
            some = starts[index][low : low + _STARTS_AT_ONCE]
            for state, *rest in _follow(mdp, option, some, gamma, tol, max_duration):
                pieces.append(np.broadcast_arrays(state, index, *rest))
                if (n_rows := n_rows + len(state)) > MAX_ROWS:
                    raise SojournError(
                        f"the joint law passes {MAX_ROWS:,} rows at option {option.label!r}; "
                        "raise tol or lower max_duration"
                    )
    if not pieces:
        raise SojournError("no option is available in any state")
    state, option, to, duration, reward, ends, chance = map(
        np.concatenate, zip(*pieces, strict=True)
    )
    state, option, to = (codes.astype(np.int32) for codes in (state, option, to))
    labels = tuple(each.label for each in options)
    return Law(state, option, to, duration, reward, ends, chance, mdp.state_labels, labels)


def _follow(
    mdp: MDP, option: TabledOption, starts: np.ndarray, gamma: float, tol: float, max_duration: int
) -> Iterator[tuple[Any, ...]]:
    """For each duration: (start, next state, duration, mean reward, terminated, probability)."""
    step, table = option_step(mdp, option, starts), mdp.outcomes
    size, choices = len(step.states), step.weights.tocoo()
    lengths = table.start[choices.col + 1] - table.start[choices.col]
    gaps = table.start[choices.col + 1] - np.cumsum(lengths)
    entry = np.repeat(gaps, lengths) + np.arange(lengths.sum())
    source = np.repeat(choices.row, lengths)
    chance = np.repeat(choices.data, lengths) * table.weight[entry]
    to = table.column[entry] if len(table.column) else entry % mdp.n_states
    paid, terminated = mdp.outcome_reward[entry], mdp.terminated[entry]
    beta = np.where(terminated, 1.0, step.termination[to])
    ends, end = np.unique(2 * to.astype(np.int64) + terminated, return_inverse=True)

    def flow(share: Any, target: np.ndarray, height: int) -> tuple[Sparse, Sparse]:
        kept = chance * share > 0
        places, mass = (target[kept], source[kept]), (chance * share)[kept]
        moved, earned = (
            sparse.csr_array((m, places), (height, size)) for m in (mass, mass * paid[kept])
        )
        return moved, earned

    going_on = flow((1 - beta) * np.isin(to, step.states), np.searchsorted(step.states, to), size)
    stopping, timing_out = flow(beta, end, len(ends)), flow(1.0, end, len(ends))
    # By state and start: the chance of acting there, and that chance times the reward so far.
    alive, earned = np.zeros((2, size, len(starts)))
    alive[step.starts, np.arange(len(starts))] = 1

    def push(moves: Sparse, pays: Sparse, discount: float) -> tuple[np.ndarray, np.ndarray]:
        return moves @ alive, moves @ earned + discount * (pays @ alive)

    duration = 0
    while duration < max_duration and alive.sum(axis=0).max() > tol:
        discount, duration = gamma**duration, duration + 1
        mass, total = push(*(timing_out if duration == option.timeout else stopping), discount)
        at = np.nonzero(mass)
        next_state, over = np.divmod(ends[at[0]], 2)
        yield starts[at[1]], next_state, duration, total[at] / mass[at], over == 1, mass[at]
        if duration == option.timeout:
            return
        alive, earned = push(*going_on, discount)
    mass, total = alive.sum(axis=0), earned.sum(axis=0)
    yield starts[mass > 0], -1, duration, total[mass > 0] / mass[mass > 0], False, mass[mass > 0]
