"""The usual options of each known environment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.envs.toy_text import TaxiEnv

from .._util.errors import SojournError
from .._util.labels import as_index
from ..core.mdp import MDP
from ..core.option import Option, option_labels
from ..envs import Dosing, GridWorld, ICUSepsis, Monitoring, OptionsWrapper, Sepsis, TabularEnv
from ..envs.suite.sepsis import VITALS
from ..envs.to_table import layers, toy_text_mdp
from ..planners.exact_models.assembly import time_share
from .actions import primitives
from .doors import hallways, has_doors
from .protocols import protocol
from .subgoals import subgoal


def standard(env: gym.Env) -> list[Option]:
    """The usual set for a known environment: its primitives and then its longer options.

    Monitoring has only its plans, and a table with nothing longer has only its primitives.
    """
    base: Any = getattr(env, "unwrapped", None)
    if isinstance(env, gym.Wrapper) and any(isinstance(w, OptionsWrapper) for w in layers(env)):
        raise SojournError(
            "the actions of an OptionsWrapper are options, and it has no standard ones over them; "
            "start from primitives(env)"
        )
    if isinstance(base, GridWorld):
        return primitives(base.mdp) + (hallways(base) if has_doors(base) else [])
    if isinstance(base, TaxiEnv):
        return primitives(toy_text_mdp(base)) + navigation(base)
    if isinstance(base, Sepsis):
        return [_first_states(o, len(base.state_labels)) for o in _sepsis_options(base.mdp)]
    if isinstance(base, ICUSepsis):
        return _icu_options(base)
    if isinstance(base, Dosing):
        return _dosing_options(base.mdp)
    if isinstance(base, Monitoring):
        return _monitoring_options(base.mdp)
    if isinstance(base, TabularEnv) or hasattr(base, "P"):
        return primitives(base)
    raise SojournError(f"{env} has no standard options; build some, starting from primitives(env)")


def navigation(env: gym.Env) -> list[Option]:
    """For Gymnasium's Taxi: drive to each of the four stands, from anywhere else."""
    taxi = getattr(env, "unwrapped", None)
    if not isinstance(taxi, TaxiEnv):
        raise SojournError(f"navigation needs Gymnasium's Taxi, not {env}")
    mdp = toy_text_mdp(taxi)
    places = mdp.variables[["row", "column"]].to_numpy()
    return [
        subgoal(mdp, (places == stand).all(axis=1), name=f"to {colour}")
        for colour, stand in zip(("red", "green", "yellow", "blue"), taxi.locs, strict=True)
    ]


def unsupported_share(env: gym.Env, options: Sequence[Option]) -> pd.Series:
    """For ICU-Sepsis: the share of each option's running time on pairs with no data behind them.

    It is the mean over the admission states in which the option may start.
    """
    icu = getattr(env, "unwrapped", None)
    if not isinstance(icu, ICUSepsis):
        raise SojournError(f"unsupported_share needs sojourn/ICUSepsis-v0, not {env}")
    share = np.ma.masked_invalid(time_share(icu.mdp, options, ~icu.admissible))
    mean: Any = np.ma.average(share, axis=0, weights=icu.mdp.initial)
    return pd.Series(
        mean.filled(np.nan), as_index(option_labels(options), "option"), name="unsupported"
    )


def _sepsis_options(mdp: MDP) -> list[Option]:
    courses = {
        "antibiotics": ["heart_rate"],
        "ventilation": ["oxygen"],
        "vasopressors": ["pressure"],
        "antibiotics + ventilation": ["heart_rate", "oxygen"],
    }
    return [
        *primitives(mdp),
        *(
            protocol(mdp, give, dict.fromkeys(signs, "normal"), 5)
            for give, signs in courses.items()
        ),
        protocol(
            mdp,
            "nothing",
            lambda patients: (patients[list(VITALS)] != "normal").sum(axis=1) >= 2,
            5,
            name="watch until two signs are abnormal (at most 5)",
        ),
    ]


def _first_states(option: Option, count: int) -> Option:
    """The option over the first `count` states: those that remain when diabetes is hidden."""
    parts = {name: getattr(option, name) for name in ("policy", "termination", "initiation")}
    return replace(option, **{name: part[:count] for name, part in parts.items() if np.ndim(part)})


def _icu_options(env: ICUSepsis) -> list[Option]:
    sofa = env.mdp.variables["sofa"].to_numpy()
    settled = sofa < 6
    return [
        *primitives(env.mdp),
        Option(
            env.clinician_policy, settled, timeout=6, name="usual care until SOFA < 6 (at most 6)"
        ),
        Option(env.clinician_policy.argmax(axis=1), 0.0, timeout=3, name="commonest doses for 3"),
        Option(0, ~settled, timeout=6, name="lowest doses until SOFA ≥ 6 (at most 6)"),
    ]


def _dosing_options(mdp: MDP) -> list[Option]:
    lower = ["standard", "low", "rest"]
    return [
        *primitives(mdp),
        protocol(mdp, "high", {"toxicity": [2, 3, 4]}, 3, fallback=lower, name="induction"),
        protocol(mdp, "standard", {"tumour": [0, 1]}, fallback=lower, name="standard to response"),
        protocol(mdp, "low", {"tumour": [3, 4, 5]}, fallback="rest", name="maintenance"),
    ]


def _monitoring_options(mdp: MDP) -> list[Option]:
    at_visit = mdp.variables["weeks_to_visit"].to_numpy() == 0
    plans = [
        Option(action * at_visit, at_visit, at_visit, name=str(label))
        for action, label in enumerate(mdp.action_labels)
        if action
    ]
    return [*plans, Option(0, at_visit, ~at_visit, name="wait for the visit")]
