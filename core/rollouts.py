"""Recorded experience: option runs and, where they were seen, their primitive steps."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from .errors import SojournError, check_gamma
from .jit import entry
from .labels import Labels, labelled
from .law import discounted_time
from .option_table import Domain, TabledOption

REWARD_COLUMNS = ("reward", "end_reward", "reward_rate")


class Steps(NamedTuple):
    """One element for each primitive step, in order."""

    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    terminated: np.ndarray


class Runs(NamedTuple):
    """One element for each option run, in order. A censored run was cut before it ended."""

    state: np.ndarray
    option: np.ndarray
    next_state: np.ndarray  # where it ended or was cut; −1 if a log does not say
    duration: np.ndarray
    terminated: np.ndarray
    censored: np.ndarray
    episode: np.ndarray  # empty if a log has none


@dataclass(frozen=True, eq=False, repr=False)
class Rollouts:
    """What `rollout` and `read_log` return, and estimators take.

    A log has no `steps`, `domain` or `options`. It keeps its reward columns in `logged_rewards`,
    and the names of the columns that were not read in `unread_columns`.
    """

    runs: Runs
    state_labels: Labels
    option_labels: Labels
    available: np.ndarray
    steps: Steps | None = None
    domain: Domain | None = None
    options: list[TabledOption] | None = None
    logged_rewards: dict[str, np.ndarray] = field(default_factory=dict)
    unread_columns: tuple[str, ...] = ()

    def rewards(self, gamma: float) -> np.ndarray:
        """Each run's discounted reward r, so far as it ran."""
        gamma, runs = check_gamma(gamma), self.runs
        if self.steps is not None:
            totals = np.empty(len(self))
            _discount_steps(self.steps.reward, runs.duration, gamma, totals)
            return totals
        logged = self.logged_rewards
        totals = logged["reward"] if "reward" in logged else np.zeros(len(self))
        if "end_reward" in logged:
            totals = totals + logged["end_reward"] * gamma**runs.duration * ~runs.censored
        if "reward_rate" in logged:
            totals = totals + logged["reward_rate"] * discounted_time(runs.duration, gamma)
        return totals

    def to_frame(self, gamma: float) -> pd.DataFrame:
        """One row for each run, in the columns of a log."""
        runs = self.runs
        return pd.DataFrame(
            {
                **({"episode": runs.episode} if len(runs.episode) else {}),
                "state": labelled(runs.state, self.state_labels),
                "option": labelled(runs.option, self.option_labels),
                "next_state": labelled(runs.next_state, self.state_labels),
                "duration": runs.duration,
                "reward": self.rewards(gamma),
                "terminated": runs.terminated,
                "censored": runs.censored,
            }
        )

    def require_steps(self, method: str) -> tuple[Steps, Domain]:
        if self.steps is None or self.domain is None:
            raise SojournError(f"{method} needs primitive steps, and a log has only whole runs")
        return self.steps, self.domain

    def __len__(self) -> int:
        return len(self.runs.state)

    def __repr__(self) -> str:
        steps = "" if self.steps is None else f", {len(self.steps.state):,} steps"
        return f"Rollouts({len(self):,} runs, {self.runs.censored.sum():,} censored{steps})"


def check_rollouts(data: object) -> Rollouts:
    if not isinstance(data, Rollouts):
        kind = type(data).__name__
        raise SojournError(f"data must come from rollout or read_log; this is a {kind}")
    return data


@entry
def _discount_steps(
    reward: np.ndarray, duration: np.ndarray, gamma: float, totals: np.ndarray
) -> None:
    step = 0
    for run in range(len(totals)):
        total, discount = 0.0, 1.0
        for _ in range(duration[run]):
            total += discount * reward[np.uint64(step)]
            discount *= gamma
            step += 1
        totals[run] = total
