"""The Aalen-Johansen estimate, as a weight for each run.

A run that is cut at duration c hands its weight to the pair's runs that lasted longer. What is
left on runs cut at the longest duration is the chance of still running then.
"""

import numpy as np

from .._util.csr import offsets
from .._util.frozen import freeze
from .._util.jit import jit_entry
from ..core.outcome_distribution import OutcomeDistribution
from ..core.trajectories import Rollouts


def corrected_law(data: Rollouts, gamma: float) -> tuple[OutcomeDistribution, np.ndarray]:
    """The joint law with a row for each run, and the number of runs [S,O]."""
    runs, shape = data.runs, data.available.shape
    pair = runs.state * np.int32(shape[1])
    pair += runs.option
    cut = np.flatnonzero(runs.censored)
    cut = cut[np.lexsort((runs.duration[cut], pair[cut]))]
    counts, weight = np.zeros(data.available.size, np.int64), np.empty(len(pair))
    first = offsets(pair[cut], len(counts))
    _weigh(pair, runs.duration, runs.censored, cut, runs.duration[cut], first, counts, weight)
    next_state = runs.next_state.copy()
    next_state[cut] = -1
    # The law copies the columns that are the data's, and takes over those made here.
    law = OutcomeDistribution(
        state=runs.state,
        option=runs.option,
        next_state=freeze(next_state),
        duration=runs.duration,
        reward=data.rewards(gamma),
        terminated=runs.terminated,
        probability=freeze(weight),
        state_labels=data.state_labels,
        option_labels=data.option_labels,
    )
    return law, counts.reshape(shape)


@jit_entry
def _weigh(
    pair: np.ndarray,
    duration: np.ndarray,
    censored: np.ndarray,
    cut: np.ndarray,
    times: np.ndarray,
    first: np.ndarray,
    counts: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Only the cut runs are sorted. A pair's n cuts divide its whole runs among n + 1 spans."""
    span = weight.view(np.int64)  # held here until the weights are known
    finished = np.zeros(len(cut) + len(counts))
    for i in range(len(pair)):
        own = np.uint32(pair[i])
        low, high = first[own], first[own + 1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if times[middle] < duration[i] else (low, middle)
        span[i] = low + own
        counts[own] += 1
        finished[np.uint64(low + own)] += not censored[i]
    share, left_over = np.zeros(len(finished)), np.zeros(len(cut))
    for own in range(len(counts)):
        if counts[own]:
            at_risk, each, last = counts[own], 1 / counts[own], first[own + 1]
            for j in range(first[own], last):
                share[j + own] = each
                at_risk -= finished[j + own]
                if times[j] == times[last - 1] and not finished[last + own]:
                    left_over[j] = each
                else:
                    each *= at_risk / (at_risk - 1)
                at_risk -= 1
            share[last + own] = each
    for i in range(len(pair)):
        weight[i] = share[np.uint64(span[i])]
    weight[cut] = left_over
