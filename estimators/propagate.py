"""What an error in a model costs: in value, part by part, and in the decisions made with it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.errors import SojournError, unknown_name
from ..core.labels import Labels, as_index
from ..core.model import OptionModel
from ..core.rows import Rows, Sparse
from ..planners.values import check_model, evaluate, solve


def propagate(exact: OptionModel, estimated: OptionModel, policy: Any = None) -> pd.DataFrame:
    """By state, the `error` V̂ − V of a policy's value, and its parts, which add up to it.

    With d = p^o / exit,  V̂ − V = (I − P̂)⁻¹ [Δr + (Δexit ⊙ d) V + (êxit ⊙ Δd) V].  These three are
    `reward`, `exit` and `discount`. `bound` lets no errors cancel, so it is at least |error|.
    `local` is the bracket, the error made at each state's own decision, and `first_order` spreads
    that by the true model. The policy is the exact optimum by default.
    """
    estimated = aligned(estimated, exact)
    policy = solve(exact, None).policy if policy is None else policy
    truth = evaluate(exact, policy, None)
    v = np.where(np.isfinite(truth.v), truth.v, 0.0)
    known = exact.known & estimated.known & np.isfinite(estimated.backup(truth.v) + truth.q)

    def onward(matrix: Sparse) -> np.ndarray:
        return (matrix @ v).reshape(known.shape)

    # êxit ⊙ d, with the estimate's own d where only it has the exit.
    shared = exact.transition * estimated.exit * exact.exit.power(-1)
    mixed = shared + estimated.transition - estimated.transition * (exact.exit > 0)
    change = np.where(known, estimated.reward, 0) - np.where(known, exact.reward, 0)
    parts = {
        "reward": change,
        "exit": onward(mixed - exact.transition),
        "discount": onward(estimated.transition - mixed),
    }
    local = parts["reward"] + parts["exit"] + parts["discount"]
    gross = (abs(estimated.transition - exact.transition) @ np.abs(v)).reshape(known.shape)

    def spread(model: OptionModel, by_pair: np.ndarray) -> tuple[np.ndarray, float]:
        reward = np.where(known, by_pair, np.where(exact.available, np.nan, -np.inf))
        values = evaluate(replace(model, reward=reward), policy, None)
        return np.where(np.isfinite(values.v), values.v, np.nan), values.error_bound

    columns = {name: spread(estimated, part)[0] for name, part in parts.items()}
    bound, slack = spread(estimated, np.abs(change) + gross)
    error = columns["reward"] + columns["exit"] + columns["discount"]
    alone = Rows.of(sparse.csr_array(exact.transition.shape))
    at_once = replace(exact, transition_rows=alone, ending=np.ones(known.shape))
    return pd.DataFrame(
        {
            "error": error,
            **columns,
            "bound": bound + 8 * (slack + truth.error_bound),
            "local": spread(at_once, local)[0],
            "first_order": spread(exact, local)[0],
        },
        as_index(exact.state_labels, "state"),
    )


def regret(exact: OptionModel, estimated: OptionModel, unknown: Any = None) -> pd.DataFrame:
    """By state, what is lost by planning with `estimated`, and whether its choice `changed`.

    A choice has changed if it is not among the true model's best. `unknown` is as for `solve`.
    """
    best, policy = solve(exact, None), solve(aligned(estimated, exact), None, unknown).policy
    loss = np.where(np.isfinite(best.v), best.v, np.nan) - evaluate(exact, policy, None).v
    changed = (policy >= 0) & ~best.optimal[np.arange(len(policy)), policy]
    columns = {"regret": np.maximum(loss, 0), "changed": changed}
    return pd.DataFrame(columns, as_index(exact.state_labels, "state"))


def aligned(estimated: OptionModel, exact: OptionModel) -> OptionModel:
    """`estimated` over the states and options of `exact`, matched by label."""
    if check_model(estimated).gamma != check_model(exact).gamma:
        raise SojournError(f"the models differ in gamma: {exact.gamma} and {estimated.gamma}")
    state = _places("state", estimated.state_labels, exact.state_labels)
    option = _places("option", estimated.option_labels, exact.option_labels)
    pair = (state[:, None] * exact.n_options + option).ravel()

    def table(values: np.ndarray) -> np.ndarray:
        moved = np.full(exact.reward.size, np.nan)
        moved[pair] = np.where(estimated.known, values, np.nan).ravel()
        return moved.reshape(exact.reward.shape)

    def rows(matrix: Sparse) -> Rows:
        entries, shape = matrix.tocoo(), (exact.reward.size, exact.n_states)
        places = pair[entries.row], state[entries.col]
        return Rows.of(sparse.csr_array((entries.data, places), shape=shape))

    return replace(
        exact,
        reward=np.where(exact.available, table(estimated.reward), -np.inf),
        duration=table(estimated.duration),
        ending=np.nan_to_num(table(estimated.ending)),
        transition_rows=rows(estimated.transition),
        exit_rows=rows(estimated.exit),
    )


def _places(kind: str, labels: Labels, among: Labels) -> np.ndarray:
    """A label read from a file is text, so it also matches a number that is written the same."""
    places = {str(label): index for index, label in enumerate(among)}
    places |= {label: index for index, label in enumerate(among)}
    for label in labels:
        if label not in places:
            raise unknown_name(f"{kind} in the estimated model,", label, among)
    return np.array([places[label] for label in labels], np.int64)
