"""By how much single runs did better than the model expected, discounted to the start."""

import numpy as np

from ...equations.planning import discounted_time
from .future import MIDWAY
from .modelled import Modelled
from .records import SAME_TIME, Records

_MOST_DONORS = 64  # for one run
_MOST_DONORS_IN_ALL = 1_000_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly over [0, 1)


def residuals(model: Modelled, run: np.ndarray, is_unfinished: np.ndarray) -> np.ndarray:
    """γ^T r + V̂(s′, T + k) − Q̂(s, o, T), for these runs. The model finishes those in the mask."""
    process, records = model.process, model.process.records
    start = records.timeline.start_time[run]
    target = _targets(model, run, start)
    if is_unfinished.any():
        target[is_unfinished] = _expected_targets(model, run[is_unfinished])
    state = records.runs.state[run]
    # Where the regime does as the log did, the choice is part of what happens next.
    expected = np.where(
        model.policy.follows_practice[state],
        process.look_up(model.values.v, state, start),
        process.look_up(model.values.q, records.runs.pair[run], start),
    )
    return target - expected


def _targets(model: Modelled, run: np.ndarray, start: np.ndarray) -> np.ndarray:
    """What each run earns by the horizon if it begins at `start`, and the value that follows."""
    process, records = model.process, model.process.records
    runs, gamma, horizon = records.runs, records.gamma, process.setting.horizon
    slack = SAME_TIME * min(horizon, records.follow_up)
    end = start + runs.duration[run]
    following = process.look_up(model.values.v, runs.next_state[run], end)
    following *= runs.goes_on[run] & (end <= horizon + slack)
    is_cut = runs.censored[run] & (end < horizon - slack)
    guess = process.setting.future.between(horizon - end[is_cut], MIDWAY)
    following[is_cut] = gamma ** end[is_cut] * guess
    return gamma**start * _earned(records, run, np.maximum(horizon - start, 0), slack) + following


def _earned(records: Records, run: np.ndarray, within: np.ndarray, slack: float) -> np.ndarray:
    """What each run earned within that time of its start."""
    runs, payments = records.runs, records.payments
    time = np.minimum(runs.duration[run], within)
    accrued = runs.rate[run] * discounted_time(time, records.gamma)
    # Complex numbers sort by their real part and then their imaginary, so by run and then by time.
    key = payments.run + 1j * payments.time
    order = np.argsort(key, kind="stable")
    paid_so_far = np.append(0.0, np.cumsum(payments.amount[order]))
    first = np.searchsorted(payments.run[order], run)
    stop = np.searchsorted(key[order], run + 1j * (time + slack), side="right")
    return accrued + paid_so_far[stop] - paid_so_far[first]


def _expected_targets(model: Modelled, cut: np.ndarray) -> np.ndarray:
    """The model's mean target for runs that were cut, given that they lasted as long as they did.

    Each keeps what it was seen to earn, and takes the rest from the runs that outlasted it.
    """
    records = model.process.records
    donors = _donors(records, cut)
    donor = donors.ravel()
    run = np.repeat(cut, donors.shape[1])
    start = records.timeline.start_time[run]
    seen_for = records.runs.duration[run]
    own_gain = _earned(records, run, seen_for, 0.0) - _earned(records, donor, seen_for, 0.0)
    own_gain[records.runs.untimed[run]] = 0.0  # the donor's total stands for the whole run
    targets = _targets(model, donor, start) + records.gamma**start * own_gain
    return targets.reshape(donors.shape).mean(axis=1)


def _donors(records: Records, cut: np.ndarray) -> np.ndarray:
    """For each cut run: evenly spaced quantiles of the runs of its pair that lasted as long."""
    order = records.by_duration
    place = np.argsort(order)[cut]
    last_of_pair = np.cumsum(records.counts)[records.runs.pair[cut]] - 1
    weight_up_to = np.cumsum(records.weight[order])
    lowest = weight_up_to[place] - records.weight[cut]
    highest = weight_up_to[last_of_pair]
    n_donors = int(np.clip(_MOST_DONORS_IN_ALL // len(cut), 1, _MOST_DONORS))
    offset = (0.5 + _GOLDEN_RATIO * np.arange(len(cut))) % 1
    quantile = (np.arange(n_donors) + offset[:, None]) / n_donors
    found = np.searchsorted(weight_up_to, lowest[:, None] + quantile * (highest - lowest)[:, None])
    return order[np.clip(found, place[:, None], last_of_pair[:, None])]
