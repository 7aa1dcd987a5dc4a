"""Options that head for a set of states."""

from collections.abc import Hashable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._util.csr import CSR
from .._util.errors import SojournError
from .._util.graphs import leading_to
from .._util.labels import position, state_mask
from .._util.validation import PROBABILITY_TOLERANCE, check_number
from ..core.mdp import MDP, check_mdp
from ..core.option import Option
from ..planners.solvers import BellmanProblem, solve_to_relative_accuracy

_SMALLEST_TRUSTED = 1e-200
_TIE = 1e-10


def subgoal(
    mdp: MDP,
    target: Any,
    gamma: float = 0.9,
    *,
    region: Any = None,
    initiation: Any = None,
    name: str | None = None,
) -> Option:
    """The option whose policy maximises E[γ^k; it ends at `target`].

    It runs while it stays in `region`, by default everywhere else, and can still reach the target.
    It may start in those same states unless `initiation` is given. A set of states is a mask, or a
    list of indices or labels.
    """
    check_mdp("mdp", mdp)
    gamma = check_number("gamma", gamma, 1e-6, 1 - 1e-6)
    target = _states("target", mdp, target)
    if not target.any():
        raise SojournError("target holds no state")
    running = ~target if region is None else _states("region", mdp, region) & ~target
    starts = running if initiation is None else _states("initiation", mdp, initiation)
    states = np.flatnonzero(running | starts)
    local, action = np.nonzero(mdp.feasible[states])
    pairs = states[local] * mdp.n_actions + action
    outcomes = mdp.outcomes.take(pairs)
    _require_probabilities(outcomes)
    arrives = gamma * outcomes.matvec(target.astype(float))
    moves = (
        gamma
        * mdp.continuing.take(pairs).to_sparse()[:, states]
        @ sparse.diags_array(1.0 * running[states])
    )
    moves.eliminate_zeros()
    owner = sparse.csr_array(
        (np.ones(len(pairs)), (local, np.arange(len(pairs)))), (len(states), len(pairs))
    )
    hopeful = leading_to(owner @ moves, np.asarray(owner @ arrives) > 0)

    # Values shrink geometrically with distance, so they are found to a relative accuracy. Where
    # they would underflow, the rest of the map is solved again on a larger scale.
    policy, unsolved = mdp.feasible.argmax(axis=1), hopeful.copy()
    while unsolved.any():
        rows, nodes = np.flatnonzero(unsolved[local]), np.flatnonzero(unsolved)
        inner, reward = moves[rows][:, nodes], arrives[rows] / arrives[rows].max()
        node = np.searchsorted(nodes, local[rows])
        v, choice = _plan(BellmanProblem.of(node, reward, 1 - inner.sum(axis=1), CSR.of(inner)))
        trusted = v > _SMALLEST_TRUSTED
        policy[states[nodes[trusted]]] = action[rows[choice[trusted]]]
        arrives[rows] = reward + inner @ (v * trusted)
        unsolved[nodes[trusted]] = False

    running[states[~hopeful]] = False
    if name is None:
        others = f" or {target.sum() - 1} more" if target.sum() > 1 else ""
        name = f"to {mdp.state_labels[target.argmax()]}{others}"
    return Option(policy, 1.0 - running, running if initiation is None else starts, name=name)


def _require_probabilities(outcomes: CSR) -> None:
    """The sweeps would never end on weights that were changed after the MDP checked them."""
    excess = np.abs(outcomes.matvec(np.ones(outcomes.width)) - 1)
    if not ((outcomes.data >= 0).all() and (excess <= PROBABILITY_TOLERANCE).all()):
        raise SojournError(
            "the transition array that this MDP shares (copy=False) has changed; build it again"
        )


def _plan(problem: BellmanProblem) -> tuple[np.ndarray, np.ndarray]:
    """The values, and the first best choice at each node."""
    v = solve_to_relative_accuracy(problem, share=1e-13)
    q = problem.backup(v)
    best_value = q[problem.best(q)][problem.nodes()]
    return v, problem.best(1.0 * (q >= (1 - _TIE) * best_value))


def _states(name: str, mdp: MDP, given: Any) -> np.ndarray:
    """A mask of the states that are given as a mask, as indices or as labels."""
    labels = mdp.state_labels
    if isinstance(given, tuple) and all(map(_is_scalar, given)) and given in labels:
        raise SojournError(
            f"{name}={given} is ambiguous: it could be one label or several states. Write "
            f"[{given}] for the label, or {list(given)}"
        )
    if isinstance(given, str):
        given = [given]
    elif isinstance(given, np.ndarray | pd.Index | pd.Series) and given.dtype.kind in "OUT":
        given = given.tolist()
    if isinstance(given, list | tuple | set | frozenset) and any(map(_is_label, given)):
        given = {position("state", labels, each) for each in given}
    return state_mask(name, given, mdp.n_states)


def _is_scalar(item: object) -> bool:
    return isinstance(item, str | Number)


def _is_label(item: object) -> bool:
    return isinstance(item, Hashable) and not isinstance(item, Number | np.bool_)
