"""The driver that draws steps from a table, and the compiled half of the one that does not."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from .._util.jit import JIT_DISABLED, jit_entry, jit_inline
from .._util.random import uniform
from ..envs.sampler import Sampler, draw_outcome, draw_start
from .rule import RESET, STRANDED, Course, after_step, before_step, begin_episode, end_episode

# The outcome to give `_turn` where there is no step to finish.
NO_STEP = (-1, 0.0, False, False, 1, 1.0, 0.0, False)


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
        after_step(
            rule,
            course,
            run,
            drawn.next_state,
            drawn.reward,
            drawn.terminated,
            truncated,
            duration=1,
            discount=run.gamma,
            raw_reward=drawn.reward,
            censored=False,
        )


def turn_function(rule: Any, course: Course) -> Callable[..., int]:
    """`_turn` for this rule. Calling compiled code directly skips working out the rule's type."""
    turn = _compiled(_turn, type(rule))
    if JIT_DISABLED:
        return lambda *arguments: int(turn(*arguments))
    return turn.compile(tuple(map(numba.typeof, (rule, course, *NO_STEP, 0))))


def _turn(
    rule: Any,
    course: Course,
    state: int,
    reward: float,
    terminated: bool,
    truncated: bool,
    duration: int,
    discount: float,
    raw_reward: float,
    censored: bool,
    until: int,
) -> Any:
    """Finish the last step, unless `state` is −1. Return the next action, or −1 for none."""
    run = course.run[0]
    if state >= 0:
        after_step(
            rule,
            course,
            run,
            np.uint32(state),
            reward,
            terminated,
            truncated,
            duration,
            discount,
            raw_reward,
            censored,
        )
    if run.phase >= RESET or run.steps >= until:
        return -1
    return np.int64(before_step(rule, run))


@jit_inline
def _log_is_full(course: Course, run: Any) -> bool:
    return not len(course.starts) and run.episodes == len(course.episodes)


@jit_inline
def _draw_anywhere(course: Course, run: Any) -> int:
    return course.starts[int(uniform(run.stream) * len(course.starts))]


@jit_entry
def draw_anywhere(course: Course) -> int:
    return _draw_anywhere(course, course.run[0])


@jit_entry
def begin(course: Course, state: int) -> None:
    begin_episode(course, course.run[0], state)


@jit_entry
def give_up_episode(course: Course, duration: int, raw_reward: float) -> None:
    """End the episode with a step from which nothing can be learned."""
    run = course.run[0]
    run.steps += duration
    run.clock += duration
    run.episode_reward += raw_reward
    end_episode(course, run, False)


@cache
def _compiled(function: Any, rule: type) -> Any:
    """The cache cannot see changes to a rule from outside the package, so those are not cached."""
    ours = rule.__module__.startswith(f"{__name__.partition('.')[0]}.")
    return jit_entry(function, variant=rule.__name__, cached=ours)
