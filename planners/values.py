"""Optimal values, and the values of a given policy."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.errors import SojournError
from ..core.graphs import leading_to
from ..core.labels import by_state, labelled, named
from ..core.model import OptionModel
from ..core.option_table import stranded
from ..core.policy import policy_matrix
from ..core.rows import Rows
from .optimum import optimum
from .problem import ROUNDING, Problem


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`v` [S] and `q` [S,O], within `error_bound` of the model's true values.

    −inf means that no option, or not this one, is available. NaN means unknown.
    """

    v: np.ndarray
    error_bound: float
    model: OptionModel = field(repr=False)

    @cached_property
    def q(self) -> np.ndarray:
        return self.model.backup(self.v)

    def mean(self, initial: np.ndarray) -> float:
        """The mean of `v` over a distribution of start states."""
        starts = np.flatnonzero(initial)
        return float(np.asarray(initial)[starts] @ self.v[starts])

    def to_frame(self) -> pd.DataFrame:
        """One row for each available pair, with its `q` and its state's `v`."""
        state, option = np.nonzero(self.model.available)
        return pd.DataFrame(
            {
                "state": labelled(state, self.model.state_labels),
                "option": labelled(option, self.model.option_labels),
                "q": self.q[state, option],
                "v": self.v[state],
            }
        )


@dataclass(frozen=True, eq=False)
class Solution(Evaluation):
    """The optimal values, and a `policy` [S] that attains them: −1 where it has no choice."""

    policy: np.ndarray

    @cached_property
    def optimal(self) -> np.ndarray:
        """[S,O]: every option that the bound cannot tell from the best."""
        return ties(self.q, self.v, self.error_bound)


def ties(q: np.ndarray, v: np.ndarray, bound: float) -> np.ndarray:
    finite = np.where(np.isfinite(v), v, np.nan)[..., None]
    return q >= finite - 2 * bound - 8 * ROUNDING * np.abs(finite)


def solve(model: OptionModel, tol: float | None = 1e-8, unknown: Any = None) -> Solution:
    """The best values over the known options, proved to be within `tol`.

    With `tol=None` it gets as close as rounding allows, and `error_bound` says how close.
    `unknown` values the states in which no option is known: a number, an array [S], or a mapping
    from labels. Without it, an option that leads to such a state is refused.
    """
    known = check_model(model).known
    pairs, rows = np.flatnonzero(known), model.transition_rows
    if len(pairs) == known.size:
        node, deciding = None, np.ones(model.n_states, bool)
    else:
        node, deciding, rows = pairs // model.n_options, known.any(axis=1), rows.take(pairs)
    v = _undecided_values(model, deciding, unknown)
    if not deciding.all():
        lost = _entered(rows) & ~deciding & ~np.isfinite(v)
        if model.initial is not None:
            lost |= (model.initial > 0) & np.isneginf(v)
        if (lost & np.isneginf(v)).any():
            message = stranded(named(model.state_labels, lost & np.isneginf(v)))
            raise SojournError(f"{message}; add an option there, or give a value with unknown=")
        if lost.any():
            raise SojournError(
                f"known options lead to state {named(model.state_labels, lost)}, where no option "
                "is known; give such states a value with unknown="
            )
    chosen = slice(None) if node is None else pairs
    reward, leak = model.reward.ravel()[chosen], _leak(model).ravel()[chosen]
    choice, bound = _fill(v, deciding, node, reward, leak, rows, model, tol)
    policy = np.full(model.n_states, -1)
    policy[deciding] = pairs[choice] % model.n_options
    return Solution(v, bound, model, policy)


def evaluate(
    model: OptionModel, policy: Any, tol: float | None = 1e-8, unknown: Any = None
) -> Evaluation:
    """The values of a policy, given as options [S] or probabilities [S,O].

    A value is NaN if it depends on an unknown option, or on a state where the policy makes no
    choice and `unknown` gives no value.
    """
    chance = policy_matrix(
        policy,
        check_model(model).available,
        model.state_labels,
        model.option_labels,
        complete=False,
    )
    state, option = np.nonzero(chance)
    pairs = state * model.n_options + option
    parts = chance[state, option], (state, np.arange(len(state)))
    mixture = sparse.csr_array(parts, shape=(model.n_states, len(state)))
    matrix = mixture @ model.transition_rows.take(pairs).sparse()
    reward, leak = mixture @ model.reward.ravel()[pairs], mixture @ _leak(model).ravel()[pairs]
    deciding = chance.any(axis=1)
    v = _undecided_values(model, deciding, unknown)
    if (lost := _entered(Rows.of(matrix)) & np.isneginf(v)).any():
        raise stranded(named(model.state_labels, lost))
    deciding &= ~leading_to(matrix, np.where(deciding, np.isnan(reward), np.isnan(v)))
    node = np.flatnonzero(deciding)
    _, bound = _fill(v, deciding, node, reward[node], leak[node], Rows.of(matrix[node]), model, tol)
    return Evaluation(v, bound, model)


def check_model(model: OptionModel) -> OptionModel:
    if not isinstance(model, OptionModel):
        raise SojournError(
            "expected an OptionModel, from option_model or a Fit's model, not "
            f"{type(model).__name__}"
        )
    return model


def _leak(model: OptionModel) -> np.ndarray:
    """[S,O]: 1 less each row's sum. `ending` gives it exactly where each row is discounted once."""
    if model.gamma == 1 or model.transition_rows.weight is model.exit_rows.weight:
        return 1 - model.gamma + model.gamma * model.ending
    sums = model.transition_rows.times(np.ones(model.n_states))
    return np.maximum(1 - sums, 0).reshape(model.reward.shape)


def _entered(rows: Rows) -> np.ndarray:
    return np.bincount(rows.columns(), rows.weight, rows.width) > 0


def _undecided_values(model: OptionModel, deciding: Any, unknown: Any) -> np.ndarray:
    """Values for the states where nothing is decided, and NaN for the others."""
    v = by_state("unknown", np.nan if unknown is None else unknown, model.state_labels, np.nan)
    if deciding.all():
        return np.full(model.n_states, np.nan)
    v[deciding | np.isinf(v)] = np.nan
    v[np.isnan(v) & ~model.available.any(axis=1)] = -np.inf
    return v


def _fill(
    v: np.ndarray,
    deciding: Any,
    node: np.ndarray | None,
    reward: np.ndarray,
    leak: np.ndarray,
    rows: Rows,
    model: OptionModel,
    tol: float | None,
) -> tuple[np.ndarray, float]:
    """Solve for `v` in the deciding states. `node` is each choice's state, or None for all."""
    states = np.flatnonzero(deciding)
    if node is None:
        problem = Problem(np.arange(model.n_states + 1) * model.n_options, reward, leak, rows)
    else:
        if not deciding.all():
            reward = reward + rows.times(np.where(np.isfinite(v), v, 0.0))
            leak = leak + rows.times(1.0 - deciding)
            node, rows = np.searchsorted(states, node), Rows.of(rows.sparse()[:, states])
        problem = Problem.of(node, reward, leak, rows)
    answer = optimum(problem, tol, lambda nodes: named(model.state_labels, states[nodes]))
    v[states] = answer.v
    return answer.choice, answer.bound
