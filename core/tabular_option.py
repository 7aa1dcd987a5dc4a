"""Options written out state by state and checked, ready for planners and compiled loops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._util.csr import CSR, Sparse
from .._util.errors import SojournError
from .._util.frozen import freeze
from .._util.jit import jit_entry
from .._util.validation import check_array, check_mask, is_distribution
from .mdp import MDP
from .option import Option, freeze_parts, option_labels
from .spaces import DiscreteSpaces


@dataclass(frozen=True, eq=False)
class TabularOption:
    """One option as arrays over states. Constant ones are broadcast, and take no memory."""

    label: Any
    policy: np.ndarray  # actions [S], or probabilities [S,A]
    termination: np.ndarray
    initiation: np.ndarray
    timeout: int | None

    def __post_init__(self) -> None:
        freeze_parts(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        freeze_parts(self)

    def actions_in(self, state: int) -> list[int]:
        """The actions that the option may take in a state."""
        if self.policy.ndim == 1:
            return [int(self.policy[state])]
        return np.flatnonzero(self.policy[state]).tolist()

    def within(self, action_mask: np.ndarray) -> "TabularOption":
        """The option, starting only where the mask [S,A] allows whatever it may do first."""
        if self.policy.ndim == 1:
            allowed = action_mask[np.arange(len(action_mask)), self.policy]
        else:
            allowed = (action_mask | (self.policy == 0)).all(axis=1)
        return replace(self, initiation=self.initiation & allowed)

    @property
    def starts(self) -> np.ndarray:
        """The states where the option may start."""
        return np.flatnonzero(self.initiation)

    @cached_property
    def one_step(self) -> bool:
        return self.timeout == 1 or bool((self.termination == 1).all())

    def tiled(self, copies: int, extra: int = 0) -> "TabularOption":
        """The option over `copies` of the states, and `extra` more in which it only ends."""

        def tile(by_state: np.ndarray, filler: Any) -> np.ndarray:
            added = np.broadcast_to(filler, (extra, *by_state.shape[1:]))
            return np.concatenate([*[by_state] * copies, added])

        parts = tile(self.policy, self.policy[0]), tile(self.termination, 1.0)
        return TabularOption(self.label, *parts, tile(self.initiation, False), self.timeout)

    def action_weights(self, states: np.ndarray, n_actions: int) -> Sparse:
        """[len(states), S·A]: the chance of each row of an MDP's table in each of `states`."""
        if self.policy.ndim == 1:
            local, action = np.arange(len(states)), self.policy[states]
            chance = np.ones(len(states))
        else:
            local, action = np.nonzero(self.policy[states])
            chance = self.policy[states[local], action]
        shape = len(states), len(self.policy) * n_actions
        return sparse.csr_array((chance, (local, states[local] * n_actions + action)), shape=shape)

    def reachable_states(self, mdp: MDP | None, starts: np.ndarray | None = None) -> np.ndarray:
        """The states where the option can be acting. Without a table, all that β allows."""
        starts = np.flatnonzero(self.initiation) if starts is None else starts
        if self.one_step:
            return starts
        if mdp is None:
            return np.union1d(starts, np.flatnonzero(self.termination < 1))
        if self.policy.ndim == 1:
            takes = self.policy[:, None] == np.arange(mdp.n_actions)
        else:
            takes = np.ascontiguousarray(self.policy > 0)
        steps = self.timeout or mdp.n_states + 1
        return np.sort(_reach(mdp.continuing, takes, self.termination < 1, starts, steps))


def tabulate(options: Sequence[Option], domain: DiscreteSpaces) -> list[TabularOption]:
    """The options over `domain`. One that would take an infeasible action is refused."""
    live = freeze(np.asarray(domain.feasible.any(axis=1)))
    tabled = [
        _tabulate_one(option, label, domain, live)
        for label, option in zip(option_labels(options), options, strict=True)
    ]
    if domain.mdp is not None and not domain.mdp.feasible.all():
        for option in tabled:
            _check_feasible(option, domain.mdp)
    if domain.action_mask is not None:
        return [option.within(domain.action_mask) for option in tabled]
    return tabled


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


def check_action_numbers(option: Option, label: Any, first_action: int) -> None:
    """Refuse a policy of bare numbers where an action and its index differ."""
    if first_action and not callable(option.policy) and np.ndim(option.policy) < 2:
        raise SojournError(
            f"option {label!r}: the actions start at {first_action}, so a number could be an "
            "action or its index; give a function that returns the action, or probabilities [S,A]"
        )


def _tabulate_one(
    option: Option, label: Any, domain: DiscreteSpaces, live: np.ndarray
) -> TabularOption:
    states, n_actions = domain.state_labels, len(domain.action_labels)
    n_states = len(states)

    def part(name: str, *shapes: tuple[int, ...]) -> np.ndarray:
        given, who = getattr(option, name), f"option {label!r}: {name}"
        if not callable(given):
            return given if np.shape(given) in shapes else check_array(who, given, *shapes)
        first, second = ([given(domain.observation(s)) for s in range(n_states)] for _ in range(2))
        values = check_array(who, first, *shapes)
        if not np.array_equal(values, check_array(who, second), equal_nan=True):
            raise SojournError(
                f"{who} gave two answers for one state; return probabilities instead"
            )
        return values - domain.first_action if name == "policy" and values.ndim == 1 else values

    def require(valid: Any, fault: str) -> None:
        if not np.all(valid):
            raise SojournError(
                f"option {label!r}, state {states[int(np.argmin(valid))]!r}: {fault}"
            )

    check_action_numbers(option, label, domain.first_action)
    policy = np.asarray(part("policy", (), (n_states,), (n_states, n_actions)))
    if policy.ndim == 2:
        require(is_distribution(policy), "the policy's probabilities must be ≥ 0 and sum to 1")
        certain = (np.count_nonzero(policy, axis=1) == 1).all()
        policy = policy.argmax(axis=1) if certain else policy / policy.sum(axis=1, keepdims=True)
    else:
        valid = (policy >= 0) & (policy < n_actions) & (policy == np.floor(policy))
        require(valid, f"the action must be an index from 0 to {n_actions - 1}")
        policy = np.broadcast_to(policy.astype(np.int64, copy=False), n_states)
    beta = part("termination", (), (n_states,))
    require((beta >= 0) & (beta <= 1), "the termination probability must be from 0 to 1")
    if option.initiation is None:
        initiation = live
    else:
        initiation = part("initiation", (n_states,))
        if initiation.dtype != bool:
            initiation = check_mask(f"option {label!r}: initiation", initiation, (n_states,))
    return TabularOption(label, policy, np.broadcast_to(beta, n_states), initiation, option.timeout)


def _check_feasible(option: TabularOption, mdp: MDP) -> None:
    rows = option.action_weights(option.reachable_states(mdp), mdp.n_actions).indices
    refused = rows[~mdp.feasible.ravel()[rows]]
    if len(refused):
        state, action = divmod(int(refused[0]), mdp.n_actions)
        raise infeasible(option.label, mdp.action_labels[action], mdp.state_labels[state])


def infeasible(option: Any, action: Any, state: Any) -> SojournError:
    return SojournError(
        f"option {option!r} would take action {action!r} in state {state!r}, where it is not "
        "feasible"
    )


def no_available_option(states: str) -> SojournError:
    return SojournError(f"a decision can arise in state {states}, where no option is available")


@jit_entry
def _reach(
    table: CSR, takes: np.ndarray, goes_on: np.ndarray, starts: np.ndarray, steps: int
) -> np.ndarray:
    """Breadth-first search for the states in which one of the first `steps` steps is taken."""
    n_states, n_actions = takes.shape
    depth, found = np.zeros(n_states, np.int64), np.empty(n_states, np.int64)
    head, size = 0, len(starts)
    for i in range(size):
        depth[starts[i]], found[i] = 1, starts[i]
    while head < size and depth[found[head]] < steps:
        state = found[head]
        head += 1
        for action in range(n_actions):
            row = state * n_actions + action
            for i in range(table.indptr[row], table.indptr[row + 1] if takes[state, action] else 0):
                to = table.indices[i] if len(table.indices) else i - table.indptr[row]
                if table.data[i] > 0 and goes_on[to] and not depth[to]:
                    depth[to], found[size] = depth[state] + 1, to
                    size += 1
    return found[:size]
