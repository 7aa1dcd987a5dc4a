"""Options written out state by state and checked, ready for planners and compiled loops."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._util.csr import CSR, Sparse, offsets
from .._util.errors import SojournError
from .._util.frozen import freeze
from .._util.jit import jit_entry
from .._util.validation import check_array, check_mask, is_distribution
from .mdp import MDP
from .option import Option, Part, freeze_parts, option_labels, survey_of
from .spaces import DiscreteSpaces


class ActionsTaken(NamedTuple):
    """Each action that an option may take in some states."""

    place: np.ndarray  # among those states
    table_row: np.ndarray  # s·A + a
    probability: np.ndarray


@dataclass(frozen=True, eq=False)
class TabularOption:
    """One option as arrays over the states. Constant ones are broadcast, and take no memory.

    Attributes
    ----------
    label : hashable
    policy : ndarray, shape (S,) or (S, A)
        Actions, or their probabilities.
    termination, initiation : ndarray, shape (S,)
    timeout : int or None
    """

    label: Hashable
    policy: np.ndarray
    termination: np.ndarray
    initiation: np.ndarray
    timeout: int | None

    def __post_init__(self) -> None:
        freeze_parts(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Unpickling makes arrays writable, so freeze them again."""
        vars(self).update({field.name: state[field.name] for field in fields(self)})
        freeze_parts(self)

    @cached_property
    def starts(self) -> np.ndarray:
        """The states where the option may start."""
        return freeze(np.flatnonzero(self.initiation))

    @cached_property
    def one_step(self) -> bool:
        """Whether it always ends after its first step."""
        return self.timeout == 1 or bool(_distinct_part(self.termination).min() == 1)

    def actions_in(self, state: int) -> list[int]:
        """The actions that the option may take in a state."""
        if self.policy.ndim == 1:
            return [int(self.policy[state])]
        return np.flatnonzero(self.policy[state]).tolist()

    def within(self, action_mask: np.ndarray) -> Self:
        """The option, starting only where the mask [S,A] allows whatever it may do first."""
        if self.policy.ndim == 1:
            allowed = action_mask[np.arange(len(action_mask)), self.policy]
        else:
            allowed = (action_mask | (self.policy == 0)).all(axis=1)
        return replace(self, initiation=self.initiation & allowed)

    def tiled(self, copies: int, extra: int = 0) -> Self:
        """The option over `copies` of the states, and `extra` more in which it only ends."""

        def tile(by_state: np.ndarray, filler: ArrayLike) -> np.ndarray:
            added = np.broadcast_to(filler, (extra, *by_state.shape[1:]))
            return freeze(np.concatenate([by_state] * copies + [added]))

        return replace(
            self,
            policy=tile(self.policy, filler=self.policy[0]),
            termination=tile(self.termination, filler=1.0),
            initiation=tile(self.initiation, filler=False),
        )

    def actions_taken(self, states: np.ndarray, n_actions: int) -> ActionsTaken:
        if self.policy.ndim == 1:
            place = np.arange(len(states))
            action = self.policy[states]
            probability = np.ones(len(states))
        else:
            place, action = np.nonzero(self.policy[states])
            probability = self.policy[states[place], action]
        return ActionsTaken(place, states[place] * n_actions + action, probability)

    def action_weights(self, states: np.ndarray, n_actions: int) -> Sparse:
        """[len(states), S·A]: the probability of each row of an MDP's table in each of `states`."""
        taken = self.actions_taken(states, n_actions)
        entries = taken.probability, taken.table_row, offsets(taken.place, len(states))
        return sparse.csr_array(entries, shape=(len(states), len(self.policy) * n_actions))

    def reachable_states(self, mdp: MDP | None, starts: np.ndarray | None = None) -> np.ndarray:
        """The states where the option can be acting. Without a table, all that β allows."""
        starts = self.starts if starts is None else starts
        if self.one_step:
            return starts
        if mdp is None:
            return np.union1d(starts, np.flatnonzero(self.termination < 1))
        is_certain = self.policy.ndim == 1
        behaviour = _Behaviour(
            action=_as_compiled(self.policy if is_certain else np.empty(0, np.int64)),
            probability=_as_compiled(np.empty((0, mdp.n_actions)) if is_certain else self.policy),
            beta=_as_compiled(self.termination),
        )
        most_steps = self.timeout or mdp.n_states + 1
        return np.sort(_breadth_first(mdp.continuing, behaviour, _as_compiled(starts), most_steps))


def tabulate(options: Sequence[Option], spaces: DiscreteSpaces) -> list[TabularOption]:
    """The options over `spaces`. One that would take an infeasible action is refused."""
    all_feasible = spaces.feasible.all()
    if all_feasible:
        has_action = freeze(np.ones(len(spaces.feasible), bool))
    else:
        has_action = freeze(np.asarray(spaces.feasible.any(axis=1)))
    tabular = [
        _tabulate_one(option, label, spaces, has_action)
        for label, option in zip(option_labels(options), options, strict=True)
    ]
    if spaces.mdp is not None and not all_feasible:
        for option in tabular:
            _check_feasible(option, spaces.mdp)
    if spaces.action_mask is not None:
        return [option.within(spaces.action_mask) for option in tabular]
    return tabular


def tabulate_over(mdp: MDP, options: Sequence[Option]) -> list[TabularOption]:
    if not isinstance(mdp, MDP):
        raise SojournError(f"expected an MDP, such as to_mdp(env) gives, not {type(mdp).__name__}")
    return tabulate(options, DiscreteSpaces.of(mdp))


def availability(options: Sequence[TabularOption]) -> np.ndarray:
    """[S,O]: where each option may start."""
    return np.ascontiguousarray(np.array([option.initiation for option in options]).T)


def require_markov(options: Sequence[TabularOption], method: str) -> None:
    for option in options:
        if option.timeout is not None and not option.one_step:
            raise SojournError(
                f"{method} needs Markov options, and option {option.label!r} has a timeout, "
                "so what it does depends on how long it has run"
            )


def check_action_numbers(option: Option, label: Hashable, first_action: int) -> None:
    """Refuse a policy of bare numbers where an action and its index differ."""
    if first_action and not callable(option.policy) and np.ndim(option.policy) < 2:
        raise SojournError(
            f"option {label!r}: the actions start at {first_action}, so a number could be an "
            "action or its index; give a function that returns the action, or probabilities [S,A]"
        )


def infeasible(option: object, action: object, state: object) -> SojournError:
    """The error for an option that would take an action where it cannot. All three are labels."""
    return SojournError(
        f"option {option!r} would take action {action!r} in state {state!r}, where it is not "
        "feasible"
    )


def no_available_option(states: str) -> SojournError:
    return SojournError(f"a decision can arise in state {states}, where no option is available")


_Range = tuple[float, float]


class _Reader(NamedTuple):
    """Reads the parts of one option, and names it and the state at any fault."""

    label: Hashable
    spaces: DiscreteSpaces

    def values(self, name: str, part: Part, *shapes: tuple[int, ...]) -> np.ndarray:
        """A part as an array in one of `shapes`."""
        who = f"option {self.label!r}: {name}"
        if not callable(part):
            return np.asarray(part) if np.shape(part) in shapes else check_array(who, part, *shapes)
        values = check_array(who, self._in_each_state(part), *shapes)
        if not np.array_equal(values, check_array(who, self._in_each_state(part)), equal_nan=True):
            raise SojournError(
                f"{who} gave two answers for one state; return probabilities instead"
            )
        return values

    def require(self, valid: np.ndarray, fault: str) -> None:
        if not valid.all():
            state = self.spaces.state_labels[int(valid.argmin())]
            raise SojournError(f"option {self.label!r}, state {state!r}: {fault}")

    def require_between(
        self, values: np.ndarray, surveyed: _Range | None, allowed: _Range, fault: str
    ) -> None:
        low, high = allowed
        if surveyed is None or not low <= surveyed[0] <= surveyed[1] <= high:
            self.require((low <= values) & (values <= high), fault)

    def _in_each_state(self, function: Callable[..., ArrayLike]) -> list[ArrayLike]:
        n_states = len(self.spaces.state_labels)
        return [function(self.spaces.observation(state)) for state in range(n_states)]


def _tabulate_one(
    option: Option, label: Hashable, spaces: DiscreteSpaces, has_action: np.ndarray
) -> TabularOption:
    check_action_numbers(option, label, spaces.first_action)
    reader = _Reader(label, spaces)
    n_states = len(spaces.state_labels)
    survey = survey_of(option)
    policy = _policy(reader, option.policy, survey.action_range)
    beta = reader.values("termination", option.termination, (), (n_states,))
    fault = "the termination probability must be from 0 to 1"
    reader.require_between(beta, survey.beta_range, allowed=(0, 1), fault=fault)
    initiation = has_action
    if option.initiation is not None:
        initiation = reader.values("initiation", option.initiation, (n_states,))
        if initiation.dtype != bool:
            initiation = check_mask(f"option {label!r}: initiation", initiation)
    tabular = TabularOption(label, policy, _by_state(beta, n_states), initiation, option.timeout)
    # Fill in the cached properties that the survey has already found.
    if survey.starts is not None:
        vars(tabular)["starts"] = survey.starts
    if survey.beta_range is not None:
        vars(tabular)["one_step"] = option.timeout == 1 or survey.beta_range[0] == 1
    return tabular


def _policy(reader: _Reader, part: Part, surveyed: _Range | None) -> np.ndarray:
    """Actions [S] if the policy is deterministic, and otherwise probabilities [S,A]."""
    n_states, n_actions = reader.spaces.feasible.shape
    policy = reader.values("policy", part, (), (n_states,), (n_states, n_actions))
    if policy.ndim == 2:
        reader.require(
            is_distribution(policy), "the policy's probabilities must be ≥ 0 and sum to 1"
        )
        if (np.count_nonzero(policy, axis=1) == 1).all():
            return policy.argmax(axis=1)
        return policy / policy.sum(axis=1, keepdims=True)
    if callable(part):
        policy = policy - reader.spaces.first_action
    fault = f"the action must be an index from 0 to {n_actions - 1}"
    reader.require_between(policy, surveyed, allowed=(0, n_actions - 1), fault=fault)
    if policy.dtype != np.int64:
        reader.require(policy == np.floor(policy), fault)
    return _by_state(policy.astype(np.int64, copy=False), n_states)


def _by_state(values: np.ndarray, n_states: int) -> np.ndarray:
    return values if values.ndim else np.broadcast_to(values, n_states)


def _check_feasible(option: TabularOption, mdp: MDP) -> None:
    rows = option.actions_taken(option.reachable_states(mdp), mdp.n_actions).table_row
    refused = rows[~mdp.feasible.ravel()[rows]]
    if len(refused):
        state, action = divmod(int(refused[0]), mdp.n_actions)
        raise infeasible(option.label, mdp.action_labels[action], mdp.state_labels[state])


def _distinct_part(by_state: np.ndarray) -> np.ndarray:
    """One entry of an array that is broadcast from a number, and all of any other."""
    return by_state[:1] if by_state.strides == (0,) else by_state


def _as_compiled(array: np.ndarray) -> np.ndarray:
    """Read-only and contiguous, so that the search is compiled for just one type of array."""
    return freeze(np.ascontiguousarray(array))


class _Behaviour(NamedTuple):
    """One of `action` [S] and `probability` [S,A] is empty."""

    action: np.ndarray
    probability: np.ndarray
    beta: np.ndarray


@jit_entry
def _breadth_first(
    table: CSR, option: _Behaviour, starts: np.ndarray, most_steps: int
) -> np.ndarray:
    """The states in which one of the option's first `most_steps` steps can be taken."""
    n_actions = option.probability.shape[1]
    earliest_step = np.zeros(table.width, np.int32)  # 0 for a state that is not reached yet
    queue = np.empty(table.width, np.int64)
    n_queued = len(starts)
    for place in range(n_queued):
        queue[place] = starts[place]
        earliest_step[starts[place]] = 1
    place = 0
    while place < n_queued and earliest_step[queue[place]] < most_steps:
        state = queue[place]
        place += 1
        for action in range(n_actions):
            if len(option.action):
                may_take = option.action[state] == action
            else:
                may_take = option.probability[state, action] > 0
            if not may_take:
                continue
            row = state * n_actions + action
            for entry in range(table.indptr[row], table.indptr[row + 1]):
                reached = table.indices[entry] if len(table.indices) else entry - table.indptr[row]
                goes_on = table.data[entry] > 0 and option.beta[reached] < 1
                if goes_on and earliest_step[reached] == 0:
                    earliest_step[reached] = earliest_step[state] + 1
                    queue[n_queued] = reached
                    n_queued += 1
    return queue[:n_queued]
