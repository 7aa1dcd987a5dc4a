"""Running options and writing down what happens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from .._util.frozen import freeze
from .._util.jit import jit_inline
from .._util.validation import check_count
from ..core.option import Option
from ..core.trajectories import Rollouts, Runs, Steps
from ..envs.durations import DurationReader
from .option_arrays import Chooser, Scripts, chooser, draw_option, fires, scripted_action, scripts
from .rule import ACT, Step
from .simulator import EnvSource, Simulation

MAX_STEPS = 500_000_000  # each takes up to 47 bytes


class Recorder(NamedTuple):
    options: Scripts
    policy: Chooser
    steps: Steps
    runs: Runs
    n_runs: np.ndarray
    durations: np.ndarray  # of steps, each at the time when it began; empty with a table

    records_only = True  # so it has no gamma of its own, and keeps a cut step as it is

    def restrict(self, state: int, available: np.ndarray, allowed: np.ndarray) -> None:
        self.policy.restrict(state, available)

    def choose(self, run: Any) -> int:
        return draw_option(self.policy, run)

    def act(self, run: Any) -> int:
        return scripted_action(self.options, run)

    def ends(self, run: Any, state: int) -> bool:
        return fires(self.options, run, state)

    def observe(self, run: Any, step: Step) -> None:
        steps, at = self.steps, np.uint64(run.steps - step.duration)
        if len(self.durations):
            self.durations[at] = step.duration
        steps.state[at], steps.action[at], steps.reward[at] = step.state, step.action, step.reward
        steps.next_state[at], steps.terminated[at] = step.next_state, step.terminated
        # Each step overwrites its run's row, so a run that the data cuts short is there, censored.
        _write_run(self.runs, self.n_runs[0], run, step)
        self.n_runs[0] += step.ended or step.cut


@jit_inline
def _write_run(runs: Runs, at: int, run: Any, step: Step) -> None:
    runs.state[at], runs.option[at], runs.next_state[at] = run.origin, run.option, step.next_state
    runs.duration[at], runs.episode[at] = run.duration, run.episodes
    runs.terminated[at], runs.censored[at] = step.terminated, not step.ended


def rollout(
    env: EnvSource,
    options: Sequence[Option],
    steps: int,
    seed: int,
    policy: Any = None,
    starts: str | None = None,
) -> Rollouts:
    """Run options for `steps` primitive steps, and record every step and every run.

    `policy` chooses the options, by default uniformly among those available. Episodes start as the
    environment's do; with `starts="uniform"`, each run starts in a random state.
    A step that takes time is recorded whole, so the last may go past `steps`.
    """
    steps = check_count("steps", steps, 1, MAX_STEPS)
    simulation = Simulation(env, options, 1.0, seed, starts)
    domain = simulation.domain
    rule = Recorder(
        scripts(simulation.options, len(domain.action_labels)),
        chooser(simulation, policy),
        Steps(*(np.empty(steps, kind) for kind in "iidi?")),
        Runs(*(np.empty(steps, kind) for kind in "iiii??i")),
        np.zeros(1, np.uint64),
        np.zeros(0 if simulation.env is None else steps, np.int32),
    )
    while simulation.steps < steps:
        simulation.advance(rule, steps)
    n_runs = int(rule.n_runs[0]) + (simulation.run["phase"] == ACT)
    if simulation.env is not None and simulation.masks.closes_any:
        domain = domain._replace(action_mask=freeze(simulation.masks.allowed))
    recorded, step_durations, gamma = rule.steps, None, None
    if simulation.env is not None and _steps_took_time(simulation.env, rule.durations):
        taken = rule.durations > 0
        recorded = Steps(*(column[taken] for column in rule.steps))
        step_durations = rule.durations[taken]
        gamma = simulation.step_gamma
    return Rollouts(
        runs=Runs(*(column[:n_runs] for column in rule.runs)),
        state_labels=domain.state_labels,
        option_labels=simulation.option_labels,
        available=simulation.available,
        steps=recorded,
        domain=domain,
        options=simulation.offered_options(),
        step_durations=step_durations,
        gamma=gamma,
        just_recorded=True,
    )


def _steps_took_time(env: gym.Env, durations: np.ndarray) -> bool:
    timer = DurationReader(env, gamma=None).timer
    return bool(durations.max() > 1 or (timer is not None and timer.discounts_once))
