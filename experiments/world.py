"""The environment, options and learner that a setting names, with their exact solution."""

import inspect
import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from pydantic import Field

from .. import agents, options
from ..core.errors import SojournError, unknown_name
from ..core.mdp import MDP
from ..core.model import OptionModel
from ..core.option import Option
from ..envs import GridWorld, to_mdp
from ..options.hallways import has_doors
from ..planners import Solution, option_model, solve
from .study import Setting, imported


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


def make_env(name: str, arguments: dict[str, Any]) -> gym.Env:
    try:
        return gym.make(name, **arguments)
    except (gym.error.Error, ImportError) as error:
        raise SojournError(f"env {name!r}: {error}") from None
    except TypeError:
        maker: Any = gym.spec(name.rpartition(":")[2]).entry_point
        maker = load_env_creator(maker) if isinstance(maker, str) else maker
        makers = [maker, GridWorld] if GridWorld in getattr(maker, "__mro__", ()) else [maker]
        _check_keywords("env_args", arguments, makers, "max_episode_steps")
        raise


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


def _check_keywords(table: str, given: dict[str, Any], makers: list[Any], *more: str) -> None:
    known = [name for maker in makers for name in inspect.signature(maker).parameters]
    for key in given:
        if key not in (*known, *more):
            raise unknown_name(f"key in {table},", key, [*known, *more])
