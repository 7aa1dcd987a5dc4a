"""The two drivers. One draws steps from a table; the other takes them from `env.step`."""

from functools import cache
from typing import Any

import gymnasium as gym
import numba
import numpy as np

from ..core.draws import uniform
from ..core.errors import SojournError
from ..core.jit import entry, kernel
from ..core.option_table import Domain, infeasible
from ..core.sampler import Sampler, draw_outcome, draw_start
from ..envs.spaces import numbering
from ..envs.tabular import TabularEnv
from .rule import RESET, STRANDED, Course, after_step, before_step, begin_episode


def drive_table(rule: Any, course: Course, table: Sampler, time_limit: int, until: int) -> None:
    """Run until step `until`, the record of episodes is full, or no option is available."""
    _compiled(_table_loop, type(rule))(rule, course, table, time_limit, until)


def _table_loop(rule: Any, course: Course, table: Sampler, time_limit: int, until: int) -> None:
    run = course.run[0]
    while run.steps < until:
        if run.phase >= RESET:
            if run.phase == STRANDED or _log_is_full(course, run):
                return
            if len(course.starts):
                begin_episode(course, run, _draw_anywhere(course, run))
            else:
                begin_episode(course, run, draw_start(table, run.env_stream))
            continue
        action = before_step(rule, run)
        drawn = draw_outcome(table, run.env_state, action, run.env_stream)
        truncated = run.clock + 1 == time_limit
        after_step(rule, course, run, drawn.next_state, drawn.reward, drawn.terminated, truncated)


def drive_env(
    rule: Any, course: Course, env: gym.Env, domain: Domain, labels: Any, seed: int, until: int
) -> None:
    """The same through `env.step`. `labels` name the options, and `seed` is for the first reset."""
    run, states = course.run[0], numbering(env.observation_space)
    assert states is not None
    index, step, first_action = states.index, env.step, domain.first_action
    checks_actions = isinstance(env.unwrapped, TabularEnv)
    # Calling the compiled code directly skips working out the rule's type at every step.
    arguments = rule, course, 0, 0.0, False, False, 0
    turn = _compiled(_turn, type(rule)).compile(tuple(map(numba.typeof, arguments)))
    try:
        while run["steps"] < until and run["phase"] != STRANDED:
            if run["phase"] == RESET:
                if not len(course.starts) and run["episodes"] == len(course.episodes):
                    return
                _begin(course, _reset(course, env, index, None if run["steps"] else seed))
                continue
            action = turn(rule, course, -1, 0.0, False, False, until)
            while action >= 0:
                observation, reward, terminated, truncated, info = step(action + first_action)
                if checks_actions and info.get("infeasible"):
                    state = domain.state_labels[run["env_state"]]
                    raise infeasible(labels[run["option"]], domain.action_labels[action], state)
                if (reward := float(reward)) - reward != 0:
                    state = domain.state_labels[run["env_state"]]
                    raise SojournError(f"in state {state!r} the environment paid {reward}")
                flags = bool(terminated), bool(truncated)
                action = turn(rule, course, index(observation), reward, *flags, until)
    except BaseException:
        run["phase"] = RESET  # the environment may be a step ahead, so the episode is given up
        raise


def _reset(course: Course, env: gym.Env, index: Any, seed: int | None) -> int:
    if not len(course.starts):
        return index(env.reset(seed=seed)[0])
    state = _anywhere(course)
    wanted = state % (int(course.run[0]["stride"]) or len(course.deciding))
    if index(env.reset(seed=seed, options={"state": wanted})[0]) != wanted:
        raise SojournError(
            'starts="uniform" needs an environment that obeys reset(options={"state": index})'
        )
    return state


def _turn(
    rule: Any,
    course: Course,
    state: int,
    reward: float,
    terminated: bool,
    truncated: bool,
    until: int,
) -> Any:
    """Finish the last step, unless `state` is −1. Return the next action, or −1 for none."""
    run = course.run[0]
    if state >= 0:
        after_step(rule, course, run, np.uint32(state), reward, terminated, truncated)
    if run.phase >= RESET or run.steps == until:
        return -1
    return np.int64(before_step(rule, run))


@kernel
def _log_is_full(course: Course, run: Any) -> bool:
    return not len(course.starts) and run.episodes == len(course.episodes)


@kernel
def _draw_anywhere(course: Course, run: Any) -> int:
    return course.starts[int(uniform(run.stream) * len(course.starts))]


@entry
def _anywhere(course: Course) -> int:
    return _draw_anywhere(course, course.run[0])


@entry
def _begin(course: Course, state: int) -> None:
    begin_episode(course, course.run[0], state)


@cache
def _compiled(function: Any, rule: type) -> Any:
    """The cache cannot see changes to a rule from outside the package, so those are not cached."""
    ours = rule.__module__.startswith(f"{__name__.partition('.')[0]}.")
    return entry(function, variant=rule.__name__, cached=ours)
