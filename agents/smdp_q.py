"""SMDP Q-learning: one update for each run of an option.

    Q(s,o) += α [r + γ^k max Q(s',·) − Q(s,o)]

Where a time limit cuts the run, the option's own value there takes the place of the max.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.jit import jit_inline
from .._util.validation import check_gamma
from ..core.option import Option
from ..simulation.option_arrays import (
    Chooser,
    Scripts,
    chooser,
    draw_option,
    scripted_action,
    scripts,
)
from ..simulation.rule import Step
from ..simulation.simulator import EnvSource, Simulation
from .learner import Learner
from .midrun import Midrun, fires_or_stops, going_on, midrun, on_arrival
from .q_table import Table, epsilon_greedy, move, set_value, value_table, worth_stopping
from .schedules import DEFAULT_STEP_SIZE, Schedule, schedule_table


class SMDPRule(NamedTuple):
    options: Scripts
    table: Table
    held: Midrun  # empty where no run is ever cut or interrupted
    step_size: np.ndarray
    behaviour: Chooser
    greedy: bool
    interrupt: bool

    def restrict(self, state: int, available: np.ndarray, allowed: np.ndarray) -> None:
        self.behaviour.restrict(state, available)
        self.table.restrict(state, available)

    def choose(self, run: Any) -> int:
        return epsilon_greedy(self.table, run) if self.greedy else draw_option(self.behaviour, run)

    def act(self, run: Any) -> int:
        return scripted_action(self.options, run)

    def ends(self, run: Any, state: int) -> bool:
        return fires_or_stops(self.held, self.table, self.options, run, state, self.interrupt)

    def observe(self, run: Any, step: Step) -> None:
        state = step.next_state
        onward, settled = 0.0 if step.terminated else self.table.menus[state].best, step.ended
        if self.held.values.shape[1]:
            if not step.ended:
                value = going_on(self.held, state, run.option, run.duration)
                stopping = self.interrupt and worth_stopping(self.table, state, value)
                onward, settled = onward if stopping else value, stopping or step.cut
            _update_midrun(self, run, step)
        # A run that goes on only to explore was credited where it should have stopped.
        if settled and not run.credited:
            estimate = self.table.q[run.option, run.origin]
            value = move(estimate, run.reward + run.discount * onward, self.step_size)
            set_value(self.table, run.origin, run.option, value)
            run.credited = True


@jit_inline
def _update_midrun(rule: SMDPRule, run: Any, step: Step) -> None:
    """One-step TD. An option acts alike at every count, so one step teaches them all."""
    held, option = rule.held, run.option
    for column in range(held.first[option], held.first[option + np.uint64(1)]):
        target, steps_run = step.reward, column - held.first[option] + step.duration
        if step.duration > 1 and 0 < rule.options.timeout[option] < steps_run:
            break  # from this count on, the timeout would fall inside the step
        if not step.terminated:
            target += step.discount * on_arrival(
                held, rule.table, rule.options, step.next_state, option, steps_run, rule.interrupt
            )
        estimate = held.values[np.uint64(column), step.state]
        estimate.value = move(estimate, target, rule.step_size)


class SMDPQLearning(Learner):
    """Learns each option's value from whole runs of it.

    `step_size` is a number or a function of the pair's own count, and `epsilon` a number or a
    function of the steps taken. `behaviour` is a fixed policy to follow in place of ε-greedy.
    With `interrupt`, an option stops once going on is worth less than choosing again.
    `starts="uniform"` starts each run in a random state. With `horizon`, the time is part of the
    state, and `terminal_reward` is paid where the horizon is reached.
    """

    def __init__(
        self,
        env: EnvSource,
        options: Sequence[Option],
        gamma: float,
        seed: int,
        *,
        step_size: Schedule = DEFAULT_STEP_SIZE,
        epsilon: Schedule = 0.2,
        initial_q: float = 0.0,
        interrupt: bool = False,
        behaviour: Any = None,
        starts: str | None = None,
        horizon: int | None = None,
        terminal_reward: Any = None,
    ) -> None:
        world = Simulation(env, options, check_gamma(gamma), seed, starts, horizon, terminal_reward)
        lasting = not all(option.one_step for option in world.options)
        rule = SMDPRule(
            scripts(world.options, len(world.domain.action_labels)),
            value_table(world.available, initial_q, epsilon),
            midrun(world.options, initial_q, needed=lasting and (world.may_cut or interrupt)),
            schedule_table("step_size", step_size),
            chooser(world, behaviour),
            behaviour is None,
            bool(interrupt),
        )
        super().__init__(world, rule)
