"""Tabular option-critic (Bacon, Harb and Precup 2017), which learns the options themselves.

    Q_U(s,o,a) += α [R + γ U(y,o) − Q_U(s,o,a)],   Q(s,o) = Σ π_o(a|s) Q_U(s,o,a)
    θ(s,o,b)   += policy_rate · (Q_U(s,o,b) − Q(s,o))   for every action b
    w(y,o)     −= termination_rate · β (1 − β) · (Q(y,o) − V(y) + margin)

π_o is a softmax of θ and β_o a sigmoid of w. The step on θ is the natural form of the paper's
∇log π_o(a|s) · Q_U(s,o,a), which stalls once the softmax has settled on a wrong action. Both
advantages are in units of the spread of Q_U over the state's actions, so that the same rates suit
rewards of any size.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from .._util.jit import Records, jit_inline
from .._util.random import uniform
from .._util.validation import check_count, check_gamma, check_number
from ..core.option import Option
from ..core.policy import normalised
from ..simulation.rule import Step
from ..simulation.simulator import EnvSource, Simulation
from .learner import Learner
from .q_table import Table, arrival_value, epsilon_greedy, exploration, move, set_value, value_table
from .schedules import DEFAULT_STEP_SIZE, Schedule, schedule_table

_ACTION = np.dtype([("preference", "f8"), ("chance", "f8"), ("count", "f8"), ("value", "f8")])
_STOP = np.dtype([("preference", "f8"), ("chance", "f8"), ("spread", "f8")])
_STRONGEST = 12.0  # no preference goes further, so that any of them can still be undone
_TINY = 1e-300


class CriticRule(NamedTuple):
    table: Table
    actions: Records  # [O,S,A]: Q_U, θ and π. An infeasible action has no chance
    stops: Records  # [O,S]: w and β
    step_size: np.ndarray
    policy_rate: float
    termination_rate: float
    margin: float

    learns_policies = True  # so a mask closes actions within its options, and no option

    def restrict(self, state: int, available: np.ndarray, allowed: np.ndarray) -> None:
        self.table.restrict(state, available)
        probabilities = self.actions["chance"]
        probabilities[:, state] = normalised(probabilities[:, state] * allowed)

    def choose(self, run: Any) -> int:
        return epsilon_greedy(self.table, run)

    def act(self, run: Any) -> int:
        actions = self.actions[run.option, run.state]
        if uniform(run.stream) < exploration(self.table, run):
            while True:
                action = int(uniform(run.stream) * len(actions))
                if actions[action].chance:
                    return action
        left, chosen = uniform(run.stream), 0
        for action in range(len(actions)):
            chosen = action if left >= 0 and actions[action].chance else chosen
            left -= actions[action].chance
        return chosen

    def ends(self, run: Any, state: int) -> bool:
        return uniform(run.stream) < self.stops[run.option, state].chance

    def observe(self, run: Any, step: Step) -> None:
        table, target = self.table, step.reward
        if not step.terminated:
            stop = self.stops[run.option, step.next_state]
            going_on = table.q[run.option, step.next_state].value
            target += step.discount * arrival_value(
                table, step.next_state, stop.chance, going_on, False
            )
            gain = (going_on - table.menus[step.next_state].best) / (stop.spread + _TINY)
            slope = stop.chance * (1 - stop.chance) * (max(gain, -1.0) + self.margin)
            stop.preference = min(
                max(stop.preference - self.termination_rate * slope, -_STRONGEST), _STRONGEST
            )
            stop.chance = 1 / (1 + math.exp(-stop.preference))
        taken = self.actions[run.option, step.state, step.action]
        taken.value = move(taken, target, self.step_size)
        table.q[run.option, step.state].count += 1
        set_value(table, step.state, run.option, _improve_policy(self, run.option, step))


@jit_inline
def _improve_policy(rule: CriticRule, option: int, step: Step) -> float:
    """One gradient step on θ. Returns Q(s,o) under the new policy."""
    actions = rule.actions[option, step.state]
    mean, least, most = 0.0, np.inf, -np.inf
    for each in actions:
        if each.chance:
            mean += each.chance * each.value
            least, most = min(least, each.value), max(most, each.value)
    rule.stops[option, step.state].spread = most - least
    if most - least < _TINY:
        return most
    rate, top = rule.policy_rate / (most - least), -np.inf
    for each in actions:
        if each.chance:
            each.preference += rate * (each.value - mean)
            top = max(top, each.preference)
    total, value = 0.0, 0.0
    for each in actions:
        if each.chance:
            each.preference = max(each.preference - top, -_STRONGEST)
            each.chance = math.exp(each.preference)
            total += each.chance
    for each in actions:
        each.chance /= total
        value += each.chance * each.value
    return value


class OptionCritic(Learner):
    """Learns `n_options` options, each available everywhere, and the choice among them.

    `epsilon` is the chance of a random option, and also of a random action. A larger `margin`
    makes options last longer. `options` gives them in the form that the planners take.
    """

    def __init__(
        self,
        env: EnvSource,
        n_options: int,
        gamma: float,
        seed: int,
        *,
        step_size: Schedule = DEFAULT_STEP_SIZE,
        epsilon: Schedule = 0.3,
        initial_q: float = 0.0,
        policy_rate: float = 0.15,
        termination_rate: float = 0.25,
        margin: float = 0.05,
        starts: str | None = None,
    ) -> None:
        count = check_count("n_options", n_options, 1, 10_000)
        world = Simulation(
            env, lambda domain: _blank(domain, count), check_gamma(gamma), seed, starts
        )
        feasible = world.domain.feasible
        actions = np.zeros((count, *feasible.shape), _ACTION)
        actions["chance"] = normalised(1.0 * feasible)
        actions["value"] = check_number("initial_q", initial_q)
        stops = np.zeros((count, len(feasible)), _STOP)
        stops["chance"] = 0.5
        rule = CriticRule(
            value_table(world.available, initial_q, epsilon),
            actions,
            stops,
            schedule_table("step_size", step_size),
            check_number("policy_rate", policy_rate, 0),
            check_number("termination_rate", termination_rate, 0),
            check_number("margin", margin),
        )
        known_masks = world.env_domain.action_mask
        if known_masks is not None:
            for state in np.flatnonzero(~known_masks.all(axis=1)):
                world.restrict(rule, int(state), known_masks[state])
        super().__init__(world, rule)

    @property
    def options(self) -> list[Option]:
        """The options as they are now."""
        policies = self._rule.actions["chance"].copy()
        policies[..., 0] += ~policies.any(axis=-1)  # a state that is never entered
        parts = self.option_labels, policies, expit(self._rule.stops["preference"])
        return [
            Option(policy, beta, name=str(name)) for name, policy, beta in zip(*parts, strict=True)
        ]


def _blank(domain: Any, count: int) -> list[Option]:
    """Stand-ins that give the simulation the options' number and names."""
    action = domain.feasible.argmax(axis=1)
    return [Option(action, 1.0, name=f"option {index}") for index in range(count)]
