"""The correction for censoring, applied to the runs of all the pairs at once.

The formula is `equations.aalen_johansen_weights`. This module counts the runs for it, and gives
each run its weight. `outcome_models` then sums the weighted runs into r^o and p^o.

A weight changes only after a run is cut, so only the cut runs are sorted: the durations at which a
pair's runs were cut divide its time into *spans*, each of which ends with a cut, apart from a last
one that has no end. The formula is given one count for each span.
"""

from typing import NamedTuple

import numpy as np

from .._util.csr import offsets
from .._util.frozen import freeze
from .._util.jit import jit_entry, jit_inline
from ..core.outcome_distribution import OutcomeDistribution
from ..core.outcome_models import Groups, group_by_key
from ..core.pairs import Pairs
from ..core.trajectories import Rollouts, run_rewards
from ..equations.estimation import aalen_johansen_weights
from .samples import Samples


class CorrectedRuns(NamedTuple):
    """The estimated distribution of outcomes, with a row for each run, and the samples behind it.

    A run that was cut at its pair's longest duration stands for still running then. Any other cut
    run has probability 0.
    """

    outcomes: OutcomeDistribution
    samples: Samples


class _RiskSets(NamedTuple):
    """The spans of each pair, in order of time, and the runs that stopped in each."""

    first: np.ndarray  # [pairs + 1]: a pair's spans are from its entry up to the next
    end: np.ndarray  # [spans]: the longest duration in the span
    finished: np.ndarray  # [spans]
    censored: np.ndarray  # [spans]
    span: np.ndarray  # [runs]


class _Weights(NamedTuple):
    of_runs: np.ndarray  # [runs]
    still_running: np.ndarray  # [spans]: the weight of one run that was cut at the end of each


def corrected_outcomes(data: Rollouts, gamma: float) -> CorrectedRuns:
    """The Aalen-Johansen estimate of each pair's outcomes. `data` must have just been checked."""
    runs = data.runs
    n_states, n_options = data.available.shape
    pair = runs.state * np.int32(n_options)
    pair += runs.option
    pairs = group_by_key(pair, n_keys=n_states * n_options)
    duration = freeze(runs.duration.astype(float))
    cut = np.flatnonzero(runs.censored)

    risk_sets = _risk_sets(pairs, duration, runs.censored, cut)
    probability, still_running = _weights(risk_sets, cut)
    next_state = runs.next_state.copy()
    next_state[cut] = -1
    reward = run_rewards(data, gamma)
    if data.steps is not None:  # a log's rewards may be the data's own column
        reward = freeze(reward)

    # It copies the columns that are the data's, and takes over those that are frozen.
    outcomes = OutcomeDistribution(
        state=runs.state,
        option=runs.option,
        next_state=freeze(next_state),
        duration=duration,
        reward=reward,
        terminated=runs.terminated,
        probability=freeze(probability),
        state_labels=data.state_labels,
        option_labels=data.option_labels,
    )
    counts = np.add.reduceat(risk_sets.finished + risk_sets.censored, risk_sets.first[:-1])
    unresolved = np.add.reduceat(still_running * risk_sets.censored, risk_sets.first[:-1])
    seen = np.flatnonzero(counts)
    seen = seen[np.argsort(pairs.keys[seen])]
    samples = Samples(
        pairs=Pairs(pairs.keys[seen], n_states, n_options),
        counts=counts[seen],
        unresolved=unresolved[seen],
    )
    return CorrectedRuns(outcomes, samples)


def run_weights(
    pairs: Groups, duration: np.ndarray, censored: np.ndarray, case_weight: np.ndarray
) -> np.ndarray:
    """Each run's share of its pair. A cut run keeps one only if no run of its pair outlasted it."""
    cut = np.flatnonzero(censored)
    counted = _risk_sets(pairs, duration, censored, cut)
    weighted = counted._replace(
        finished=np.bincount(counted.span, case_weight * ~censored, len(counted.end)),
        censored=np.bincount(counted.span, case_weight * censored, len(counted.end)),
    )
    return case_weight * _weights(weighted, cut).of_runs


def _weights(risk_sets: _RiskSets, cut: np.ndarray) -> _Weights:
    of_finished = np.empty(len(risk_sets.end))
    _weigh_spans(risk_sets, of_finished)
    still_running = np.where(_is_longest_cut(risk_sets), of_finished, 0.0)
    of_runs = of_finished[risk_sets.span]
    of_runs[cut] = still_running[risk_sets.span[cut]]
    return _Weights(of_runs, still_running)


def _risk_sets(
    pairs: Groups, duration: np.ndarray, censored: np.ndarray, cut: np.ndarray
) -> _RiskSets:
    """Divide each pair's time into spans, and count its runs. `cut` lists the censored ones."""
    cut = cut[np.lexsort((duration[cut], pairs.group[cut]))]
    is_new_pair = np.diff(pairs.group[cut], prepend=-1) != 0
    is_new_duration = duration[cut] != np.roll(duration[cut], 1)
    distinct = cut[is_new_pair | is_new_duration]
    first_cut = offsets(pairs.group[distinct], len(pairs.keys))
    end = np.insert(duration[distinct], first_cut[1:], np.inf)  # each pair's last span
    risk_sets = _RiskSets(
        first=first_cut + np.arange(len(first_cut)),
        end=end,
        finished=np.zeros(len(end), np.int64),
        censored=np.zeros(len(end), np.int64),
        span=np.empty(len(duration), np.uint32),
    )
    _count_runs(pairs.group, duration, censored, risk_sets)
    return risk_sets


def _is_longest_cut(risk_sets: _RiskSets) -> np.ndarray:
    """[spans]: whether no run outlasted those that were cut at the end of the span.

    With m of them, n(k) = d(k) + m, so what is left of the probability is S(k) = m S(k−1)/n(k).
    Each therefore keeps the weight of its span.
    """
    is_empty_last_span = np.isinf(risk_sets.end) & (risk_sets.finished == 0)
    return np.append(is_empty_last_span[1:], False)


@jit_entry
def _count_runs(
    pair: np.ndarray, duration: np.ndarray, censored: np.ndarray, risk_sets: _RiskSets
) -> None:
    for run in range(len(pair)):
        span = _span_of(risk_sets, np.uint32(pair[run]), duration[run])
        risk_sets.span[run] = span
        if censored[run]:
            risk_sets.censored[span] += 1
        else:
            risk_sets.finished[span] += 1


@jit_inline
def _span_of(risk_sets: _RiskSets, pair: np.uint32, duration: float) -> np.uint64:
    """The pair's first span that ends no sooner than `duration`, by bisection."""
    low = risk_sets.first[pair]
    high = risk_sets.first[pair + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        if risk_sets.end[np.uint64(middle)] < duration:
            low = middle + 1
        else:
            high = middle
    return np.uint64(low)


_compiled_weights = jit_entry(aalen_johansen_weights)


@jit_entry
def _weigh_spans(risk_sets: _RiskSets, weight: np.ndarray) -> None:
    """Fill `weight` [spans] with the weight of one run that finished in each."""
    for pair in range(len(risk_sets.first) - 1):
        low = risk_sets.first[pair]
        high = risk_sets.first[pair + 1]
        own = _compiled_weights(risk_sets.finished[low:high], risk_sets.censored[low:high])
        for span in range(low, high):
            weight[span] = own[span - low]
