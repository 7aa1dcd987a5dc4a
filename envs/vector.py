"""Many copies of a tabular environment, stepped by one compiled call."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from .._util.errors import SojournError, unknown_name
from .._util.jit import jit_entry
from .._util.labels import position
from .._util.random import stream
from .._util.validation import as_array, check_array, check_count
from .sampler import Sampler, draw_outcome, draw_start, sampler
from .suite.sepsis import _HiddenDiabetes
from .tabular_env import TabularEnv


class TabularVectorEnv(gym.vector.VectorEnv):
    """Gives what `SyncVectorEnv` gives for the same seed, in each autoreset mode."""

    def __init__(
        self,
        env: TabularEnv,
        num_envs: int,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        _check_steps_by_table(env)
        modes = [mode.value for mode in AutoresetMode]
        if getattr(autoreset_mode, "value", autoreset_mode) not in modes:
            raise unknown_name("autoreset_mode", autoreset_mode, modes)
        self.num_envs = count = check_count("num_envs", num_envs, 1)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**env.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = env.render_mode
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, count)
        self.action_space = batch_space(env.action_space, count)
        self._env, self._table = env, sampler(env.mdp)
        self._mdp = env.mdp
        self._masks = None if env.mdp.feasible.all() else env.mdp.feasible.astype(np.int8)
        unlimited = max_episode_steps in (None, -1)
        self._limit = -1 if unlimited else check_count("max_episode_steps", max_episode_steps, 1)
        self._streams = np.zeros((count, 4), np.uint64)
        self._states = np.full(count, -1, np.int64)
        self._elapsed = np.zeros(count, np.int64)
        self._finished = np.zeros(count, bool)
        self._started = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        count, options = len(self._states), options or {}
        if isinstance(seed, int | np.integer):
            super().reset(seed=_checked_seed(seed))
            seed = range(int(seed), int(seed) + count)
        seeds = [None] * count if seed is None else [_checked_seed(each) for each in seed]
        chosen = as_array("reset_mask", options.get("reset_mask", np.ones(count, bool))).copy()
        if len(seeds) != count or chosen.shape != (count,) or chosen.dtype != bool:
            raise SojournError(f"a list of seeds or a reset_mask needs {count} elements")
        for copy in np.flatnonzero(chosen):
            if seeds[copy] is not None or not self._streams[copy].any():
                self._streams[copy] = stream(seeds[copy])
        if "state" in options:
            self._states[chosen] = position("state", self._mdp.state_labels, options["state"])
            self._elapsed[chosen], self._finished[chosen] = 0, False
        else:
            self._restart(chosen)
        self._started = bool((self._states >= 0).all())
        return self._observations(), self._info(np.zeros(count, bool), chosen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        count, mode = len(self._states), self.autoreset_mode
        if not self._started or (mode is AutoresetMode.DISABLED and self._finished.any()):
            raise gym.error.ResetNeeded("reset every new or finished copy before step")
        actions = _whole_numbers(actions)
        infeasible = None
        if actions.shape != (count,):
            raise SojournError(f"expected {count} actions, not an array of shape {actions.shape}")
        if self._masks is not None:
            feasible = self._masks[self._states, actions % self._masks.shape[1]]
            infeasible = (feasible == 0) & ~self._finished
        rewards, flags = np.empty(count), np.empty((2, count), bool)
        progress = self._streams, self._states, self._elapsed, self._finished
        if (bad := _step(*self._table, *progress, self._limit, actions, rewards, flags)) >= 0:
            raise SojournError(f"copy {bad}: action {actions[bad]} is outside the action space")
        info = {} if infeasible is None else self._info(infeasible, np.ones(count, bool))
        if mode is AutoresetMode.SAME_STEP and self._finished.any():
            info = self._restart_now(infeasible)
        return self._observations(), rewards, flags[0], flags[1], info

    def render(self) -> Any:
        return tuple(self._env.picture(state) for state in self._states.tolist())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_mdp": state["_env"].mdp, **state})
        for name in ("_streams", "_states", "_elapsed", "_finished"):
            vars(self)[name] = np.array(state[name])  # joblib may have mapped it read-only

    def _observations(self) -> np.ndarray:
        seen = len(self._env.state_labels)  # hidden variables are the leading digits of a state
        return self._states.copy() if seen == self._mdp.n_states else self._states % seen

    def _restart(self, chosen: np.ndarray) -> None:
        _draw_starts(self._table, self._streams, self._states, chosen)
        self._elapsed[chosen], self._finished[chosen] = 0, False

    def _restart_now(self, infeasible: Any) -> dict[str, Any]:
        ended, last = self._finished.copy(), np.full(self.num_envs, None, object)
        last[ended] = self._observations()[ended].tolist()
        final = {"final_obs": last, "final_info": self._info(infeasible, ended)}
        self._restart(ended)
        everyone = np.ones(self.num_envs, bool)
        info = {} if infeasible is None else self._info(infeasible & ~ended, everyone)
        return {**info, **final, "_final_obs": ended, "_final_info": ended.copy()}

    def _info(self, infeasible: Any, given: np.ndarray) -> dict[str, Any]:
        if self._masks is None:
            return {}
        return {
            "infeasible": infeasible & given,
            "_infeasible": given.copy(),
            "action_mask": self._masks[self._states] * given[:, None],
            "_action_mask": given.copy(),
        }


def _check_steps_by_table(env: object) -> None:
    advice = "use gym.vector.SyncVectorEnv, which calls each copy's own methods"
    if not isinstance(env, TabularEnv):
        raise SojournError(f"TabularVectorEnv takes a bare TabularEnv, not {env}; {advice}")
    if env.mdp is not env.stepped_mdp:
        raise SojournError("the environment's mdp was replaced; make a new TabularEnv instead")
    known = _HiddenDiabetes if isinstance(env, _HiddenDiabetes) else TabularEnv
    for method in ("step", "reset", "info"):
        if getattr(getattr(env, method), "__func__", None) is not getattr(known, method):
            raise SojournError(
                f"{type(env).__name__} has its own {method}, which TabularVectorEnv would skip; "
                f"{advice}"
            )


def _checked_seed(seed: object) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise SojournError(f"a seed must be a whole number of at least 0, not {seed!r}")
    return int(seed)


def _whole_numbers(actions: Any) -> np.ndarray:
    given = actions if type(actions) is np.ndarray else as_array("actions", actions)
    if given.dtype.kind not in "iub":
        given = check_array("actions", given)
        if not ((np.abs(given) < 2**62) & (given == np.floor(given))).all():
            raise SojournError(f"actions must be whole numbers, not {actions!r}")
    return given.astype(np.int64)


def vectorize(
    make: Callable[..., TabularEnv],
    num_envs: int,
    max_episode_steps: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **settings: Any,
) -> TabularVectorEnv:
    return TabularVectorEnv(make(**settings), num_envs, max_episode_steps, autoreset_mode)


@jit_entry
def _draw_starts(
    table: Sampler, streams: np.ndarray, states: np.ndarray, chosen: np.ndarray
) -> None:
    for copy in range(len(states)):
        if chosen[copy]:
            states[copy] = draw_start(table, streams[copy])


@jit_entry
def _step(
    guide: np.ndarray,
    outcomes: np.ndarray,
    start_states: np.ndarray,
    start_cumulative: np.ndarray,
    streams: np.ndarray,
    states: np.ndarray,
    elapsed: np.ndarray,
    finished: np.ndarray,
    limit: int,
    actions: np.ndarray,
    rewards: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Step every copy, or return the first whose action is out of range and step none."""
    table = Sampler(guide, outcomes, start_states, start_cumulative)  # arrays pass faster singly
    for copy in range(len(states)):
        if not finished[copy] and not 0 <= actions[copy] < guide.shape[1]:
            return copy
    for copy in range(len(states)):
        if finished[copy]:
            states[copy], elapsed[copy] = draw_start(table, streams[copy]), 0
            rewards[copy], flags[0, copy] = 0.0, False
        else:
            outcome = draw_outcome(table, states[copy], actions[copy], streams[copy])
            states[copy], rewards[copy] = outcome.next_state, outcome.reward
            flags[0, copy] = outcome.terminated
            elapsed[copy] += 1
        flags[1, copy] = elapsed[copy] == limit
        finished[copy] = flags[0, copy] or flags[1, copy]
    return -1
