"""Options as the actions of an environment."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from ..._util.errors import SojournError
from ..._util.labels import position
from ..._util.random import seeds
from ..._util.validation import check_count, check_gamma
from ...core.option import Option
from ...core.tabular_option import infeasible, no_available_option
from ..durations import TIMING_KEYS, DurationReader, overrun
from ..masks import MaskReader
from ..spaces import reward_value
from ..tabular_env import Route, TabularEnv
from ..to_table import PASS_THROUGH, layers, time_limit, time_limits
from .behaviour import behaviour


class OptionsWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An action is an option's index. It runs until β fires, and the reward is its discounted r.

    `info` has `duration`, `discount` (γ^duration), `raw_reward`, `censored` and `action_mask`. An
    option that is not available raises, unless `fallback` names another to run. One that is still
    running after `max_duration` steps is cut as a time limit would cut it: censored and truncated.

    The action masks of `env` close the options that would start against them, and steps of `env`
    that take time count for their own duration.
    """

    discounts_once = False  # a step counts for its `duration`
    _cut_inside = False  # whether the last step of `env` was itself an option that was cut
    _allowed: np.ndarray | None = None  # the actions that `env` allows now, if it masks any

    def __init__(
        self,
        env: gym.Env,
        options: Sequence[Option],
        gamma: float,
        fallback: int | str | None = None,
        max_duration: int = 100_000,
        *,
        _limit_inside: int | None = None,
    ) -> None:
        # A spec keeps one time limit, and gym.make puts it innermost wherever it was before.
        limit_inside = time_limit(env) or -1
        if _limit_inside not in (None, limit_inside):
            raise SojournError(
                "gym.make would rebuild this environment with its time limit inside "
                "OptionsWrapper, where it counts primitive steps and cuts options; make it from "
                "the spec of what is inside the TimeLimit, and wrap that in TimeLimit again"
            )
        gym.utils.RecordConstructorArgs.__init__(
            self,
            options=options,
            gamma=gamma,
            fallback=fallback,
            max_duration=max_duration,
            _limit_inside=limit_inside,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        self._behaviour = behaviour(env, list(options) if isinstance(options, list) else options)
        self.options, self.gamma = list(options), check_gamma(gamma)
        self.option_labels = tuple(option.label for option in self._behaviour.tabled)
        self.fallback = (
            None if fallback is None else position("option", self.option_labels, fallback)
        )
        self.max_duration = check_count("max_duration", max_duration, 1)
        self.action_space = gym.spaces.Discrete(len(options))
        self._rng = np.random.default_rng()
        self._observation: Any = None
        self._open: frozenset[int] | None = None
        self._base: Any = env.unwrapped
        self._clocks = time_limits(env)
        self._routes = self._find_routes()
        self._menus: dict[int, tuple[np.ndarray, frozenset[int]]] = {}
        self._by_table = any(route is not None for route in self._routes)
        self._limits = [min(o.timeout or max_duration, self.max_duration) for o in options]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng(seeds(seed, 1))
        self._allowed = self._masks.read(info)
        # A vector environment may put this info beside a step's, so it says nothing of time.
        kept = {key: value for key, value in info.items() if key not in TIMING_KEYS}
        return observation, {**kept, "action_mask": self._arrive(observation, deciding=True)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        option = int(action)
        if option != action:
            raise SojournError(f"an action is the index of an option, not {action!r}")
        if self._open is None or option not in self._open:
            option = self._substitute(option)
        route, limit = self._routes[option], self._limits[option]
        if route is None:
            outcome, observation, truncated, inner = self._run_by_steps(option, limit)
        elif self._clocks:
            outcome, observation, truncated, inner = self._run_on_the_clock(route, limit)
        else:
            outcome, truncated, inner = self._base.follow(route, self.gamma, limit), False, None
            observation = self._base.state
        duration, reward, raw_reward, discount, terminated, fired = outcome
        censored = not (terminated or fired or duration == self.options[option].timeout)
        if inner and not terminated and self._cut_inside:
            censored = True
        truncated = truncated or censored
        info = {
            "duration": duration,
            "discount": discount,
            "raw_reward": raw_reward,
            "censored": censored,
            "action_mask": self._arrive(observation, not (terminated or truncated)),
        }
        if inner:
            info = {**inner, **info}
            info.pop("infeasible", None)
        return observation, reward, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """The options that are available now."""
        if self._open is None:
            raise gym.error.ResetNeeded("call reset before action_masks")
        mask = np.zeros(len(self._routes), bool)
        mask[list(self._open)] = True
        return mask

    def known_masks(self) -> np.ndarray | None:
        """[S,O]: where options may start, so far as their initiation arrays say."""
        return None if self._behaviour.states is None else self._behaviour.masks.astype(bool)

    @cached_property
    def _masks(self) -> MaskReader:
        return MaskReader(self.env)

    @cached_property
    def _durations(self) -> DurationReader:
        return DurationReader(self.env, self.gamma)

    @cached_property
    def _autoresets(self) -> list[gym.wrappers.Autoreset]:
        return [each for each in layers(self.env) if isinstance(each, gym.wrappers.Autoreset)]

    def _arrive(self, observation: Any, deciding: bool) -> np.ndarray:
        """Note the state reached, and return its mask."""
        menu = self._menus.get(observation) if self._by_table else None
        if menu is None:
            mask = self._behaviour.mask(observation)
            if self._allowed is not None and not self._allowed.all():
                for option in np.flatnonzero(mask).tolist():
                    mask[option] = self._behaviour.may_start(option, observation, self._allowed)
            menu = mask, frozenset(mask.nonzero()[0].tolist())
            if self._by_table:
                self._menus[observation] = menu
        self._observation, self._open = observation, menu[1]
        if deciding and not self._open:
            raise no_available_option(repr(self._behaviour.label(observation)))
        return menu[0].copy()

    def _substitute(self, option: int) -> int:
        if self._open is None:
            raise gym.error.ResetNeeded("call reset before step")
        label = self.option_labels[position("option", self.option_labels, option)]
        if self.fallback in self._open:
            return self.fallback
        also = "" if self.fallback is None else ", and neither is the fallback"
        state = self._behaviour.label(self._observation)
        raise SojournError(f"option {label!r} is not available in state {state!r}{also}")

    def _run_by_steps(self, option: int, limit: int) -> tuple[Any, Any, bool, dict[str, Any]]:
        if self._autoresets and any(layer.autoreset for layer in self._autoresets):
            raise SojournError(
                "Autoreset inside OptionsWrapper would spend the option's first step on a reset; "
                "put Autoreset outside OptionsWrapper, or call reset"
            )
        rules, observation = self._behaviour, self._observation
        masks, durations = self._masks, self._durations
        duration, total, raw, discount = 0, 0.0, 0.0, 1.0
        self._cut_inside = False

        def where() -> object:
            return rules.label(before)

        while True:
            action, before = rules.action(option, observation, self._rng), observation
            if self._allowed is not None and not self._allowed[self._index_of(action)]:
                raise self._infeasible(option, action, before)
            observation, paid, terminated, truncated, info = self.env.step(action)
            if info.get("infeasible") and isinstance(self._base, TabularEnv):
                raise self._infeasible(option, action, before)
            reward = reward_value(paid, where)
            total += discount * reward
            elapsed = None
            if "discount" in info or durations.timer is not None:
                elapsed = durations.read(info, reward)
            if elapsed is None:
                duration += 1
                raw += reward
                discount *= self.gamma
            else:
                duration += elapsed.duration
                raw += elapsed.raw_reward
                discount *= elapsed.discount
                self._cut_inside = elapsed.censored
                timeout = self.options[option].timeout
                if timeout is not None and duration > timeout:
                    raise overrun(self.option_labels[option], timeout, elapsed.duration)
            self._allowed = None
            if not terminated and ("action_mask" in info or masks.source is not None):
                self._allowed = masks.read(info)
            over = terminated or self._cut_inside
            fired = not over and rules.ends(option, observation, self._rng)
            if over or truncated or fired or duration >= limit:
                outcome = duration, total, raw, discount, bool(terminated), fired
                return outcome, observation, bool(truncated), info

    def _index_of(self, action: int) -> int:
        space: Any = self._behaviour.action_space
        return action - int(space.start)

    def _infeasible(self, option: int, action: Any, observation: Any) -> SojournError:
        rules = self._behaviour
        label = (
            action if rules.states is None else rules.domain.action_labels[self._index_of(action)]
        )
        return infeasible(self.option_labels[option], label, rules.label(observation))

    def _run_on_the_clock(self, route: Route, limit: int) -> tuple[Any, int, bool, None]:
        """Follow a route past the time limits, and then tell them how long it took."""
        left = max(1, min(c._max_episode_steps - c._elapsed_steps for c in self._clocks))
        outcome = self._base.follow(route, self.gamma, min(limit, left))
        for clock in self._clocks:
            clock._elapsed_steps += outcome[0]
        return outcome, self._base.state, outcome[0] == left, None

    def _find_routes(self) -> list[Route | None]:
        """A route for each option without chance in it, if no wrapper needs to see the steps."""
        direct = (
            isinstance(self._base, TabularEnv)
            and self._behaviour.domain.mdp is not None
            and all(type(layer) in PASS_THROUGH for layer in layers(self.env))
        )
        return [
            self._base.route(option.policy, option.termination == 1)
            if direct and option.policy.ndim == 1 and not (option.termination % 1).any()
            else None
            for option in self._behaviour.tabled
        ]
