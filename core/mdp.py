"""A finite Markov decision process, stored as a table of joint outcomes."""

import copy as copying
from collections.abc import Collection, Mapping, Sized
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._util.csr import CSR, Sparse, check_sparse, freeze_sparse, offsets
from .._util.errors import SojournError, unknown_name
from .._util.frozen import freeze, freeze_loaded
from .._util.labels import Labels, check_labels, named, position, state_mask
from .._util.validation import as_array, check_array, check_count, check_kind, check_mask
from . import mdp_checks as checks

_MOST_UNUSED_ACTIONS = 100_000
_MOST_OUTCOMES = 2**32 - 1  # the sampler numbers them in 32 bits


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """States, actions and what each action leads to. Build one with a `from_` method.

    Row s·A+a of `outcomes` lists the probability and next state of each outcome, and
    `terminated` and `outcome_reward` run beside it. `reward` [S,A] is the expected reward.

    An MDP never changes: its arrays are read-only, and are its own copies.
    """

    outcomes: CSR
    terminated: np.ndarray
    listed_reward: np.ndarray | None  # None where the reward does not depend on the outcome
    reward: np.ndarray
    feasible: np.ndarray
    given_initial: np.ndarray | None
    state_labels: Labels
    action_labels: Labels
    variables: pd.DataFrame = field(default_factory=pd.DataFrame)

    def __post_init__(self) -> None:
        feasible = checks.checked_feasible(self.feasible)
        n_states, n_actions = feasible.shape
        pairs = checks.Pairs(
            states=check_labels("state", self.state_labels, n_states),
            actions=check_labels("action", self.action_labels, n_actions),
        )
        outcomes = checks.checked_outcomes(self.outcomes, feasible, pairs)
        given_rewards = checks.Rewards(expected=self.reward, listed=self.listed_reward)
        rewards = checks.checked_rewards(given_rewards, outcomes, pairs)
        vars(self).update(
            outcomes=outcomes,
            terminated=checks.checked_terminated(self.terminated, outcomes),
            listed_reward=rewards.listed,
            reward=rewards.expected,
            feasible=feasible,
            given_initial=checks.checked_initial(self.given_initial, n_states),
            state_labels=pairs.states,
            action_labels=pairs.actions,
            variables=checks.checked_variables(self.variables, n_states),
        )
        if not feasible.all():
            entered = (self.initial > 0) | (self.transition.sum(axis=0) > 0)
            stuck = entered & ~feasible.any(axis=1)
            if stuck.any():
                raise SojournError(f"no action is feasible in state {named(pairs.states, stuck)}")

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
                    for chance, to, reward, ends in list(outcomes) or [(0, state, 0, 0)]:
                        rows.append(tuple(map(float, (state, action, chance, to, reward, ends))))
                except (TypeError, ValueError, OverflowError):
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
        n_states = check_count("n_states", n_states, 1, 2**31 - 1)
        state, action, probability, next_state, reward, terminated = _broadcast(
            state=state,
            action=action,
            probability=probability,
            next_state=next_state,
            reward=reward,
            terminated=terminated,
        )
        valid = (action >= 0) & np.isfinite(action) & (action == np.floor(action))
        for index in (state, next_state):
            valid &= (index >= 0) & (index < n_states) & (index == np.floor(index))
        if not valid.all():
            at = valid.argmin()
            raise SojournError(
                f"state {state[at]:g}, action {action[at]:g}, next state {next_state[at]:g}: "
                f"states must be numbered 0 to {n_states - 1}, and actions from 0"
            )
        n_actions = _count_actions(action, naming.get("action_labels"))
        checks.check_table_size(n_states, n_actions, len(state))
        row = state.astype(np.int64) * n_actions + action.astype(np.int64)
        next_state, terminated = next_state.astype(np.int32), check_mask("terminated", terminated)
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
        rows = CSR(start, next_state.astype(np.int32), probability.astype(float), n_states)
        return cls(
            outcomes=rows.frozen(),
            terminated=freeze(terminated),
            listed_reward=freeze(reward.astype(float)),
            reward=checks.FROM_OUTCOMES,
            feasible=feasible,
            given_initial=initial,
            **_naming(naming),
        )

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
        that can be taken. With `copy=False` the MDP may share the probabilities in
        `transition`, which must then be left unchanged.
        """
        rows = _transition_rows(transition, copy)
        shape = (rows.width, rows.height // rows.width)
        flat_shape = (rows.height, rows.width)
        usable = (
            np.ones(shape, bool) if feasible is None else check_mask("feasible", feasible, shape)
        )
        reward_is_sparse = bool(sparse.issparse(reward))
        if not reward_is_sparse:
            reward = check_array("reward", reward, shape, (*shape, shape[0]), flat_shape)
        elif reward.shape != flat_shape:
            raise SojournError(f"reward has shape {reward.shape}; expected {flat_shape}")
        by_action = reward.shape == shape and not reward_is_sparse
        if by_action and terminal is None and usable.all():
            return cls(
                outcomes=rows,
                terminated=freeze(np.broadcast_to(False, len(rows.data))),
                listed_reward=None,
                reward=reward,
                feasible=usable,
                given_initial=initial,
                **_naming(naming),
            )
        # Each feasible pair gets an outcome of chance 0 too, so that an empty row is refused.
        taken = usable.ravel()[rows.row_indices()]
        pairs = np.flatnonzero(usable)
        row = np.concatenate([rows.row_indices()[taken], pairs])
        to = np.concatenate([rows.column_indices()[taken], pairs // shape[1]])
        chance = np.concatenate([rows.data[taken], np.zeros(len(pairs))])
        if by_action:
            paid = reward.ravel()[row]
        elif reward_is_sparse:
            paid = np.ravel(check_sparse("reward", reward).to_sparse()[row, to])
        else:
            paid = reward.reshape(flat_shape)[row, to]
        naming["action_labels"] = check_labels("action", naming.get("action_labels"), shape[1])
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
        return freeze(live / live.sum()) if self.given_initial is None else self.given_initial

    @cached_property
    def outcome_reward(self) -> np.ndarray:
        if self.listed_reward is not None:
            return self.listed_reward
        return freeze(np.repeat(self.reward.ravel(), np.diff(self.outcomes.indptr)))

    @cached_property
    def continuing(self) -> CSR:
        """`outcomes` without the chance of those that end the episode."""
        # A broadcast False takes no memory, but searching it would take time.
        flags = self.terminated if self.terminated.strides[0] else self.terminated[:1]
        if not flags.any():
            return self.outcomes
        weight = np.where(self.terminated, 0, self.outcomes.data)
        return self.outcomes._replace(data=freeze(weight))

    @property
    def transition(self) -> Sparse:
        """[S·A,S]: the chance of each next state with the episode still going."""
        # A new shell around the same arrays, since some of SciPy's methods swap an array out.
        return copying.copy(self._transition)

    @cached_property
    def _transition(self) -> Sparse:
        return freeze_sparse(self.continuing.to_sparse())

    @cached_property
    def ending(self) -> np.ndarray:
        """[S,A]: the chance that the step ends the episode."""
        if self.continuing is self.outcomes:
            return freeze(np.zeros(self.feasible.shape))
        ends = self.outcomes._replace(data=self.outcomes.data * self.terminated)
        return freeze(ends.matvec(np.ones(self.n_states)).reshape(self.feasible.shape))

    def listed_outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        """One action's (probability, next state, reward, terminated) entries."""
        state = position("state", self.state_labels, state)
        row = state * self.n_actions + position("action", self.action_labels, action)
        span = slice(*self.outcomes.indptr[row : row + 2])
        to = self.outcomes.indices[span] if len(self.outcomes.indices) else np.arange(self.n_states)
        columns = self.outcomes.data[span], to, self.outcome_reward[span], self.terminated[span]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def to_table(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """The table that `from_table` takes."""
        return {
            state: {a: self.listed_outcomes(state, a) for a in np.flatnonzero(allowed).tolist()}
            for state, allowed in enumerate(self.feasible)
        }

    def __getstate__(self) -> dict[str, object]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def __setstate__(self, state: dict[str, object]) -> None:
        """Unpickling makes arrays writable, so freeze them again. A memory map stays shared."""
        for part in fields(self):
            value = state[part.name]
            if isinstance(value, np.ndarray):
                value = freeze_loaded(value)
            elif isinstance(value, CSR):
                value = value._replace(
                    indptr=freeze_loaded(value.indptr),
                    indices=freeze_loaded(value.indices),
                    data=freeze_loaded(value.data),
                )
            vars(self)[part.name] = value

    def __deepcopy__(self, _memo: Any) -> "MDP":
        return self  # it never changes, so copies of an environment can share it

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions)"


def check_mdp(name: str, value: object) -> None:
    check_kind(name, value, MDP, "an MDP, such as to_mdp(env) gives")


def _numbered(items: Any) -> Any:
    if (
        not isinstance(items, Collection)
        or getattr(items, "ndim", None) == 0
        or sparse.issparse(items)
    ):
        raise SojournError(f"the table must hold mappings or lists, not {items!r}")
    return items.items() if isinstance(items, Mapping) else enumerate(items)


def _naming(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords that every constructor takes, with None for those left out."""
    defaults = dict.fromkeys(["state_labels", "action_labels", "variables"])
    for keyword in given.keys() - defaults.keys():
        raise unknown_name("argument", keyword, defaults)
    return defaults | given


def _broadcast(**columns: ArrayLike) -> list[np.ndarray]:
    """The columns as vectors of numbers, all of one length."""
    arrays = []
    for name, column in columns.items():
        array = as_array(name, column)
        arrays.append(array if array.dtype.kind in "biu" else check_array(name, array))
    try:
        arrays = np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = ", ".join(f"{n} {a.shape}" for n, a in zip(columns, arrays, strict=True))
        raise SojournError(f"the columns cannot be broadcast together: {shapes}") from None
    if not arrays[0].size:
        raise SojournError("the table has no outcomes")
    if arrays[0].size > _MOST_OUTCOMES:
        raise SojournError(
            f"the columns broadcast to the shape {arrays[0].shape}, which is too large"
        )
    return [array.ravel() for array in arrays]


def _count_actions(action: np.ndarray, labels: object) -> int:
    highest = int(action.max())
    n_labels = len(labels) if isinstance(labels, Sized) and getattr(labels, "ndim", 1) else 0
    if highest >= max(n_labels, len(action) + _MOST_UNUSED_ACTIONS):
        raise SojournError(
            f"action {highest:,} is far beyond the table's {len(action):,} outcomes; number the "
            "actions from 0, without gaps, and give their names as action_labels"
        )
    return max(highest + 1, n_labels)


def _transition_rows(transition: ArrayLike | Sparse, copy: bool) -> CSR:
    """`transition` as rows [S·A,S]. The MDP will copy the weights, unless they are frozen."""
    if sparse.issparse(transition):
        return _sparse_transition_rows(transition, copy)
    full = check_array("transition", transition)
    if full.ndim != 3 or full.shape[0] != full.shape[2] or not full.size:
        raise SojournError(f"a dense transition must be [S,A,S], not {full.shape}")
    full = np.require(full, requirements="A").reshape(-1, len(full))
    sample = full[:: max(1, len(full) // 50)]
    if np.count_nonzero(sample) <= sample.size / 2:
        return CSR.of(sparse.csr_array(full)).frozen()
    return CSR.of(full) if copy else CSR.of(full).frozen()


def _sparse_transition_rows(matrix: Sparse, copy: bool) -> CSR:
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.shape[0] % matrix.shape[1]:
        raise SojournError(f"a sparse transition must be [S·A,S], not {matrix.shape}")
    height, width = matrix.shape
    if matrix.format != "csr":  # which has paid for its rows already
        checks.check_table_size(width, height // width, matrix.nnz)
    rows = check_sparse("transition", matrix)
    # SciPy sorts an array in place when it sees fit, which would part the weights from our indices.
    if not copy and matrix.format == "csr" and matrix.has_canonical_format:
        return rows.frozen()
    return rows
