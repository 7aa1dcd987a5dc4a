"""Exact option models.

With C the part of the policy's one-step matrix that goes on and E the part that stops,
r = (I − γC)⁻¹ R and p = (I − γC)⁻¹ γE, over just the states where the option can be acting.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ..core.chain import OptionStep, option_step
from ..core.errors import SojournError, check_gamma, check_mask
from ..core.graphs import leading_to
from ..core.labels import named
from ..core.mdp import MDP
from ..core.model import OptionModel
from ..core.option import Option
from ..core.option_table import Domain, TabledOption, availability, tabulate
from ..core.rows import Rows, Sparse
from . import linear
from .optimum import Divergent

MAX_ENTRIES = 200_000_000  # in p^o
_CELLS_AT_ONCE = 4_000_000
_NEGLIGIBLE = 1e-18


class Parts(NamedTuple):
    """One option's model, with a row for each state where it may start."""

    reward: np.ndarray
    duration: np.ndarray
    ending: np.ndarray
    transition: Sparse
    exit: Sparse


def option_model(mdp: MDP, options: Sequence[Option], gamma: float) -> OptionModel:
    """The exact r^o and p^o of each option."""
    return tabled_model(mdp, tabulate_over(mdp, options), check_gamma(gamma))


def time_share(mdp: MDP, options: Sequence[Option], marked: Any) -> np.ndarray:
    """[S,O]: the expected share of each option's running time spent on the `marked` pairs [S,A]."""
    counted = check_mask("marked", marked, mdp.feasible.shape).astype(float)
    model = option_model(replace(mdp, reward=counted), options, 1.0)
    return np.where(model.available, model.reward, np.nan) / model.duration


def tabulate_over(mdp: MDP, options: Sequence[Option]) -> list[TabledOption]:
    if not isinstance(mdp, MDP):
        raise SojournError(f"expected an MDP, such as to_mdp(env) gives, not {type(mdp).__name__}")
    return tabulate(options, Domain.of(mdp))


def tabled_model(mdp: MDP, options: Sequence[TabledOption], gamma: float) -> OptionModel:
    if not _are_the_actions(mdp, options):
        parts, room = [], MAX_ENTRIES
        for option in options:
            parts.append(model_one(mdp, option, gamma, room))
            room -= parts[-1].exit.nnz
        return assemble(mdp, options, parts, gamma)
    # The table is already the model.
    available = mdp.feasible.copy()
    reward = mdp.reward.copy() if available.all() else np.where(available, mdp.reward, -np.inf)
    tables = reward, available, np.where(available, 1.0, np.nan), mdp.ending.copy()
    rows = mdp.continuing._replace(scale=gamma), mdp.continuing
    return OptionModel(gamma, *tables, *rows, *_naming(mdp, options))


def assemble(
    mdp: MDP, options: Sequence[TabledOption], parts: Sequence[Parts], gamma: float
) -> OptionModel:
    available = availability(options)
    option, state = np.nonzero(available.T)
    pairs = state * len(options) + option

    def table(name: str, elsewhere: float) -> np.ndarray:
        values = np.full(available.shape, elsewhere)
        values[state, option] = np.concatenate([getattr(part, name) for part in parts])
        return values

    def stacked(name: str) -> Rows:
        order = np.argsort(pairs)
        rows = Rows.of(sparse.vstack([getattr(part, name) for part in parts], "csr")).take(order)
        start = np.zeros(available.size + 1, np.int64)
        start[pairs[order] + 1] = np.diff(rows.start)
        return rows._replace(start=np.cumsum(start, out=start))

    tables = table("reward", -np.inf), available, table("duration", np.nan), table("ending", 0.0)
    return OptionModel(
        gamma, *tables, stacked("transition"), stacked("exit"), *_naming(mdp, options)
    )


def _naming(mdp: MDP, options: Sequence[TabledOption]) -> tuple[Any, Any, Any]:
    return mdp.state_labels, tuple(option.label for option in options), mdp.given_initial


def _are_the_actions(mdp: MDP, options: Sequence[TabledOption]) -> bool:
    return len(options) == mdp.n_actions and all(
        option.one_step
        and option.policy.ndim == 1
        and (option.policy == action).all()
        and np.array_equal(option.initiation, mdp.feasible[:, action])
        for action, option in enumerate(options)
    )


def model_one(mdp: MDP, option: TabledOption, gamma: float, room: int = MAX_ENTRIES) -> Parts:
    step = option_step(mdp, option)

    def check_room(entries: float) -> None:
        if entries > room:
            raise SojournError(
                f"option {option.label!r} can end in so many states, from so many starts, that the "
                f"model passes {MAX_ENTRIES:,} entries. Narrow where it starts or ends. "
                "Q-learning and solve_horizon need no such model"
            )

    if option.one_step or not len(step.starts):
        return Parts(
            step.reward, np.ones(len(step.starts)), step.ending, gamma * step.moves, step.moves
        )
    if option.timeout is not None:
        return _until_timeout(step, option.timeout, gamma, check_room)
    goes_on, size = step.goes_on, len(step.states)
    trapped = ~leading_to(goes_on, (step.ending > 0) | (np.diff(step.stops.indptr) > 0))
    endless = leading_to(goes_on, trapped)
    # Once trapped, no decision follows. Cutting the chain there makes I − C invertible.
    escaping = sparse.diags_array(1.0 - trapped) @ goes_on
    ending = step.ending + trapped
    undiscounted = linear.solver(escaping)
    duration, ends = undiscounted(np.column_stack([np.ones(size), ending])).T
    exits = _exits(undiscounted, step, check_room)
    ends = np.where(leading_to(goes_on, ending > 0), np.maximum(ends, 1e-300), 0.0)[step.starts]
    duration = np.where(endless, np.inf, duration)[step.starts]
    if gamma < 1:
        discounted = linear.solver(gamma * goes_on)
        reward = discounted(step.reward)
        transition = gamma * _exits(discounted, step, check_room)
    else:
        looping = _recurrent(goes_on, trapped)
        if (paying := looping & (step.reward != 0)).any():
            raise Divergent(
                f"option {option.label!r} may never end, and in state "
                f"{named(mdp.state_labels, step.states[paying])} its rewards go on for ever, so "
                "its total is divergent. Use gamma below 1, or a timeout"
            )
        passing = linear.solver(sparse.diags_array(1.0 - looping) @ goes_on)
        reward, transition = passing(step.reward), exits
    reward = np.where(leading_to(goes_on, step.reward != 0), reward, 0.0)[step.starts]
    if (lost := ~(np.abs(exits.sum(axis=1) + ends - 1) < 1e-7)).any():
        if gamma == 1:
            raise SojournError(
                f"from state {named(mdp.state_labels, step.states[step.starts[lost]])}, option "
                f"{option.label!r} takes too long to end for rounding to allow its model at gamma 1"
            )
        duration[lost] = ends[lost] = np.nan
        exits = sparse.diags_array(np.where(lost, np.nan, 1.0)) @ exits
    return Parts(reward, duration, ends, transition, exits)


def _recurrent(graph: Sparse, trapped: np.ndarray) -> np.ndarray:
    """The trapped states that are visited again and again."""
    group = csgraph.connected_components(graph, connection="strong")[1]
    edges = graph.tocoo()
    return trapped & ~np.isin(group, group[edges.row[group[edges.row] != group[edges.col]]])


def _exits(solve: linear.Solver, step: OptionStep, check_room: Callable[[float], None]) -> Sparse:
    """`solve(stops)` at the starts, kept sparse. Parts that never meet share right-hand sides."""
    stops = step.stops
    size, n_states = stops.shape
    part = csgraph.connected_components(step.goes_on, directed=False)[1].astype(np.int64)
    entries = stops.tocoo()
    keys, which = np.unique(part[entries.row] * n_states + entries.col, return_inverse=True)
    first = np.searchsorted(keys, np.arange(part.max() + 2) * n_states)
    slot, counts = which - first[part[entries.row]], np.diff(first)
    width, home = max(1, _CELLS_AT_ONCE // size), part[step.starts]
    found, n_found = [(np.empty(0), *np.empty((2, 0), np.int32))], 0
    for low in range(0, counts.max(), width):
        high = min(low + width, counts.max())
        right, inside = np.zeros((size, high - low)), (low <= slot) & (slot < high)
        right[entries.row[inside], slot[inside] - low] = entries.data[inside]
        chance = solve(right)[step.starts]
        row, column = np.nonzero((chance > 0) & (np.arange(low, high) < counts[home][:, None]))
        to = keys[first[home[row]] + low + column] % n_states
        found.append((chance[row, column], row.astype(np.int32), to.astype(np.int32)))
        n_found += len(row)
        # At this rate, so that a refusal comes early.
        check_room(n_found * counts[home].sum() / max(1, np.minimum(counts[home], high).sum()))
    chance, row, to = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((chance, (row, to)), shape=(len(home), n_states))


def _until_timeout(
    step: OptionStep, timeout: int, gamma: float, check_room: Callable[[float], None]
) -> Parts:
    """Add up the chance of acting in each state, step by step, and stop all at the last."""
    goes_on: Any = step.goes_on
    size = len(step.states)
    acting = sparse.eye_array(size, format="csr")[step.starts]
    visits = discounted_visits = acting * 0.0
    discount = 1.0
    for _ in range(timeout - 1):
        visits, discounted_visits = visits + acting, discounted_visits + discount * acting
        acting, discount = acting @ goes_on, discount * gamma
        check_room(acting.size)
        if acting.sum() < _NEGLIGIBLE:
            break
        if sparse.issparse(acting) and acting.nnz > len(step.starts) * size / 8:
            check_room(len(step.starts) * size)
            acting, visits, discounted_visits = (
                m.toarray() for m in (acting, visits, discounted_visits)
            )
            goes_on = goes_on.toarray() if goes_on.nnz > size * size / 20 else goes_on
    last = sparse.csr_array(acting @ step.moves)
    return Parts(
        (discounted_visits + discount * acting) @ step.reward,
        (visits + acting) @ np.ones(size),
        (visits + acting) @ step.ending,
        gamma * (sparse.csr_array(discounted_visits @ step.stops) + discount * last),
        sparse.csr_array(visits @ step.stops) + last,
    )
