"""A regime's probability of being in each state, over time."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, stats

from ..._util.labels import labelled
from .question import Valuation
from .time_grid import TimeGrid
from .weighted import Weighted
from .with_horizon import TimedProcess

THE_END = "(ended)"  # the state after an ending for which the log names none
_MOST_POINTS = 4000
_MOST_ROWS = 1_000_000


class _Flows(NamedTuple):
    """[T,S+1]: what has come into each state by each point, less what has left it."""

    live: np.ndarray
    ended: np.ndarray


def curve_frame(name: Hashable, valuation: Valuation, level: float) -> pd.DataFrame:
    """The probabilities come by the method of the regime's value.

    The band is Wilson's interval for a proportion, with Peto's effective number: those who still
    follow the regime and are at risk, over the probability of being live.
    """
    process = valuation.model.process
    assert isinstance(process, TimedProcess)
    records, grid = process.records, process.grid
    weighted = valuation.weighted or Weighted(valuation.model)
    flows = (
        _modelled_flows(valuation, grid)
        if valuation.weighted is None
        else _weighted_flows(weighted, grid)
    )
    probability = np.maximum(flows.live + flows.ended, 0.0)
    probability /= np.maximum(probability.sum(axis=1, keepdims=True), np.finfo(float).tiny)

    at_risk, effective_at_risk = _at_risk(weighted, grid)
    is_live = flows.live.sum(axis=1) / np.maximum((flows.live + flows.ended).sum(axis=1), 1e-300)
    n = np.full(grid.n_points, valuation.estimate.effective_n)
    if valuation.weighted is not None or records.timeline.is_first.all():
        np.divide(effective_at_risk, is_live, out=n, where=(is_live > 1e-9) & (at_risk > 0))
    low, high = _wilson(probability, np.maximum(n, 1.0)[:, None], level)

    states = np.flatnonzero(probability.max(axis=0) > 1e-12)
    n_points = min(grid.n_points, _MOST_POINTS, max(2, _MOST_ROWS // len(states)))
    points = np.unique(np.linspace(0, grid.n_points - 1, n_points).round().astype(int))
    points = points[grid.times[points] <= valuation.model.supported_horizon]
    point, state = np.repeat(points, len(states)), np.tile(states, len(points))
    columns = {
        "regime": [name] * len(point),
        "time": grid.times[point],
        "state": labelled(state, [*records.state_labels, THE_END]),
        "probability": probability[point, state],
        "low": low[point, state],
        "high": high[point, state],
        "at_risk": at_risk[point],
    }
    return pd.DataFrame(columns)


def _first_point_from(grid: TimeGrid, time: np.ndarray) -> np.ndarray:
    point, share = grid.place(time)
    return np.minimum(point + (share > 0), grid.n_points)


def _by_point(
    grid: TimeGrid, point: np.ndarray, column: np.ndarray, amount: np.ndarray, width: int
) -> np.ndarray:
    """[T,width]: the sum of the amounts up to each point. Column −1 is the last."""
    sums = np.bincount(point * width + column % width, amount, (grid.n_points + 1) * width)
    return np.cumsum(sums.reshape(-1, width)[:-1], axis=0)


def _weighted_flows(weighted: Weighted, grid: TimeGrid) -> _Flows:
    """Each follower counts for its weight, over the probability of not having been lost."""
    followers, censoring = weighted.followers, weighted.censoring
    runs = weighted.records.runs.take(followers.run)
    width = weighted.records.n_states + 1
    inverse_survival = censoring.inverse_survival()
    start, end = (_first_point_from(grid, time) for time in (followers.start, followers.end))
    # One who is lost at a point still counts there, as an ending comes before a loss.
    is_lost = followers.is_last & ~runs.terminated
    after_loss = np.minimum(grid.place(followers.end)[0] + 1, grid.n_points)
    live = _by_point(grid, start, runs.state, followers.weight, width)
    live -= _by_point(grid, end, runs.state, followers.weight, width)
    last_state = np.where(runs.censored, runs.state, runs.next_state)
    live += _by_point(grid, end, last_state, followers.weight * is_lost, width)
    live -= _by_point(grid, after_loss, last_state, followers.weight * is_lost, width)
    losses_by_point = np.cumsum(np.bincount(grid.place(censoring.time)[0] + 1, minlength=len(live)))
    live *= inverse_survival[losses_by_point[: len(live)], None]
    ending = followers.weight * inverse_survival[np.searchsorted(censoring.time, followers.end)]
    return _Flows(live, _by_point(grid, end, runs.next_state, ending * runs.terminated, width))


def _modelled_flows(valuation: Valuation, grid: TimeGrid) -> _Flows:
    """What leaves a state is what came into it, convolved with the distribution of durations."""
    model = valuation.model
    records = model.process.records
    runs, width = records.runs, records.n_states + 1
    arrivals = np.pad(model.occupancy, ((0, 0), (0, 1)))
    share = model.policy.probability[runs.pair] * records.weight
    point, late_share = grid.place(runs.duration)
    late_share = np.where(runs.terminated, late_share > 0, late_share)  # an ending is not shared

    def by_lag(chosen: np.ndarray, column: np.ndarray, n_columns: int) -> np.ndarray:
        later = np.minimum(point + 1, grid.n_points)[chosen]
        early = _by_point(
            grid, point[chosen], column, (share * (1 - late_share))[chosen], n_columns
        )
        return early + _by_point(grid, later, column, (share * late_share)[chosen], n_columns)

    def convolved(inflow: np.ndarray, has_left: np.ndarray) -> np.ndarray:
        return signal.fftconvolve(inflow, has_left, axes=0)[: grid.n_points]

    finished = ~runs.censored
    live = np.cumsum(arrivals, axis=0) - convolved(
        arrivals, by_lag(finished, runs.state[finished], width)
    )
    ended = np.zeros_like(live)
    ending = np.flatnonzero(runs.terminated & (share > 0))
    if len(ending):
        route, keys = pd.factorize(
            runs.state[ending].astype(np.int64) * width + runs.next_state[ending] % width
        )
        source, final_state = np.divmod(np.asarray(keys), width)
        np.add.at(
            ended.T, final_state, convolved(arrivals[:, source], by_lag(ending, route, len(keys))).T
        )
    return _Flows(live, ended)


def _at_risk(weighted: Weighted, grid: TimeGrid) -> tuple[np.ndarray, np.ndarray]:
    """[T]: the followers who are live just before each point, and their effective number."""
    followers = weighted.followers
    is_first = weighted.records.timeline.is_first[followers.run]
    enters = np.where(is_first, 0, np.minimum(grid.place(followers.start)[0] + 1, grid.n_points))
    leaves = np.minimum(grid.place(followers.end)[0] + 1, grid.n_points)
    column = np.zeros(len(enters), np.int64)

    def total(amount: np.ndarray) -> np.ndarray:
        entered = _by_point(grid, enters, column, amount, width=1)
        return (entered - _by_point(grid, leaves, column, amount, width=1))[:, 0]

    count = total(np.ones(len(enters))).round().astype(np.int64)
    effective = total(followers.weight) ** 2 / np.maximum(total(followers.weight**2), 1e-9)
    return count, np.minimum(effective, count)


def _wilson(probability: np.ndarray, n: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    z = stats.norm.isf((1 - level) / 2)
    centre = probability + z**2 / (2 * n)
    reach = z * np.sqrt(np.maximum(probability * (1 - probability), 0) / n + z**2 / (4 * n**2))
    scale = 1 + z**2 / n
    return np.clip((centre - reach) / scale, 0, probability), np.clip(
        (centre + reach) / scale, probability, 1
    )
