"""A finite Markov decision process, stored as a table of joint outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .errors import PROBABILITY_TOLERANCE, SojournError, check_array, check_mask, is_distribution
from .jit import entry, in_parallel, summing_kernel
from .labels import Labels, check_labels, named
from .rows import Rows, Sparse, offsets


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """States, actions and what each action leads to. Build one with a `from_` method.

    Row s·A+a of `outcomes` lists the probability and next state of each outcome, and
    `terminated` and `outcome_reward` run beside it. `reward` [S,A] is the expected reward.
    """

    outcomes: Rows
    terminated: np.ndarray
    listed_reward: np.ndarray | None  # None where the reward does not depend on the outcome
    reward: np.ndarray
    feasible: np.ndarray
    given_initial: np.ndarray | None
    state_labels: Labels
    action_labels: Labels
    variables: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def from_table(cls, table: Any, initial: Any = None, **naming: Any) -> "MDP":
        """From `table[s][a] = [(probability, next_state, reward, terminated), ...]`.

        An action left out of a state is not feasible there. `initial` is uniform by default.
        Every constructor also takes `state_labels`, `action_labels` and `variables`.
        """
        rows = []
        for state, actions in _numbered(table):
            for action, outcomes in _numbered(actions):
                try:
                    # An empty list becomes a row that sums to 0, and is refused as one.
                    for chance, to, reward, ends in outcomes or [(0, state, 0, 0)]:
                        rows.append(tuple(map(float, (state, action, chance, to, reward, ends))))
                except (TypeError, ValueError):
                    raise SojournError(
                        f"state {state!r}, action {action!r}: expected a list of (probability, "
                        "next state, reward, terminated), with states and actions as indices"
                    ) from None
        columns = np.array(rows).reshape(-1, 6).T
        return cls.from_columns(*columns, n_states=len(table), initial=initial, **naming)

    @classmethod
    def from_columns(
        cls,
        state: Any,
        action: Any,
        probability: Any,
        next_state: Any,
        reward: Any,
        terminated: Any,
        *,
        n_states: int,
        initial: Any = None,
        terminal: Any = None,
        **naming: Any,
    ) -> "MDP":
        """From arrays, broadcast together, with one element for each outcome.

        Entering a `terminal` state ends the episode; there, every action pays 0 and terminates.
        """
        columns = np.broadcast_arrays(state, action, probability, next_state, reward, terminated)
        state, action, probability, next_state, reward, terminated = (c.ravel() for c in columns)
        if not len(state):
            raise SojournError("the table has no outcomes")
        valid = (action >= 0) & (action < 2**31) & (action == np.floor(action))
        for index in (state, next_state):
            valid &= (index >= 0) & (index < n_states) & (index == np.floor(index))
        if not valid.all():
            at = valid.argmin()
            raise SojournError(
                f"state {state[at]:g}, action {action[at]:g}, next state {next_state[at]:g}: "
                f"states must be numbered 0 to {n_states - 1}, and actions from 0"
            )
        n_actions = max(int(action.max()) + 1, len(naming.get("action_labels", ())))
        row = state.astype(np.int64) * n_actions + action.astype(np.int64)
        next_state, terminated = next_state.astype(np.int32), terminated.astype(bool)
        feasible = np.bincount(row, minlength=n_states * n_actions).reshape(n_states, -1) > 0
        kept = (probability != 0) | ~np.isfinite(reward)
        columns = [row, next_state, probability, reward, terminated]
        if terminal is not None:
            terminal = state_mask("terminal", terminal, n_states)
            terminated |= terminal[next_state]
            kept &= ~terminal[row // n_actions]
            feasible[terminal] = True
            ends = np.flatnonzero(np.repeat(terminal, n_actions))
            added = np.broadcast_arrays(ends, ends // n_actions, 1.0, 0.0, True)
            columns = [np.concatenate(pair) for pair in zip(columns, added, strict=True)]
            kept = np.concatenate([kept, np.ones(len(ends), bool)])
        order = np.flatnonzero(kept)[np.argsort(columns[0][kept], kind="stable")]
        row, next_state, probability, reward, terminated = (column[order] for column in columns)
        start = offsets(row, feasible.size)
        rows = Rows(start, next_state.astype(np.int32), probability.astype(float), int(n_states))
        return _checked(rows, terminated, reward.astype(float), feasible, initial, **naming)

    @classmethod
    def from_arrays(
        cls,
        transition: Any,
        reward: Any,
        initial: Any = None,
        terminal: Any = None,
        feasible: Any = None,
        *,
        copy: bool = True,
        **naming: Any,
    ) -> "MDP":
        """From `transition`, dense [S,A,S] or sparse [S·A,S], and `reward`, [S,A] or like it.

        `terminal` marks the states whose entry ends the episode, and `feasible` [S,A] the actions
        that can be taken. With `copy=False` the MDP may share the memory of `transition`, which
        must then be left unchanged.
        """
        matrix = _transition_matrix(transition)
        shape = (matrix.shape[1], matrix.shape[0] // matrix.shape[1])
        usable = (
            np.ones(shape, bool) if feasible is None else check_mask("feasible", feasible, shape)
        )
        if not sparse.issparse(reward):
            reward = check_array("reward", reward, shape, (*shape, shape[0]), matrix.shape)
        elif reward.shape != matrix.shape:
            raise SojournError(f"reward has shape {reward.shape}; expected {matrix.shape}")
        by_action = reward.shape == shape and not sparse.issparse(reward)
        rows = Rows.of(matrix)
        if by_action and terminal is None and usable.all():
            never = np.broadcast_to(False, len(rows.weight))
            return _checked(rows, never, reward.copy(), usable, initial, copy=copy, **naming)
        # Each feasible pair gets an outcome of chance 0 too, so that an empty row is refused.
        taken = usable.ravel()[rows.owners()]
        pairs = np.flatnonzero(usable)
        row = np.concatenate([rows.owners()[taken], pairs])
        to = np.concatenate([rows.columns()[taken], pairs // shape[1]])
        chance = np.concatenate([rows.weight[taken], np.zeros(len(pairs))])
        if by_action:
            paid = reward.ravel()[row]
        elif sparse.issparse(reward):
            paid = np.ravel(sparse.csr_array(reward)[row, to])
        else:
            paid = reward.reshape(matrix.shape)[row, to]
        naming.setdefault("action_labels", range(shape[1]))
        return cls.from_columns(
            *(row // shape[1], row % shape[1], chance, to, paid, False),
            n_states=shape[0],
            initial=initial,
            terminal=terminal,
            **naming,
        )

    @property
    def n_states(self) -> int:
        return self.feasible.shape[0]

    @property
    def n_actions(self) -> int:
        return self.feasible.shape[1]

    @cached_property
    def initial(self) -> np.ndarray:
        """The chance of starting in each state."""
        live = self.feasible.any(axis=1)
        return live / live.sum() if self.given_initial is None else self.given_initial

    @cached_property
    def outcome_reward(self) -> np.ndarray:
        if self.listed_reward is not None:
            return self.listed_reward
        return np.repeat(self.reward.ravel(), np.diff(self.outcomes.start))

    @cached_property
    def continuing(self) -> Rows:
        """`outcomes` without the chance of those that end the episode."""
        if self.listed_reward is None or not self.terminated.any():
            return self.outcomes
        return self.outcomes._replace(weight=np.where(self.terminated, 0, self.outcomes.weight))

    @cached_property
    def transition(self) -> Sparse:
        """[S·A,S]: the chance of each next state with the episode still going."""
        return self.continuing.sparse()

    @cached_property
    def ending(self) -> np.ndarray:
        """[S,A]: the chance that the step ends the episode."""
        if self.continuing is self.outcomes:
            return np.zeros(self.feasible.shape)
        ends = self.outcomes._replace(weight=self.outcomes.weight * self.terminated)
        return ends.times(np.ones(self.n_states)).reshape(self.feasible.shape)

    def listed_outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        """One action's (probability, next state, reward, terminated) entries."""
        row = state * self.n_actions + action
        span = slice(*self.outcomes.start[row : row + 2])
        to = self.outcomes.column[span] if len(self.outcomes.column) else np.arange(self.n_states)
        columns = self.outcomes.weight[span], to, self.outcome_reward[span], self.terminated[span]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def to_table(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """The table that `from_table` takes."""
        return {
            state: {a: self.listed_outcomes(state, a) for a in np.flatnonzero(allowed).tolist()}
            for state, allowed in enumerate(self.feasible)
        }

    def __deepcopy__(self, _memo: Any) -> "MDP":
        return self  # it never changes, so copies of an environment can share it

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions)"


def state_mask(name: str, states: Any, n_states: int) -> np.ndarray:
    """A set of states, given as a mask [S] or as indices, as a mask."""
    given = np.atleast_1d(np.asarray(sorted(states) if isinstance(states, set) else states))
    if given.dtype == bool or (len(given) == n_states > 2 and np.isin(given, (0, 1)).all()):
        return check_mask(name, given, (n_states,))
    if not np.isin(given, np.arange(n_states)).all():
        raise SojournError(f"{name} must be a mask, or indices from 0 to {n_states - 1}")
    return np.isin(np.arange(n_states), given)


def _numbered(items: Any) -> Any:
    if not hasattr(items, "__len__"):
        raise SojournError(f"the table must hold mappings or lists, not {items!r}")
    return items.items() if isinstance(items, Mapping) else enumerate(items)


def _transition_matrix(transition: Any) -> Any:
    """`transition` as [S·A,S]: sparse, unless most of it is filled."""
    if sparse.issparse(transition):
        height, width = transition.shape
        if not width or not height or height % width:
            raise SojournError(f"a sparse transition must be [S·A,S], not {transition.shape}")
        return transition
    full = check_array("transition", transition)
    if full.ndim != 3 or full.shape[0] != full.shape[2] or not full.size:
        raise SojournError(f"a dense transition must be [S,A,S], not {full.shape}")
    full = np.require(full, requirements=["C", "W"]).reshape(-1, len(full))
    sample = full[:: max(1, len(full) // 50)]
    return full if np.count_nonzero(sample) > sample.size / 2 else sparse.csr_array(full)


def _checked(
    rows: Rows,
    terminated: np.ndarray,
    reward: np.ndarray,
    feasible: np.ndarray,
    initial: Any,
    *,
    copy: bool = False,
    state_labels: Any = None,
    action_labels: Any = None,
    variables: Any = None,
) -> MDP:
    """The MDP, once its table is shown to be one. `reward` is [S,A], or one for each outcome."""
    n_states, n_actions = feasible.shape
    states = check_labels("state", state_labels, n_states)
    actions = check_labels("action", action_labels, n_actions)

    def refuse(bad_rows: np.ndarray, fault: str) -> None:
        if bad_rows.any():
            state, action = divmod(int(bad_rows.argmax()), n_actions)
            fault = fault.format(sums[bad_rows.argmax()])
            raise SojournError(f"state {states[state]!r}, action {actions[action]!r}: {fault}")

    own = (
        rows._replace(weight=np.empty_like(rows.weight), column=rows.column.copy())
        if copy
        else rows
    )
    sums = np.empty(rows.height)
    in_parallel(_sum_rows, rows.height, len(rows.weight), rows, own.weight, copy, sums)
    refuse(np.isnan(sums), "a probability is negative or not a number")
    excess = np.abs(sums - feasible.ravel())
    refuse(excess > PROBABILITY_TOLERANCE, "the probabilities sum to {:.10g}, not 1")
    if own.column.view(np.uint32).max(initial=0) >= n_states:
        raise SojournError("the sparse transition has a column index outside its shape")
    if excess.max() > 1e-14:
        own = own._replace(weight=own.weight / sums[own.owners()])
    listed = reward if reward.ndim == 1 else None
    if listed is not None:
        with np.errstate(invalid="ignore"):
            reward = np.bincount(own.owners(), own.weight * listed, own.height)
    refuse(~np.isfinite(reward.ravel()), "a reward is not a finite number")

    if initial is not None:
        initial = check_array("initial", initial, (n_states,))
        if not is_distribution(initial):
            raise SojournError(f"initial must be probabilities that sum to 1, not {initial.sum()}")
        initial = initial / initial.sum() if abs(initial.sum() - 1) > 1e-12 else initial.copy()
    mdp = MDP(
        own, terminated, listed, reward.reshape(feasible.shape), feasible, initial, states, actions
    )
    if not feasible.all():
        entered = (mdp.initial > 0) | (mdp.transition.sum(axis=0) > 0)
        if (stuck := entered & ~feasible.any(axis=1)).any():
            raise SojournError(f"no action is feasible in state {named(states, stuck)}")
    frame = pd.DataFrame(index=range(n_states)) if variables is None else pd.DataFrame(variables)
    if len(frame) != n_states:
        raise SojournError(f"variables has {len(frame)} rows for {n_states} states")
    return replace(mdp, variables=frame.reset_index(drop=True))


@summing_kernel
def _sum_row(weight: np.ndarray, low: Any, high: Any, target: np.ndarray, copy: bool) -> float:
    total, negative = 0.0, False
    for i in range(np.uint64(low), np.uint64(high)):
        total += weight[i]
        negative |= weight[i] < 0
        if copy:
            target[i] = weight[i]
    return np.nan if negative else total


@entry
def _sum_rows(
    low: int, high: int, rows: Rows, target: np.ndarray, copy: bool, sums: np.ndarray
) -> None:
    """Check and copy in one pass: on a large table, reading it is most of the cost."""
    for row in range(low, high):
        sums[row] = _sum_row(rows.weight, rows.start[row], rows.start[row + 1], target, copy)
