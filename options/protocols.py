"""Options written over an MDP's named variables."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._util.errors import SojournError, unknown_name
from .._util.labels import position
from .._util.validation import check_count, check_mask
from ..core.mdp import MDP, check_mdp
from ..core.option import Option
from ..core.spaces import DiscreteSpaces
from ..core.tabular_option import tabulate

Condition = Mapping[str, Any] | Callable[[pd.DataFrame], Any]


def protocol(
    mdp: MDP,
    give: Any,
    until: Condition | None = None,
    max_steps: int | None = None,
    *,
    when: Condition | None = None,
    fallback: Any = None,
    name: str | None = None,
) -> Option:
    """Give this action until that holds, for at most `max_steps` steps.

    A condition maps variables to a level or a list of levels, all of which must hold, or is a
    function of the `variables` DataFrame. `when` limits where the option may start. Where `give`
    is not feasible, `fallback` is taken: an action, or a list to try in order.
    """
    check_mdp("mdp", mdp)
    if max_steps is not None:
        max_steps = check_count("max_steps", max_steps, 1)
    if until is None and max_steps is None:
        raise SojournError("a protocol needs until= or max_steps=, or it would never end")
    others = [] if fallback is None else fallback if isinstance(fallback, list) else [fallback]
    actions = np.array([position("action", mdp.action_labels, each) for each in (give, *others)])
    if name is None:
        name = str(mdp.action_labels[actions[0]])
        if isinstance(until, Mapping):
            name += " until " + " and ".join(f"{key} {level}" for key, level in until.items())
        name += "" if max_steps is None else f" (at most {max_steps})"
    option = Option(
        actions[mdp.feasible[:, actions].argmax(axis=1)],
        0.0 if until is None else _holds("until", until, mdp.variables),
        None if when is None else _holds("when", when, mdp.variables),
        max_steps,
        name,
    )
    tabulate([option], DiscreteSpaces.of(mdp))  # refuses an infeasible action now, by name
    return option


def _holds(name: str, condition: Condition, variables: pd.DataFrame) -> np.ndarray:
    if callable(condition):
        return check_mask(name, condition(variables.copy()), (len(variables),))
    if not isinstance(condition, Mapping):
        raise SojournError(
            f"{name} must map variables to levels, or be a function of the variables"
        )
    holds = np.ones(len(variables), bool)
    for variable, levels in condition.items():
        if variable not in variables:
            raise unknown_name("variable", variable, variables)
        if isinstance(levels, np.ndarray | pd.Index | pd.Series):
            levels = levels.tolist()
        levels = levels if isinstance(levels, list | tuple | set | range) else [levels]
        known = variables[variable].unique().tolist()
        for level in levels:
            if level not in known:
                raise unknown_name(f"level of {variable}", level, known)
        holds &= variables[variable].isin(levels).to_numpy()
    return holds
