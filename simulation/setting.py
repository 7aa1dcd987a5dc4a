"""An environment and what is known of it, prepared for the drivers."""

import copy
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from ..core.chain import flat_chain
from ..core.draws import seeds, stream
from ..core.errors import SojournError, check_count, unknown_name
from ..core.graphs import reached_from
from ..core.labels import named, terminal_rewards
from ..core.law import check_size
from ..core.mdp import MDP
from ..core.option import Option, option_labels
from ..core.option_table import Domain, TabledOption, availability, stranded, tabulate
from ..core.sampler import sampler
from ..envs.tables import domain_of, time_limit
from .drivers import drive_env, drive_table
from .rule import EPISODE, RESET, RUN, STRANDED, Course

EnvSource = gym.Env | Callable[[], gym.Env]

_SECONDS_AWAY = 0.05  # how long a compiled call may keep Ctrl-C waiting


class Simulation:
    """One seeded run of a rule, which can be paused at any step and pickled.

    With a `horizon`, the rule sees state t·S+s at time t. `domain` and `options` are over the
    states that the rule sees, and `env_domain` over the environment's.
    """

    def __init__(
        self,
        env: EnvSource,
        options: Sequence[Option] | Callable[[Domain], Sequence[Option]],
        gamma: float,
        seed: int,
        starts: str | None = None,
        horizon: int | None = None,
        terminal_reward: Any = None,
    ) -> None:
        if starts not in (None, "uniform"):
            raise unknown_name("starts", starts, ["uniform"])
        made = env if isinstance(env, gym.Env) or not callable(env) else env()
        if not isinstance(made, gym.Env):
            raise SojournError(f"env must be a Gymnasium environment or make one, not {made!r}")
        self.env_domain = domain = domain_of(made)
        n_states = len(domain.state_labels)
        self.time_limit = time_limit(made)
        self.horizon = _check_horizon(horizon, terminal_reward, self.time_limit)
        options = options(domain) if callable(options) else options
        self.option_labels = option_labels(options)
        check_size(n_states * (self.horizon or 1), len(options))
        self.domain, self.options = domain, tabulate(options, domain)
        if domain.mdp is not None and not self.horizon:
            _check_decisions(domain.mdp, self.options, anywhere=starts is not None)
        if self.horizon:
            self.domain = _over_time(domain, self.horizon)
            self.options = [option.tiled(self.horizon) for option in self.options]
        self.available = availability(self.options)
        self.table = None if domain.mdp is None else sampler(domain.mdp)
        self.env = None if self.table is not None else _own_copy(env) if made is env else made

        self._env_seed, rule_seed = seeds(seed, 2)
        run, deciding = np.zeros(1, RUN), np.asarray(self.available.any(axis=1))
        run["stream"], run["env_stream"] = stream(rule_seed), stream(self._env_seed)
        run["gamma"], run["phase"] = gamma, RESET
        run["horizon"], run["stride"] = (self.horizon, n_states) if self.horizon else (-1, 0)
        if not deciding.any():
            raise SojournError("no option is available in any state")
        self.course = Course(
            run,
            np.zeros(64, EPISODE),
            deciding,
            np.flatnonzero(deciding) if starts else np.empty(0, np.int64),
            terminal_rewards(terminal_reward, domain.state_labels),
        )
        self._burst = 1 << 12

    @property
    def run(self) -> Any:
        return self.course.run[0]

    @property
    def steps(self) -> int:
        return int(self.run["steps"])

    @property
    def may_cut(self) -> bool:
        """Whether an episode can be truncated while an option is running."""
        return self.table is None or self.time_limit is not None

    def advance(self, rule: Any, until: int) -> None:
        """Run for a moment, and at most to step `until`. Where it pauses changes no result."""
        log = self.course.episodes
        if self.run["episodes"] == len(log) and not len(self.course.starts):
            self.course = self.course._replace(episodes=np.concatenate([log, np.empty_like(log)]))
        goal, began = self.steps + self._burst, perf_counter()
        if self.env is not None:
            naming = self.env_domain, self.option_labels
            drive_env(rule, self.course, self.env, *naming, self._env_seed, min(until, goal))
        elif self.table is not None:
            drive_table(rule, self.course, self.table, self.time_limit or -1, min(until, goal))
        if self.steps == goal and perf_counter() - began < _SECONDS_AWAY / 2:
            self._burst *= 2
        if self.run["phase"] == STRANDED:
            raise stranded(repr(self.domain.state_labels[self.run["state"]]))


def _check_horizon(horizon: Any, terminal_reward: Any, limit: int | None) -> int | None:
    if horizon is None:
        if terminal_reward is not None:
            raise SojournError("terminal_reward is paid at the horizon, so it needs horizon=")
        return None
    horizon = check_count("horizon", horizon, 1)
    if limit is not None and limit < horizon:
        raise SojournError(f"the time limit of {limit} steps comes before the horizon of {horizon}")
    return horizon


def _own_copy(env: Any) -> gym.Env:
    try:
        return copy.deepcopy(env)
    except (TypeError, copy.Error) as error:
        raise SojournError(
            f"the environment cannot be copied ({error}); pass a function that makes one"
        ) from None


def _check_decisions(mdp: MDP, options: list[TabledOption], anywhere: bool) -> None:
    """Refuse options that can lead to a decision with nothing to choose from."""
    deciding = availability(options).any(axis=1)
    if deciding.all():
        return
    chain = flat_chain(mdp, options)
    moves, size = chain.moves.tocoo(), len(chain.state)
    graph = sparse.csr_array((moves.data, (chain.node[moves.row], moves.col)), shape=(size, size))
    sources = np.pad(deciding if anywhere else mdp.initial > 0, (0, size - mdp.n_states))
    if (lost := reached_from(graph, sources)[: mdp.n_states] & ~deciding).any():
        raise stranded(named(mdp.state_labels, lost))


def _over_time(domain: Domain, horizon: int) -> Domain:
    labels = [f"{state} at time {time}" for time in range(horizon) for state in domain.state_labels]
    return Domain(labels, domain.action_labels, np.tile(domain.feasible, (horizon, 1)))
