"""The runs of the episodes that have followed a regime so far, and the weight of each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .modelled import Start
from .records import Records
from .regime import Policy

# Times are sums of durations, so they are counted in whole ticks, to make ties tie.
TICKS_IN_FOLLOW_UP = 2**34


class Followers(NamedTuple):
    """Arrays with an element for each run that starts by the horizon, in the order of the records.

    Attributes
    ----------
    run : ndarray
        Its number in the records.
    episode : ndarray
    weight : ndarray
        W: the product, over the choices so far, of the regime's probability over the log's.
    start, end : ndarray
        In ticks since the start of the episode.
    is_last : ndarray of bool
        Whether the record of the episode stops, or breaks, with this run.
    horizon : int
        In ticks.
    tick : float
        In the log's unit of time.
    """

    run: np.ndarray
    episode: np.ndarray
    weight: np.ndarray
    start: np.ndarray
    end: np.ndarray
    is_last: np.ndarray
    horizon: int
    tick: float


def followers_of(records: Records, policy: Policy, start: Start, horizon: float) -> Followers:
    runs, timeline = records.runs, records.timeline
    follow_up = records.follow_up or 1.0
    tick = 2.0 ** np.ceil(np.log2(follow_up)) / TICKS_IN_FOLLOW_UP

    def in_ticks(time: np.ndarray) -> np.ndarray:
        return np.round(time / tick).astype(np.int64)

    last_tick = round(min(horizon, 2 * follow_up) / tick)
    ratios = pd.Series(_importance_ratios(records, policy, start))
    weight = ratios.groupby(runs.episode).cumprod().to_numpy(float)
    start_tick = in_ticks(timeline.start_time)
    next_continues = np.append(timeline.unbroken[1:] & ~timeline.is_first[1:], False)
    run = np.flatnonzero((weight > 0) & timeline.unbroken & (start_tick <= last_tick))
    return Followers(
        run=run,
        episode=runs.episode[run],
        weight=weight[run],
        start=start_tick[run],
        end=in_ticks(timeline.start_time[run] + runs.duration[run]),
        is_last=~next_continues[run],
        horizon=last_tick,
        tick=tick,
    )


def _importance_ratios(records: Records, policy: Policy, start: Start) -> np.ndarray:
    """For each run: the regime's probability of its option, over the log's."""
    runs, is_first = records.runs, records.timeline.is_first
    ratio = policy.probability[runs.pair] / _propensities(records)
    ratio[policy.follows_practice[runs.state]] = 1.0
    if start.runs is None:  # a start that was given stands in for the episodes' own
        first_state = runs.state[is_first]
        frequency = np.bincount(first_state)[first_state] / len(first_state)
        ratio[is_first] *= start.probability[first_state] / frequency
    return ratio


def _propensities(records: Records) -> np.ndarray:
    """For each run: the log's probability of its option.

    Where the log does not say, it is the frequency given the state and the previous option.
    """
    runs = records.runs
    if not np.isnan(runs.propensity).any():
        return runs.propensity
    n_options = len(records.option_labels)
    previous = np.where(records.timeline.is_first, n_options, np.roll(runs.option, 1))
    context = pd.factorize(runs.state.astype(np.int64) * (n_options + 1) + previous)[0]
    choice = pd.factorize(context * n_options + runs.option)[0]
    return np.bincount(choice)[choice] / np.bincount(context)[context]
