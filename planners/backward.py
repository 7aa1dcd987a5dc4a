"""Backward induction, for staged problems and for options over a finite horizon."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import SojournError, unknown_name
from ..core.frozen import freeze
from ..core.labels import Labels, as_index, named
from ..core.option_table import stranded
from ..core.policy import greedy, policy_matrix
from ..core.rounding import ROUNDING, RoundingError
from ..core.rows import Sparse, freeze_sparse
from .values import ties

MAX_REGIMES = 100_000


@dataclass(frozen=True, eq=False)
class Layer:
    """One stage. Its first nodes are the decisions; each later one is an option in mid-run."""

    states: Labels
    options: Labels
    node: np.ndarray  # of each row, sorted
    option: np.ndarray  # of each row
    reward: np.ndarray  # of each row
    moves: Sparse  # [rows, the next stage's nodes], discounted
    rounding: RoundingError  # of each row

    def __post_init__(self) -> None:
        """A solution hands out its layers, and SciPy follows their indices unchecked."""
        self.moves.sum_duplicates()
        freeze_sparse(self.moves)
        vars(self).update(
            node=freeze(self.node), option=freeze(self.option), reward=freeze(self.reward)
        )

    def __reduce__(self) -> tuple[type["Layer"], tuple[object, ...]]:
        return Layer, tuple(getattr(self, part.name) for part in fields(self))

    @cached_property
    def n_choices(self) -> int:
        return int(np.searchsorted(self.node, len(self.states)))

    @cached_property
    def available(self) -> np.ndarray:
        return freeze(np.isfinite(self.by_pair(self.reward)))

    def by_pair(self, of_rows: np.ndarray) -> np.ndarray:
        """[S,O], from a value for each row."""
        table, n = np.full((len(self.states), len(self.options)), -np.inf), self.n_choices
        table[self.node[:n], self.option[:n]] = of_rows[:n]
        return table


@dataclass(frozen=True, eq=False)
class HorizonSolution:
    """Values with time first: `v[0]` has all the time left, and `v[-1]` is the terminal reward.

    Fields are arrays from `solve_horizon`, and lists with one array a stage from `solve_stages`.
    """

    v: Any
    q: Any
    policy: Any
    optimal: Any
    error_bound: float
    layers: Sequence[Layer] = field(repr=False)
    stage_labels: Labels = field(repr=False)
    terminal: np.ndarray = field(repr=False)  # for each node after the last stage

    @cached_property
    def immediate(self) -> Any:
        """Like `q`: what each choice earns before the next decision."""
        stages = _induct(self.layers, np.zeros(len(self.terminal)), lambda _, q: np.zeros(len(q)))
        return self._like_q([q for q, _ in stages][::-1])

    @cached_property
    def greedy_policy(self) -> Any:
        """The rule that looks no further than `immediate`. Of several such choices, the first."""
        return self._like_q(
            [greedy(np.where(self._greedy(now), 0, -np.inf)) for now in self.immediate]
        )

    def evaluate(self, regime: Any) -> Any:
        """Like `v`: the values of a regime.

        It has an entry for each stage: options [S], probabilities [S,O], or a mapping from the
        label of each state to that of its choice.
        """
        if len(regime) != len(self.layers):
            raise SojournError(f"the regime has {len(regime)} stages, not {len(self.layers)}")

        def follow(stage: int, q: np.ndarray) -> np.ndarray:
            layer, rule = self.layers[stage], regime[stage]
            if isinstance(rule, Mapping):
                rule = _rule_from_labels(layer, rule)
            try:
                chance = policy_matrix(rule, layer.available, layer.states, layer.options)
            except SojournError as error:
                raise SojournError(f"stage {self.stage_labels[stage]!r}: {error}") from None
            v = (chance * np.where(chance > 0, q, 0)).sum(axis=1)
            return np.where(chance.any(axis=1), v, -np.inf)

        values = [v for _, v in _induct(self.layers, self.terminal, follow)]
        final = self.terminal[: len(self.v[-1])].copy()
        return self._like_q([*values[::-1], final])

    def to_frame(self) -> pd.DataFrame:
        """A row for each stage, state and feasible action.

        `total` is `immediate` plus `continuation`, and `loss` is how far it falls short of the
        best.
        """
        frames = []
        for stage, layer in enumerate(self.layers):
            at = np.nonzero(layer.available)
            total, now = self.q[stage][at], self.immediate[stage]
            columns = {
                "stage": self.stage_labels[stage],
                "state": as_index(layer.states)[at[0]],
                "action": as_index(layer.options)[at[1]],
                "immediate": now[at],
                "continuation": total - now[at],
                "total": total,
                "optimal": self.optimal[stage][at],
                "greedy": self._greedy(now)[at],
                "loss": np.where(self.optimal[stage][at], 0.0, self.v[stage][at[0]] - total),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def enumerate(self, limit: int = MAX_REGIMES) -> pd.DataFrame:
        """The value of every deterministic regime, by start state, as a check on the induction.

        Each is found by running forward. More than `limit` regimes are refused.
        """
        counts = np.concatenate([layer.available.sum(axis=1) for layer in self.layers])
        digits = np.log10(counts[counts > 0]).sum()
        if digits > math.log10(limit) + 1e-9:
            raise SojournError(f"about 10^{digits:.1f} regimes is past the limit of {limit:,}")
        first = self.layers[0]
        starts = np.flatnonzero(first.available.any(axis=1))
        where = np.eye(len(first.states) + len(first.node) - first.n_choices)[starts]
        found = dict(self._regimes(0, where, np.zeros(len(starts)), ()))
        index, columns = as_index(list(found), "regime"), as_index(first.states)[starts]
        return pd.DataFrame(list(found.values()), index, columns)

    def _regimes(
        self, stage: int, where: np.ndarray, earned: np.ndarray, so_far: tuple[Any, ...]
    ) -> Iterator[tuple[Any, np.ndarray]]:
        if stage == len(self.layers):
            yield so_far, earned + where @ self.terminal
            return
        layer = self.layers[stage]
        moves = layer.moves.toarray()
        menus = np.split(np.arange(len(layer.node)), np.flatnonzero(np.diff(layer.node)) + 1)
        for rows in map(list, product(*menus)):
            here = where[:, layer.node[rows]]
            rule = tuple(
                layer.options[int(layer.option[row])] for row in rows if row < layer.n_choices
            )
            after = here @ moves[rows], earned + here @ layer.reward[rows]
            yield from self._regimes(stage + 1, *after, (*so_far, rule))

    def _greedy(self, immediate: np.ndarray) -> np.ndarray:
        return ties(immediate, immediate.max(axis=1, keepdims=True), self.error_bound)

    def _like_q(self, stages: list[np.ndarray]) -> Any:
        return np.array(stages) if isinstance(self.q, np.ndarray) else stages


def backward_induction(
    layers: Sequence[Layer], stage_labels: Labels, terminal: np.ndarray, n_final: int
) -> HorizonSolution:
    """The solution as lists. The first `n_final` entries of `terminal` are the final states'."""
    v, q, bound = [terminal[:n_final].copy()], [], 0.0
    largest = np.abs(terminal).max()
    widths = {layer: np.diff(layer.moves.indptr).max(initial=0) + 4 for layer in set(layers)}
    stages = _induct(layers, terminal, lambda _, q: q.max(axis=1))
    for layer, (stage_q, stage_v) in zip(reversed(layers), stages, strict=True):
        v.append(stage_v)
        q.append(stage_q)
        largest += np.abs(layer.reward).max(initial=0)
        bound += (widths[layer] * ROUNDING + layer.rounding.relative) * largest
        bound += layer.rounding.reward.max(initial=0)
    v, q = v[::-1], q[::-1]
    policy = [greedy(each) for each in q]
    optimal = [ties(each, top[:, None], bound) for each, top in zip(q, v[:-1], strict=True)]
    return HorizonSolution(
        v, q, policy, optimal, float(bound), layers, stage_labels, freeze(terminal)
    )


def _induct(
    layers: Sequence[Layer], terminal: np.ndarray, decide: Any
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each stage's q and v, last stage first. `decide(stage, q)` values the decisions."""
    later = terminal
    for stage in reversed(range(len(layers))):
        layer = layers[stage]
        total = layer.reward + layer.moves @ later
        if np.isneginf(total).any():
            lost = (layer.moves.sum(axis=0) > 0) & np.isneginf(later)
            raise stranded(named(layers[stage + 1].states, lost))
        q = layer.by_pair(total)
        v = decide(stage, q)
        later = np.concatenate([v, total[layer.n_choices :]])
        yield q, v


def _rule_from_labels(layer: Layer, rule: Mapping[Any, Any]) -> list[int]:
    for state, choice in rule.items():
        if state not in layer.states:
            raise unknown_name("state", state, layer.states)
        if choice not in layer.options:
            raise unknown_name("action", choice, layer.options)
    return [layer.options.index(rule[state]) if state in rule else -1 for state in layer.states]
