"""A learner that counts what each action leads to, and plans on those counts.

It acts on optimistic values, which it backs up a little at every step. The `q` that it reports is
the exact solution of the fitted model, with no optimism in it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._util.errors import SojournError
from .._util.jit import Records, jit_inline
from .._util.validation import check_gamma, check_number
from ..core.counts import TransitionCounts, fitted_mdp
from ..core.option import Option
from ..estimators.certainty_equivalence import fitted_option_model
from ..planners.infinite_horizon import solve
from ..planners.interruption import solve_tabular_interrupted
from ..simulation.option_arrays import Scripts, scripted_action, scripts
from ..simulation.rule import Step
from ..simulation.simulator import EnvSource, Simulation
from .learner import Learner
from .midrun import Midrun, fires_or_stops, midrun, on_arrival
from .q_table import Table, epsilon_greedy, set_value, value_table
from .schedules import Schedule
from .takers import Takers, takers

# A pair's outcomes form a linked list, in which 0 is the end.
_OUTCOME = np.dtype(
    [("times", "f8"), ("total_reward", "f8")]
    + [(name, "u4") for name in ("state", "action", "next_state", "following")]
    + [("terminated", "?")],
    align=True,
)
_PAIR = np.dtype([("tries", "f8"), ("first", "u4")], align=True)
_LEDGER = np.dtype(
    [(name, "i8") for name in ("n_outcomes", "n_visited", "turn", "work_left")]
    + [(name, "f8") for name in ("largest", "best_step", "ceiling")]
)
_NEARLY_ONE = 0.9999


class ModelRule(NamedTuple):
    options: Scripts
    table: Table  # optimistic, as is `held`
    held: Midrun
    takers: Takers
    pairs: Records  # [S,A]
    outcomes: Records
    visited: np.ndarray  # the states reached, in order
    is_visited: np.ndarray
    ledger: Records
    sums: np.ndarray  # scratch, one for each column of `held`
    optimism: float
    planning: int
    reach: float  # about how many steps count toward a value
    interrupt: bool

    plans_in_steps = True  # so it cannot count a timeout over steps that take time

    def restrict(self, state: int, available: np.ndarray, allowed: np.ndarray) -> None:
        self.table.restrict(state, available)
        self.takers.restrict(state, available)

    def choose(self, run: Any) -> int:
        _visit(self, run.state, run.gamma)
        return epsilon_greedy(self.table, run)

    def act(self, run: Any) -> int:
        return scripted_action(self.options, run)

    def ends(self, run: Any, state: int) -> bool:
        return fires_or_stops(self.held, self.table, self.options, run, state, self.interrupt)

    def observe(self, run: Any, step: Step) -> None:
        ledger = self.ledger[0]
        _count(self, step, run.gamma)
        if not step.terminated:
            _visit(self, step.next_state, run.gamma)
        # Back up this state and then others in turn, as far as the allowance of work goes.
        ledger.work_left += self.planning
        state = step.state
        while ledger.work_left > 0:
            ledger.work_left -= _back_up(self, state, run.gamma)
            ledger.turn = (ledger.turn or ledger.n_visited) - 1
            state = self.visited[ledger.turn]


@jit_inline
def _count(rule: ModelRule, step: Step, gamma: float) -> None:
    """A step of duration k counts as a primitive one that goes on with probability γ^(k−1)."""
    ledger = rule.ledger[0]
    if step.duration == 1 or step.terminated or gamma == 0:
        _add_outcome(rule, step, step.terminated, 1.0)
    else:
        going_on = min(step.discount / gamma, 1.0)
        if going_on > 0:
            _add_outcome(rule, step, False, going_on)
        if going_on < 1:
            _add_outcome(rule, step, True, 1 - going_on)
    rule.pairs[step.state, step.action].tries += 1
    ledger.largest = max(ledger.largest, abs(step.reward))
    ledger.best_step = max(ledger.best_step, 0.0 if step.terminated else step.reward)
    ledger.ceiling = (ledger.largest or 1.0) + ledger.best_step * rule.reach


@jit_inline
def _add_outcome(rule: ModelRule, step: Step, terminated: bool, weight: float) -> None:
    pair, ledger = rule.pairs[step.state, step.action], rule.ledger[0]
    at = pair.first
    while at and (
        rule.outcomes[at].next_state != step.next_state
        or rule.outcomes[at].terminated != terminated
    ):
        at = rule.outcomes[at].following
    if not at:
        ledger.n_outcomes += 1
        at = np.uint32(ledger.n_outcomes)
        new = rule.outcomes[at]
        new.state, new.action, new.next_state = step.state, step.action, step.next_state
        new.terminated, new.following, pair.first = terminated, pair.first, at
    rule.outcomes[at].times += weight
    rule.outcomes[at].total_reward += weight * step.reward


@jit_inline
def _visit(rule: ModelRule, state: int, gamma: float) -> None:
    if not rule.is_visited[state]:
        ledger = rule.ledger[0]
        rule.is_visited[state], rule.visited[ledger.n_visited] = True, state
        ledger.n_visited += 1
        _back_up(rule, state, gamma)


@jit_inline
def _back_up(rule: ModelRule, state: int, gamma: float) -> int:
    """One optimistic backup of every option that can be running in `state`. Returns its cost.

    After n tries, an action's mean is moved `optimism`·√(log N / n) of the way to the best outcome
    seen in the state's N visits, and then 2^−n of the way to the most that any state could be
    worth.
    """
    held, spans, entries = rule.held, rule.takers.span[state], rule.takers.entries
    best, work, visits = -np.inf, len(spans), 1.0
    for action in range(len(spans)):
        at = rule.pairs[state, action].first
        visits += rule.pairs[state, action].tries
        while at:
            seen = rule.outcomes[at]
            onward = 0.0 if seen.terminated else rule.table.menus[seen.next_state].best
            best, at = max(best, seen.total_reward / seen.times + gamma * onward), seen.following
    doubt = rule.optimism * np.sqrt(math.log(visits))
    for action in range(len(spans)):
        pair = rule.pairs[state, action]
        hope = min(1.0, doubt / np.sqrt(pair.tries)) if pair.tries else 0.0
        unexplored = 0.5**pair.tries if pair.tries < 200 else 0.0
        for i in range(spans[action, 0], spans[action, 1]):
            option = np.int64(entries[i].option)
            for column in range(held.first[option], held.first[option + 1]):
                value, at, steps_run = 0.0, pair.first, column - held.first[option] + 1
                while at:
                    seen = rule.outcomes[at]
                    value += seen.total_reward
                    if not seen.terminated:
                        where = seen.next_state, option, steps_run, rule.interrupt
                        value += (
                            seen.times * gamma * on_arrival(held, rule.table, rule.options, *where)
                        )
                    at, work = seen.following, work + 1
                if pair.tries:
                    value = (1 - hope) * value / pair.tries + hope * best
                value += (rule.ledger[0].ceiling - value) * unexplored
                rule.sums[column] += entries[i].chance * value
    for i in range(spans[0, 0], spans[-1, 1]):
        option = np.int64(entries[i].option)
        first = held.first[option]
        if entries[i].count:  # set on one entry of each option in the state
            if entries[i].may_start:
                set_value(rule.table, state, option, rule.sums[first])
            for column in range(first, held.first[option + 1]):
                held.values[column, state].value, rule.sums[column] = rule.sums[column], 0.0
    return work


class ModelBased(Learner):
    """Fits the one-step model as it goes, plans on it, and explores by optimism.

    `optimism` scales the bonus of an action that has been tried little. `planning` is the work
    spent on backups at each step, counted in outcomes. Other settings are as for `SMDPQLearning`.
    In `q`, a state in which nothing is known yet counts as worth 0.
    """

    def __init__(
        self,
        env: EnvSource,
        options: Sequence[Option],
        gamma: float,
        seed: int,
        *,
        optimism: float = 0.7,
        planning: int = 200,
        epsilon: Schedule = 0.0,
        interrupt: bool = False,
        starts: str | None = None,
        horizon: int | None = None,
        terminal_reward: Any = None,
    ) -> None:
        world = Simulation(env, options, check_gamma(gamma), seed, starts, horizon, terminal_reward)
        n_states, n_actions = world.domain.feasible.shape
        held, ledger = midrun(world.options, 0.0), np.zeros(1, _LEDGER)
        ledger["ceiling"] = 1.0
        rule = ModelRule(
            scripts(world.options, n_actions),
            value_table(world.available, 0.0, epsilon),
            held,
            _marked(takers(world.options, world.domain._replace(mdp=None))),
            np.zeros((n_states, n_actions), _PAIR),
            np.zeros(4096, _OUTCOME),
            np.zeros(n_states, np.uint64),
            np.zeros(n_states, bool),
            ledger,
            np.zeros(held.first[-1]),
            check_number("optimism", optimism, 0),
            int(check_number("planning", planning, 1, 1e9)),
            float(min(world.horizon or np.inf, 1 / (1 - gamma) if gamma < 1 else n_states)),
            bool(interrupt),
        )
        super().__init__(world, rule)
        self._solved: tuple[int, np.ndarray] = 0, np.where(world.available, np.nan, -np.inf)

    def _make_room(self) -> int:
        used, outcomes = self._rule.ledger[0]["n_outcomes"] + 1, self._rule.outcomes
        if used > len(outcomes) // 2:
            more = np.zeros(len(outcomes), _OUTCOME)
            self._rule = self._rule._replace(outcomes=np.concatenate([outcomes, more]))
        return int(len(self._rule.outcomes) - used) // 2  # a step adds at most two

    def _values(self) -> np.ndarray:
        if self._solved[0] != self.steps:
            try:
                self._solved = self.steps, self._plan(self.gamma)
            except SojournError:  # undiscounted, a loop whose way out is not yet seen has no total
                self._solved = self.steps, self._plan(min(self.gamma, _NEARLY_ONE))
        return self._solved[1].copy()

    def _plan(self, gamma: float) -> np.ndarray:
        world, rule = self._simulation, self._rule
        seen = rule.outcomes[1 : rule.ledger[0]["n_outcomes"] + 1]
        pair = seen["state"].astype(np.int64) * rule.pairs.shape[1] + seen["action"]
        reward = seen["total_reward"] / seen["times"]
        counts = seen["next_state"].astype(np.int64), seen["terminated"], seen["times"]
        count_transitions = TransitionCounts(pair, *counts, reward, np.zeros(len(seen)))
        model = fitted_option_model(count_transitions, world.domain, world.offered_options(), gamma)
        if not rule.interrupt:
            return solve(model, None, unknown=0.0).q
        # Only known options are on offer, except where there is none.
        offered = np.where(model.known.any(axis=1, keepdims=True), model.known, model.available)
        options = [replace(o, initiation=offered[:, i]) for i, o in enumerate(world.options)]
        q = solve_tabular_interrupted(
            fitted_mdp(count_transitions, world.domain), options, gamma, None
        ).q
        return np.where(model.known, q, model.reward)


def _marked(found: Takers) -> Takers:
    """With `count` set on one entry for each state and option."""
    lengths = np.diff(found.span[:, [0, -1], [0, 1]].astype(np.int64))[:, 0]
    keys = (np.repeat(np.arange(len(lengths)), lengths) << 32) + found.entries["option"]
    found.entries["count"][np.unique(keys, return_index=True)[1]] = 1
    return found
