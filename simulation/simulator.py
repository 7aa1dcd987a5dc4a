"""An environment and what is known of it, prepared for the drivers."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Self, TypeVar

import gymnasium as gym
import numpy as np
from scipy import sparse

from .._util.errors import SojournError, unknown_name
from .._util.graphs import reached_from
from .._util.labels import named, terminal_rewards
from .._util.random import seeds, stream
from .._util.validation import check_count
from ..core.augmented_mdp import augmented_mdp
from ..core.mdp import MDP
from ..core.option import Option, option_labels
from ..core.outcome_distribution import check_size
from ..core.spaces import DiscreteSpaces
from ..core.tabular_option import TabularOption, availability, no_available_option, tabulate
from ..envs.masks import options_wrapper_on_top
from ..envs.sampler import sampler
from ..envs.to_table import domain_of, is_watched, stack, time_limit
from .copies import check_picklable, faithful_copy
from .cuts import CutSteps
from .drivers import drive_table
from .links import parts_of
from .option_arrays import MaskedChoice
from .rule import EPISODE, RESET, RUN, STRANDED, Course
from .seen_masks import SeenMasks
from .stepping import EnvDriver

Arrays = TypeVar("Arrays")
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
        options: Sequence[Option] | Callable[[DiscreteSpaces], Sequence[Option]],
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
        self.env_domain = domain = _with_known_masks(domain_of(made), made)
        n_states = len(domain.state_labels)
        self.time_limit = time_limit(made)
        self.horizon = _check_horizon(horizon, terminal_reward, self.time_limit)
        if callable(options):  # the rule learns their policies, and keeps to the masks itself
            domain = domain._replace(action_mask=None, first_action=0)
            options = options(domain)
        self.option_labels = option_labels(options)
        check_size(n_states * (self.horizon or 1), len(options))
        self.domain, self.options = domain, tabulate(options, domain)
        if domain.mdp is not None and not self.horizon:
            _check_decisions(domain.mdp, self.options, anywhere=starts is not None)
        if self.horizon:
            self.domain = _over_time(domain, self.horizon)
            self.options = [option.tiled(self.horizon) for option in self.options]
        self.available = availability(self.options)
        self.table = None
        self.env = None
        if domain.mdp is not None and (made is env or not is_watched(made)):
            self.table = sampler(domain.mdp)
        else:
            self.env = faithful_copy(made) if made is env else made

        self._env_seed, rule_seed = seeds(seed, 2)
        self._prepare_for_stepping()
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

    def _prepare_for_stepping(self) -> None:
        self.step_gamma: float | None = None  # at which steps that take time were discounted
        if self.env is not None:
            self.masks = SeenMasks(self.env_domain)
            self.cuts = CutSteps(seeds(self._env_seed, 3)[2])
            self._blocked: dict[int, list[int]] = {}

    @property
    def env_seed(self) -> int:
        return self._env_seed

    @property
    def run(self) -> Any:
        return self.course.run[0]

    @property
    def steps(self) -> int:
        return int(self.run["steps"])

    @property
    def may_cut(self) -> bool:
        """Whether an episode can be truncated while an option is running."""
        return self.env_domain.mdp is None or self.time_limit is not None

    def advance(self, rule: Any, until: int) -> None:
        """Run for a moment, and at most to step `until`. Where it pauses changes no result."""
        log = self.course.episodes
        if self.run["episodes"] == len(log) and not len(self.course.starts):
            self.course = self.course._replace(episodes=np.concatenate([log, np.empty_like(log)]))
        goal, began = self.steps + self._burst, perf_counter()
        if self.env is not None:
            EnvDriver(self, rule, min(until, goal)).drive()
        elif self.table is not None:
            drive_table(rule, self.course, self.table, self.time_limit or -1, min(until, goal))
        if self.steps >= goal and perf_counter() - began < _SECONDS_AWAY / 2:
            self._burst *= 2
        if self.run["phase"] == STRANDED:
            raise no_available_option(repr(self.domain.state_labels[self.run["state"]]))

    def restrict(self, rule: Any, env_state: int, allowed: np.ndarray) -> None:
        """Take in the mask [A] of a state, which closes the options that start against it."""
        usable = np.full(len(self.options), allowed.any())
        if not getattr(rule, "learns_policies", False):
            usable = np.array([allowed[each.actions_in(env_state)].all() for each in self.options])
        self._blocked.pop(env_state, None)
        for state in range(env_state, len(self.available), len(self.env_domain.state_labels)):
            available = self.available[state] & usable
            try:
                rule.restrict(state, available, allowed)
            except MaskedChoice as choice:
                self.masks.allowed[env_state] = True  # so that the next visit is refused too
                raise SojournError(
                    f"the policy chooses option {self.option_labels[choice.args[0]]!r} in state "
                    f"{self.domain.state_labels[state]!r}, where its first action is masked"
                ) from None
            self.available[state] = available
            self.course.deciding[state] = available.any()

    def blocked_in(self, env_state: int) -> list[int]:
        """The options that, on reaching a state, may go on to an action that it masks."""
        if env_state not in self._blocked:
            allowed = self.masks.allowed[env_state]
            self._blocked[env_state] = [
                index
                for index, option in enumerate(self.options)
                if option.termination[env_state] < 1
                and not allowed[option.actions_in(env_state)].all()
            ]
        return self._blocked[env_state]

    def offered_options(self) -> list[TabularOption]:
        """The options, each starting only where the masks seen so far let it."""
        if self.env is None or not self.masks.closes_any:
            return self.options
        return [
            replace(option, initiation=self.available[:, index].copy())
            for index, option in enumerate(self.options)
        ]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        if self.env is not None:
            memo[id(self.env)] = faithful_copy(self.env, memo)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        if self.env is None:
            return vars(self)
        check_picklable(self.env)
        # These pickle as their constructor's arguments, which would lose the episode under way.
        rebuilt = [
            (each, vars(each)) for each in stack(self.env) if isinstance(each, gym.utils.EzPickle)
        ]
        return {**vars(self), "rebuilt": rebuilt}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for layer, attributes in vars(self).pop("rebuilt", ()):
            vars(layer).update(attributes)
        if "step_gamma" not in state:  # pickled by version 0.1
            self._prepare_for_stepping()
        self.course = own_arrays(self.course)
        self.available = own_arrays(self.available)
        self.table = own_arrays(self.table)
        if self.env is not None:
            self.masks.allowed = own_arrays(self.masks.allowed)
            if any(isinstance(part, np.memmap) for part in parts_of(self.env).values()):
                self.env = faithful_copy(self.env)


def own_arrays(value: Arrays) -> Arrays:
    """An array, or nested named tuples of them, in writable memory that nothing else shares.

    joblib hands large arrays to a worker as read-only maps of a file.
    """
    if isinstance(value, np.ndarray):
        return np.require(value, requirements=["C", "A", "W", "O", "E"])
    if isinstance(value, tuple):
        return type(value)(*map(own_arrays, value))
    return value


def _with_known_masks(domain: DiscreteSpaces, env: gym.Env) -> DiscreteSpaces:
    wrapper = options_wrapper_on_top(env)
    return domain if wrapper is None else domain._replace(action_mask=wrapper.known_masks())


def _check_horizon(horizon: Any, terminal_reward: Any, limit: int | None) -> int | None:
    if horizon is None:
        if terminal_reward is not None:
            raise SojournError("terminal_reward is paid at the horizon, so it needs horizon=")
        return None
    horizon = check_count("horizon", horizon, 1)
    if limit is not None and limit < horizon:
        raise SojournError(f"the time limit of {limit} steps comes before the horizon of {horizon}")
    return horizon


def _check_decisions(mdp: MDP, options: list[TabularOption], anywhere: bool) -> None:
    """Refuse options that can lead to a decision with nothing to choose from."""
    deciding = availability(options).any(axis=1)
    if deciding.all():
        return
    chain = augmented_mdp(mdp, options)
    moves, size = chain.moves.tocoo(), len(chain.state)
    graph = sparse.csr_array((moves.data, (chain.node[moves.row], moves.col)), shape=(size, size))
    sources = np.pad(deciding if anywhere else mdp.initial > 0, (0, size - mdp.n_states))
    if (lost := reached_from(graph, sources)[: mdp.n_states] & ~deciding).any():
        raise no_available_option(named(mdp.state_labels, lost))


def _over_time(domain: DiscreteSpaces, horizon: int) -> DiscreteSpaces:
    labels = [f"{state} at time {time}" for time in range(horizon) for state in domain.state_labels]
    return DiscreteSpaces(labels, domain.action_labels, np.tile(domain.feasible, (horizon, 1)))
