"""What must hold of the arrays of `Rollouts` before compiled code reads them.

Users can write into those arrays, or keep their own, so this runs at every use and not just once.
"""

from typing import TYPE_CHECKING

import numpy as np

from .._util.errors import SojournError
from .spaces import DiscreteSpaces

if TYPE_CHECKING:
    from .trajectories import Rollouts, Runs, Steps

_INDICES = (np.dtype(np.int32), np.dtype(np.int64))
_NUMBERS = (*_INDICES, np.dtype(np.float64))
_FLAGS = (np.dtype(bool),)


def check_arrays(data: "Rollouts") -> None:
    """Refuse arrays of the wrong kind or length, and any index that is out of range."""
    n_states = len(data.state_labels)
    n_options = len(data.option_labels)
    _check_array("available", data.available, (n_states, n_options), _FLAGS)
    _check_runs(data.runs, n_states, n_options)
    for name, column in data.logged_rewards.items():
        _check_array(f"logged_rewards[{name!r}]", column, data.runs.state.shape, _NUMBERS)
    if data.propensity is not None:
        _check_array("propensity", data.propensity, data.runs.state.shape, _NUMBERS)
        if not ((data.propensity > 0) & (data.propensity <= 1)).all():
            raise SojournError("Rollouts.propensity must be above 0 and at most 1")
    for rate in data.rate_span or ():
        _check_array("rate_span", rate, data.runs.state.shape, _NUMBERS)
    if data.options is not None:
        for option in data.options:
            if np.shape(getattr(option, "termination", ())) != (n_states,):
                raise SojournError(f"Rollouts.options must each be over its {n_states:,} states")
    if data.steps is not None:
        _check_steps(data.steps, n_states, data.domain)
        _check_runs_cover_steps(data.runs, len(data.steps.state), data.step_durations)


def _check_runs(runs: "Runs", n_states: int, n_options: int) -> None:
    if getattr(runs, "_fields", ())[:2] != ("state", "option"):
        raise SojournError(f"Rollouts.runs must be Runs, not a {type(runs).__name__}")
    n_runs = getattr(runs.state, "size", 0)
    _check_indices("runs.state", runs.state, n_runs, range(n_states))
    _check_indices("runs.option", runs.option, n_runs, range(n_options))
    _check_array("runs.terminated", runs.terminated, (n_runs,), _FLAGS)
    _check_array("runs.censored", runs.censored, (n_runs,), _FLAGS)
    _check_indices("runs.next_state", runs.next_state, n_runs, range(-1, n_states))
    if ((runs.next_state < 0) & ~runs.censored & ~runs.terminated).any():
        raise SojournError("Rollouts.runs.next_state may be −1 only for a cut or terminated run")
    if np.size(runs.episode):
        _check_indices("runs.episode", runs.episode, n_runs, range(2**31))
    _check_array("runs.duration", runs.duration, (n_runs,), _NUMBERS)
    if not runs.duration.min(initial=0) >= 0:  # NaN fails too
        raise SojournError("Rollouts.runs.duration must hold numbers of at least 0")


def _check_steps(steps: "Steps", n_states: int, domain: DiscreteSpaces | None) -> None:
    if getattr(steps, "_fields", ())[:2] != ("state", "action"):
        raise SojournError(f"Rollouts.steps must be Steps, not a {type(steps).__name__}")
    n_steps = getattr(steps.state, "size", 0)
    _check_indices("steps.state", steps.state, n_steps, range(n_states))
    _check_indices("steps.next_state", steps.next_state, n_steps, range(n_states))
    _check_array("steps.terminated", steps.terminated, (n_steps,), _FLAGS)
    _check_array("steps.reward", steps.reward, (n_steps,), _NUMBERS)
    if not np.isfinite(steps.reward).all():
        raise SojournError("Rollouts.steps.reward must hold finite numbers")
    if domain is not None:
        n_actions = len(domain.action_labels)
        _check_array("domain.feasible", domain.feasible, (n_states, n_actions), _FLAGS)
        _check_indices("steps.action", steps.action, n_steps, range(n_actions))


def _check_runs_cover_steps(runs: "Runs", n_steps: int, step_durations: np.ndarray | None) -> None:
    total_time = n_steps
    if step_durations is not None:
        _check_indices("step_durations", step_durations, n_steps, range(1, 2**31))
        total_time = int(step_durations.sum())
    _check_indices("runs.duration", runs.duration, len(runs.duration), range(1, total_time + 1))
    if runs.duration.sum() != total_time:
        raise SojournError(
            f"Rollouts.runs.duration adds up to {runs.duration.sum():,}, but Rollouts.steps last "
            f"{total_time:,}; the runs must be those of the steps"
        )


def _check_indices(name: str, array: np.ndarray, length: int, allowed: range) -> None:
    _check_array(name, array, (length,), _INDICES)
    if not length:
        return
    # Read as unsigned, a negative number is huge, so one pass serves both ends.
    if allowed.start == 0 and array.view(f"u{array.itemsize}").max() < allowed.stop:
        return
    if array.min() < allowed.start or array.max() >= allowed.stop:
        bad = np.argmax((array < allowed.start) | (array >= allowed.stop))
        raise SojournError(
            f"Rollouts.{name}[{bad}] is {array[bad]}, outside {allowed.start} to "
            f"{allowed.stop - 1:,}"
        )


def _check_array(
    name: str, array: object, shape: tuple[int, ...], kinds: tuple[np.dtype, ...]
) -> None:
    found = f"a {type(array).__name__}"
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        if array.shape == shape and array.dtype in kinds:
            return
        found = f"{array.dtype} {array.shape}"
    raise SojournError(
        f"Rollouts.{name} must be an array of {' or '.join(map(str, kinds))} with shape "
        f"{shape}, not {found}"
    )
