"""What a rule is, and the bookkeeping of the running option that both drivers share.

A rule, which is a learner or the recorder, is a NamedTuple of arrays with four methods. They are
compiled into the driver, so they cannot allocate:

    choose(run)           the option to start in `run.state`
    act(run)              the running option's action in `run.state`
    ends(run, state)      whether it ends on reaching `state`
    observe(run, step)    learn from a `Step`

A fifth, `restrict(state, available, allowed)`, is plain Python. It is called when an environment
with no table first shows that a state allows only some actions, and so only some options.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from .._util.jit import INLINE_OPTIONS, Records, jit_inline

# What the driver does next.
ACT, DECIDE, RESET, STRANDED = 0, 1, 2, 3

# Indices are unsigned, which spares Numba's test for negative ones.
RUN = np.dtype(
    [
        ("stream", "u8", 4),  # the rule's random numbers
        ("env_stream", "u8", 4),
        ("gamma", "f8"),
        ("horizon", "i8"),  # −1 for none
        ("stride", "u8"),  # with a horizon, `state` is clock · stride + `env_state`
        ("phase", "i8"),
        ("steps", "i8"),
        ("episodes", "i8"),
        ("clock", "i8"),  # steps into the episode
        ("episode_reward", "f8"),
        ("env_state", "u8"),
        ("state", "u8"),
        ("action", "u8"),
        ("option", "u8"),
        ("origin", "u8"),  # where the option started
        ("duration", "i8"),  # its steps, reward r and γ^duration so far
        ("reward", "f8"),
        ("discount", "f8"),
        ("credited", "?"),  # for the rule's use; cleared when an option starts
    ],
    align=True,
)
EPISODE = np.dtype([("steps", "i8"), ("reward", "f8"), ("terminated", "?")], align=True)


class Step(NamedTuple):
    """One step. At most one of `ended` and `cut` is set, and `terminated` is an end.

    A primitive step has a `duration` of 1 and a `discount` of γ. One that takes time has its own.
    """

    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    ended: bool
    cut: bool
    duration: int
    discount: float


class Course(NamedTuple):
    """The arrays of a simulation that are not the rule's."""

    run: Records  # one RUN
    episodes: Records  # room for an EPISODE each
    deciding: np.ndarray  # [S]: whether any option is available
    starts: np.ndarray  # if not empty, each option starts afresh in one of these states
    terminal_reward: np.ndarray  # paid at the horizon


def _method(name: str) -> Any:
    """A function that, in compiled code, calls the method `name` of its first argument."""

    def stub(*arguments: Any) -> Any:
        return getattr(arguments[0], name)(*arguments[1:])

    def resolve(*types: Any) -> Any:
        return getattr(types[0].instance_class, name)

    options: Any = INLINE_OPTIONS
    stub.__name__ = stub.__qualname__ = name
    overload(stub, jit_options=options, strict=False)(resolve)
    return stub


choose, act, ends, observe = map(_method, ("choose", "act", "ends", "observe"))


@jit_inline
def begin_episode(course: Course, run: Any, state: int) -> None:
    run.state = run.env_state = state
    run.clock, run.episode_reward = 0, 0.0
    if run.stride:
        run.clock, run.env_state = divmod(run.state, run.stride)
    run.phase = DECIDE if course.deciding[run.state] else STRANDED


@jit_inline
def before_step(rule: Any, run: Any) -> Any:
    """The action to take, after choosing an option if none is running."""
    if run.phase == DECIDE:
        run.option, run.origin = choose(rule, run), run.state
        run.duration, run.reward, run.discount, run.credited = 0, 0.0, 1.0, False
    run.action = act(rule, run)
    return run.action


@jit_inline
def after_step(
    rule: Any,
    course: Course,
    run: Any,
    env_state: Any,
    reward: float,
    terminated: bool,
    truncated: bool,
    duration: int,
    discount: float,
    raw_reward: float,
    censored: bool,
) -> None:
    """Take in a step. A `censored` one was itself cut short, so the option cannot end with it."""
    run.steps += duration
    run.clock += duration
    state: Any = np.uint64(env_state) + np.uint64(run.clock) * run.stride
    run.episode_reward += raw_reward
    if run.clock == run.horizon:
        final: Any = 0.0 if terminated else course.terminal_reward[env_state]
        run.episode_reward += final
        state, reward, terminated = np.uint64(env_state), reward + discount * final, True
    run.duration += duration
    run.reward += run.discount * reward
    run.discount *= discount
    ended = terminated or (not censored and ends(rule, run, state))
    cut = truncated and not ended
    step = Step(run.state, run.action, reward, state, terminated, ended, cut, duration, discount)
    observe(rule, run, step)

    run.state, run.env_state, run.phase = state, env_state, DECIDE if ended else ACT
    if ended and not terminated and not course.deciding[state]:
        run.phase = STRANDED
    elif terminated or truncated or (len(course.starts) and ended):
        end_episode(course, run, terminated)


@jit_inline
def end_episode(course: Course, run: Any, terminated: bool) -> None:
    if not len(course.starts):
        episode = course.episodes[run.episodes]
        episode.steps, episode.reward = run.clock, run.episode_reward
        episode.terminated = terminated
    run.episodes += 1
    run.phase = RESET
