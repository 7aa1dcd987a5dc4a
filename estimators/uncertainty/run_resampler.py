"""Whole runs as evidence: their outcomes, and their resampling."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..._util.csr import offsets
from ..._util.jit import jit_entry
from ...core.outcome_distribution import OutcomeDistribution
from ...core.outcome_models import cells_of
from .bootstrap import Cells, Draws, extra_weights

# Runs or episodes beyond this many share their random weights, which keeps the weights in cache.
_GROUPS = 1024

_CUT, _STILL_RUNNING = 1, 2  # kinds of run; one that finished is 0


class _Sorted(NamedTuple):
    """The runs of each pair, longest first."""

    first: np.ndarray  # of each pair's runs
    first_cell: np.ndarray  # of each pair's exits
    group: np.ndarray
    kind: np.ndarray
    cell: np.ndarray  # among its pair's exits, or −1
    reward: np.ndarray
    discount: np.ndarray
    extra_weight: np.ndarray  # of each pair's extra observation


@dataclass(frozen=True, eq=False)
class RunEvidence:
    law: OutcomeDistribution
    gamma: float
    episode: np.ndarray  # of each run, if episodes are to be resampled whole; else empty

    @property
    def largest_discount(self) -> float:
        return self.gamma ** min(1.0, float(self.law.duration.min()))

    def cells(self) -> Cells:
        cells = cells_of(self.law, self.gamma)
        ended = ~cells.running
        return Cells(
            pair=cells.pair[ended],
            next_state=cells.next_state[ended],
            terminated=cells.terminated[ended],
            probability=cells.probability[ended],
            discounted=cells.discounted[ended],
        )

    def exits(self, pair: int) -> np.ndarray:
        runs, exit_state = self._sorted
        return exit_state[runs.first_cell[pair] : runs.first_cell[pair + 1]]

    def size(self, pairs: np.ndarray) -> int:
        return len(pairs) + int(np.diff(self._sorted[0].first_cell)[pairs].sum())

    def draw(self, pairs: np.ndarray, count: int, rng: np.random.Generator) -> Draws:
        runs, exit_state = self._sorted
        widths = np.diff(runs.first_cell)[pairs]
        start = np.concatenate([[0], np.cumsum(widths)])
        weights = rng.standard_exponential((min(_GROUPS, len(runs.group)), count))
        unseen = extra_weights(rng, (len(pairs), count))
        reward, exits = np.zeros((len(pairs), count)), np.zeros((start[-1], count))
        _reweigh(runs, pairs, start, weights, reward, unseen, exits)
        cells = np.repeat(runs.first_cell[pairs] - start[:-1], widths) + np.arange(start[-1])
        starts = np.append(0, start[1:] + start[-1] * np.arange(count)[:, None])
        parts = exits.T.ravel(), np.tile(exit_state[cells], count), starts
        shape = count * len(pairs), self.law.shape[0]
        return Draws(reward.T, unseen.T, sparse.csr_array(parts, shape=shape))

    @cached_property
    def _sorted(self) -> tuple[_Sorted, np.ndarray]:
        """The runs, and the state of each exit."""
        law, (n_states, n_options) = self.law, self.law.shape
        pair, cut = law.pair, law.running
        first = offsets(pair, n_states * n_options)
        order = np.argsort(pair, kind="stable")
        counts, discount = np.diff(first), self.gamma ** law.duration.astype(float)
        # One run can weigh more than 1/n: where others were cut, or its episode has many like it.
        extra = np.ones(len(counts))
        np.maximum.at(extra, pair, law.probability * discount * counts[pair] * ~cut)
        if len(self.episode):
            group = self.episode % _GROUPS
            visit = pd.factorize(pair * (int(self.episode.max()) + 1) + self.episode)[0]
            alike = np.bincount(pair, np.bincount(visit)[visit], len(counts))
            extra *= alike / np.maximum(counts, 1)
        else:
            group = np.empty(len(pair), np.int32)
            group[order] = np.arange(len(pair)) % _GROUPS
        for own in np.unique(pair[cut]):  # without a cut, the order makes no difference
            rows = order[first[own] : first[own + 1]]
            rows[:] = rows[np.lexsort((cut[rows], law.duration[rows]))[::-1]]
        exits = ~cut & ~law.terminated
        found, keys = pd.factorize((pair * n_states + law.next_state)[exits], sort=True)
        first_cell, cell = offsets(keys // n_states, len(counts)), np.full(len(pair), -1, np.int32)
        cell[exits] = found - first_cell[pair[exits]]
        kind = (cut * (_CUT + (law.probability > 0))).astype(np.int8)
        columns = (each[order] for each in (group, kind, cell, law.reward, discount))
        return _Sorted._make([first, first_cell, *columns, extra]), keys % n_states


@jit_entry
def _reweigh(
    runs: _Sorted,
    pairs: np.ndarray,
    start: np.ndarray,
    weights: np.ndarray,
    reward: np.ndarray,
    unseen: np.ndarray,
    exits: np.ndarray,
) -> None:
    """Aalen-Johansen for every draw at once. `unseen` comes in as each extra observation's weight.

    Going from long runs to short, a cut scales up all that came before it. `shrink` instead
    scales down what comes after.
    """
    count = weights.shape[1]
    at_risk, shrink, running = np.empty(count), np.empty(count), np.empty(count)
    for place, pair in enumerate(pairs):
        at_risk[:], shrink[:], running[:] = 0.0, 1.0, 0.0
        earned = reward[place]
        for i in range(runs.first[pair], runs.first[pair + 1]):
            weight, paid, discount = weights[runs.group[i]], runs.reward[i], runs.discount[i]
            if runs.kind[i] == _CUT:
                for b in range(count):
                    shrink[b] *= at_risk[b] / (at_risk[b] + weight[b])
                    at_risk[b] += weight[b]
                continue
            for b in range(count):
                at_risk[b] += weight[b]
                earned[b] += weight[b] * shrink[b] * paid
            if runs.kind[i] == _STILL_RUNNING or runs.cell[i] >= 0:
                target = running if runs.cell[i] < 0 else exits[start[place] + runs.cell[i]]
                for b in range(count):
                    target[b] += weight[b] * shrink[b] * discount
        extra = unseen[place] * runs.extra_weight[pair]
        scale = 1 / (shrink * (at_risk + extra))
        earned *= scale
        unseen[place] = (running + extra * shrink) * scale
        for cell in range(start[place], start[place + 1]):
            exits[cell] *= scale
