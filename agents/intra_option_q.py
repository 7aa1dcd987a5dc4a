"""Intra-option Q-learning: each step updates every option that could have taken it.

    Q(s,o) += α [R + γ U(y,o) − Q(s,o)],   U(y,o) = (1 − β(y)) Q(y,o) + β(y) max Q(y,·)

A stochastic option learns that target for each of its actions, and Q(s,o) is their mean under its
own policy. So it does not matter how often the behaviour takes each action.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.validation import check_gamma
from ..core.option import Option
from ..core.tabular_option import require_markov
from ..simulation.option_arrays import (
    Chooser,
    Scripts,
    chooser,
    draw_option,
    fires,
    scripted_action,
    scripts,
    termination,
)
from ..simulation.rule import Step
from ..simulation.simulator import EnvSource, Simulation
from .learner import Learner
from .q_table import Table, arrival_value, epsilon_greedy, interrupts, move, set_value, value_table
from .schedules import DEFAULT_STEP_SIZE, Schedule, schedule_table
from .takers import Takers, takers


class IntraRule(NamedTuple):
    options: Scripts
    table: Table  # also holds each option's value where it runs but cannot start
    takers: Takers
    step_size: np.ndarray
    behaviour: Chooser
    greedy: bool
    interrupt: bool

    def restrict(self, state: int, available: np.ndarray, allowed: np.ndarray) -> None:
        self.behaviour.restrict(state, available)
        self.table.restrict(state, available)
        self.takers.restrict(state, available)

    def choose(self, run: Any) -> int:
        return epsilon_greedy(self.table, run) if self.greedy else draw_option(self.behaviour, run)

    def act(self, run: Any) -> int:
        return scripted_action(self.options, run)

    def ends(self, run: Any, state: int) -> bool:
        if fires(self.options, run, state):
            return True
        going_on = self.table.q[run.option, state].value
        return self.interrupt and interrupts(self.table, run, state, going_on)

    def observe(self, run: Any, step: Step) -> None:
        table, spans, after = self.table, self.takers.span, step.next_state
        for i in range(spans[step.state, step.action, 0], spans[step.state, step.action, 1]):
            taker, target = self.takers.entries[i], step.reward
            if not step.terminated:
                beta = termination(self.options, taker.option, after)
                going_on = table.q[taker.option, after].value
                onward = arrival_value(table, after, beta, going_on, self.interrupt)
                target += step.discount * onward
            before, estimate = taker.value, table.q[taker.option, step.state]
            value = taker.value = move(taker, target, self.step_size)
            if taker.count == 1:  # the estimate's count is the chance of the actions tried so far
                before = estimate.value
                estimate.count += taker.chance
            if taker.chance < 1:
                value = estimate.value + (value - before) * taker.chance / estimate.count
            if taker.may_start:
                set_value(table, step.state, taker.option, value)
            else:
                estimate.value = value


class IntraOptionQLearning(Learner):
    """Learns about options that are not running. Its settings are those of `SMDPQLearning`."""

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
        require_markov(world.options, "IntraOptionQLearning")
        rule = IntraRule(
            scripts(world.options, len(world.domain.action_labels)),
            value_table(world.available, initial_q, epsilon),
            takers(world.options, world.domain, initial_q),
            schedule_table("step_size", step_size),
            chooser(world, behaviour),
            behaviour is None,
            bool(interrupt),
        )
        super().__init__(world, rule)
