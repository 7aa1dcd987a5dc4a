"""The environment, options and learner that a setting names, with their exact solution."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from pydantic import Field

from .. import agents, options
from .._util.errors import SojournError, unknown_name
from ..core.mdp import MDP
from ..core.option import Option
from ..core.option_model import OptionModel
from ..envs import GridWorld, to_mdp
from ..options.doors import has_doors
from ..planners import Solution, option_model, solve
from .study import Setting, imported, located


def _long(env: gym.Env) -> list[Option]:
    """On a map with doors, the hallway options alone. Elsewhere, the standard set."""
    rooms = isinstance(env.unwrapped, GridWorld) and has_doors(env.unwrapped)
    return options.hallways(env) if rooms else options.standard(env)


def _option_critic(env: gym.Env, _options: Any, gamma: float, seed: int, **more: Any) -> Any:
    return agents.OptionCritic(env, more.pop("n_options", 4), gamma, seed, **more)


OPTION_SETS = {
    "primitives": options.primitives,
    "hallways": options.hallways,
    "standard": options.standard,
    "long": _long,
}
AGENTS = {
    "smdp": agents.SMDPQLearning,
    "intra-option": agents.IntraOptionQLearning,
    "model-based": agents.ModelBased,
    "option-critic": _option_critic,
}


class LearnerSetting(Setting):
    agent: str = Field("smdp", description=f"{', '.join(AGENTS)}, or module:function")
    steps: int = Field(500_000, ge=100, description="primitive steps for each learner")
    agent_args: dict[str, Any] = Field({}, description="keyword arguments for the learner")


@dataclass(frozen=True, eq=False)
class World:
    env: gym.Env
    mdp: MDP
    options: list[Option]
    gamma: float

    @cached_property
    def model(self) -> OptionModel:
        return option_model(self.mdp, self.options, self.gamma)

    @cached_property
    def best(self) -> Solution:
        return solve(self.model, None)

    def from_start(self, by_state: Any) -> float:
        """The mean over the states in which episodes start."""
        starts = np.flatnonzero(self.mdp.initial)
        return float(self.mdp.initial[starts] @ np.asarray(by_state)[starts])


def world(setting: Setting) -> World:
    """It is kept for the next call, so leave it unchanged."""
    return _world(setting.env, json.dumps(setting.env_args), setting.options, setting.gamma)


def forget_worlds() -> None:
    _world.cache_clear()


@lru_cache(maxsize=4)
def _world(name: str, arguments: str, option_set: str, gamma: float) -> World:
    env = make_env(name, json.loads(arguments))
    return World(env, to_mdp(env), imported("options", option_set, OPTION_SETS)(env), gamma)


def make_env(name: str, arguments: Mapping[str, Any]) -> gym.Env:
    try:
        return gym.make(name, **arguments)
    except (SojournError, MemoryError):
        raise
    except (gym.error.Error, ImportError) as error:
        raise SojournError(f"env {name!r}: {error}") from None
    except Exception as error:
        if isinstance(error, TypeError) and "unexpected keyword" in str(error):
            _check_env_keywords(name, arguments)
        # Gymnasium raises a TypeError anew, so the first error is the one that says where.
        first = error.__context__ if isinstance(error, TypeError) else None
        raise SojournError(f"env {name!r} cannot be made: {located(first or error)}") from error


def _check_env_keywords(name: str, arguments: Mapping[str, object]) -> None:
    spec = gym.registry.get(name.rpartition(":")[2])
    if spec is None:
        return
    maker = spec.entry_point
    if isinstance(maker, str):
        maker = load_env_creator(maker)
    is_grid = isinstance(maker, type) and issubclass(maker, GridWorld)
    makers = [maker, GridWorld] if is_grid else [maker]
    _check_keywords("env_args", arguments, makers, "max_episode_steps")


def make_agent(setting: LearnerSetting, given: list[Option], seed: int, **more: Any) -> Any:
    make = imported("agent", setting.agent, AGENTS)
    return make(world(setting).env, given, setting.gamma, seed, **{**setting.agent_args, **more})


def check_names(setting: Setting) -> None:
    """Refuse what a setting names wrongly, short of building its options."""
    imported("options", setting.options, OPTION_SETS)
    if isinstance(setting, LearnerSetting):
        make = imported("agent", setting.agent, AGENTS)
        if setting.agent in AGENTS:
            make = agents.OptionCritic if make is _option_critic else make
            _check_keywords("agent_args", setting.agent_args, [make])


def _check_keywords(table: str, given: Mapping[str, object], makers: list[Any], *more: str) -> None:
    known = [name for maker in makers for name in inspect.signature(maker).parameters]
    for key in given:
        if key not in (*known, *more):
            raise unknown_name(f"key in {table},", key, [*known, *more])
