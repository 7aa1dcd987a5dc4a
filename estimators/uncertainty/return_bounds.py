"""The worst and the best that an outcome never seen could be."""

from typing import Any, NamedTuple

import numpy as np

from ..._util.errors import SojournError
from ..._util.validation import check_array
from ...core.option_model import OptionModel
from ...core.trajectories import Rollouts
from ...equations.planning import discounted_time, perpetuity


class Extremes(NamedTuple):
    """Each field has the lowest first, then the highest."""

    reward: np.ndarray  # [2,O]: of r
    value: np.ndarray  # [2]: of all that can be earned from any point on


def check_range(name: str, given: Any) -> tuple[float, float]:
    low, high = check_array(name, given, (2,)).tolist()
    if not -np.inf < low <= high < np.inf:
        raise SojournError(f"{name} must be two finite numbers, the lower first, not {given!r}")
    return low, high


def extremes(data: Rollouts, model: OptionModel, reward_range: Any) -> Extremes | None:
    """From `reward_range`, or else from the table; None with neither.

    The range is of one step's reward or, for a log, of the numbers in its reward columns.
    """
    mdp = data.domain and data.domain.mdp
    if reward_range is not None:
        going_on = ending = np.array(check_range("reward_range", reward_range))
        columns = data.logged_rewards if data.steps is None else {"reward": data.steps.reward}
        for name, column in columns.items():
            seen = column[~data.runs.censored] if data.steps is None else column
            if len(seen) and not ending[0] <= seen.min() <= seen.max() <= ending[1]:
                raise SojournError(
                    f"{name} runs from {seen.min():g} to {seen.max():g} in the data, which is "
                    f"outside the reward range of {ending[0]:g} to {ending[1]:g}"
                )
    elif mdp is not None:
        possible = mdp.outcomes.data > 0
        going_on, ending = (
            np.array([paid.min(initial=np.inf), paid.max(initial=-np.inf)])
            for paid in (mdp.outcome_reward[possible & (mdp.terminated == end)] for end in (0, 1))
        )
    else:
        return None
    signs = np.array([-1.0, 1.0])
    if data.options is None:
        sides = [_best_of_log(data, model, top) for top in signs * ending]
    else:
        lengths = [1 if option.one_step else option.timeout or np.inf for option in data.options]
        # However the states fall, β still ends a run at no less than its lowest rate.
        lasting = model.gamma * np.array([1 - each.termination.min() for each in data.options])
        runs = list(zip(lengths, lasting, strict=True))
        sides = [
            (
                [_best_run(*top, *run) for run in runs],
                max(top[1], perpetuity(top[0], model.gamma)),
            )
            for top in zip(signs * going_on, signs * ending, strict=True)
        ]
    reward, value = map(np.array, zip(*sides, strict=True))
    return Extremes(signs[:, None] * reward, signs * value)


def _best_run(going_on: float, ending: float, length: float, discount: float) -> float:
    """The best r in at most `length` steps, from the best rewards of the two kinds of step.

    The total moves one way with the length, so the shortest or the longest run is the best.
    """
    last = max(going_on, ending)
    if going_on == -np.inf or length == np.inf:
        return max(last, perpetuity(going_on, discount))
    before = float(discounted_time(np.array(length - 1), discount))
    return max(last, going_on * before + discount ** (length - 1) * last)


def _best_of_log(data: Rollouts, model: OptionModel, top: float) -> tuple[np.ndarray, float]:
    # Decisions are taken to come no faster, on average, than one a unit or than the log shows.
    discount = max(model.gamma, 1 - model.known_pairs.kill_probability.min(initial=1))
    gain = max(top, 0.0)  # a cost can be put off, or be over almost at once
    whole = gain if data.runs.censored.any() else top  # part of a cut run's reward is already in
    best = {
        "reward": (whole, max(whole, perpetuity(top, discount))),
        "end_reward": (gain, perpetuity(gain, discount)),
        "reward_rate": (perpetuity(gain, model.gamma),) * 2,
    }
    reward, value = np.sum([(0.0, 0.0), *(best[name] for name in data.logged_rewards)], axis=0)
    return np.full(model.n_options, reward), value
