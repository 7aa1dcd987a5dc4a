"""What must hold of the arrays of `Rollouts` before compiled code reads them.

Users can write into those arrays, or keep their own, so this runs at every use and not just once.
"""

from typing import TYPE_CHECKING

import numpy as np

from .._util.errors import SojournError

if TYPE_CHECKING:
    from .trajectories import Rollouts, Steps

_INDICES = (np.dtype(np.int32), np.dtype(np.int64))
_NUMBERS = (*_INDICES, np.dtype(np.float64))
_FLAGS = (np.dtype(bool),)


def check_arrays(data: "Rollouts") -> None:
    """Refuse arrays of the wrong kind or length, and any index that is out of range."""
    runs = data.runs
    if getattr(runs, "_fields", ())[:2] != ("state", "option"):
        raise SojournError(f"Rollouts.runs must be Runs, not a {type(runs).__name__}")
    n_states, n_options = len(data.state_labels), len(data.option_labels)
    count = getattr(runs.state, "size", 0)
    _check_array("available", data.available, (n_states, n_options), _FLAGS)
    _check_indices("runs.state", runs.state, count, 0, n_states)
    _check_indices("runs.option", runs.option, count, 0, n_options)
    _check_array("runs.terminated", runs.terminated, (count,), _FLAGS)
    _check_array("runs.censored", runs.censored, (count,), _FLAGS)
    _check_indices("runs.next_state", runs.next_state, count, -1, n_states)
    if ((runs.next_state < 0) & ~runs.censored & ~runs.terminated).any():
        raise SojournError("Rollouts.runs.next_state may be −1 only for a cut or terminated run")
    if np.size(runs.episode):
        _check_indices("runs.episode", runs.episode, count, 0, 2**31)
    _check_array("runs.duration", runs.duration, (count,), _NUMBERS)
    if not runs.duration.min(initial=0) >= 0:
        raise SojournError("Rollouts.runs.duration must hold numbers of at least 0")
    for name, column in data.logged_rewards.items():
        _check_array(f"logged_rewards[{name!r}]", column, (count,), _NUMBERS)
    if data.options is not None:
        sizes = [np.shape(getattr(option, "termination", ())) for option in data.options]
        if sizes != [(n_states,)] * len(sizes):
            raise SojournError(f"Rollouts.options must each be over its {n_states:,} states")
    if data.steps is not None:
        _check_steps(data, data.steps)


def _check_steps(data: "Rollouts", steps: "Steps") -> None:
    if getattr(steps, "_fields", ())[:2] != ("state", "action"):
        raise SojournError(f"Rollouts.steps must be Steps, not a {type(steps).__name__}")
    n_states, count = len(data.state_labels), getattr(steps.state, "size", 0)
    _check_indices("steps.state", steps.state, count, 0, n_states)
    _check_indices("steps.next_state", steps.next_state, count, 0, n_states)
    _check_array("steps.terminated", steps.terminated, (count,), _FLAGS)
    _check_array("steps.reward", steps.reward, (count,), _NUMBERS)
    if not np.isfinite(steps.reward).all():
        raise SojournError("Rollouts.steps.reward must hold finite numbers")
    if data.domain is not None:
        n_actions = len(data.domain.action_labels)
        _check_array("domain.feasible", data.domain.feasible, (n_states, n_actions), _FLAGS)
        _check_indices("steps.action", steps.action, count, 0, n_actions)
    total = count
    if data.step_durations is not None:
        _check_indices("step_durations", data.step_durations, count, 1, 2**31)
        total = int(data.step_durations.sum())
    durations = data.runs.duration
    _check_indices("runs.duration", durations, len(durations), 1, total + 1)
    if durations.sum() != total:
        raise SojournError(
            f"Rollouts.runs.duration adds up to {durations.sum():,}, but Rollouts.steps last "
            f"{total:,}; the runs must be those of the steps"
        )


def _check_indices(name: str, array: np.ndarray, count: int, low: int, stop: int) -> None:
    _check_array(name, array, (count,), _INDICES)
    if not count:
        return
    if low == 0 and array.view(f"u{array.itemsize}").max() < stop:  # one pass serves both ends
        return
    if array.min() < low or array.max() >= stop:
        at = np.argmax((array < low) | (array >= stop))
        raise SojournError(f"Rollouts.{name}[{at}] is {array[at]}, outside {low} to {stop - 1:,}")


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
