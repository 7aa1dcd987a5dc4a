"""A regime's probability of being in each state, over time."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..._util.labels import labelled
from .modelled import Modelled
from .question import Valuation
from .records import Records
from .time_grid import TimeGrid
from .weighted import Weighted
from .with_horizon import TimedProcess

THE_END = "(ended)"  # the state after an ending for which the log names none
_MOST_POINTS = 4000
_MOST_ROWS = 1_000_000
_NEGLIGIBLE = 1e-9  # a probability that is only rounding


class _Occupation(NamedTuple):
    """[T,S+1]: the weight in each state at each point. The last column is for `THE_END`."""

    live: np.ndarray
    ended: np.ndarray


class AtRisk(NamedTuple):
    """[T]: the followers who are live just before each point."""

    n_followers: np.ndarray
    effective_n: np.ndarray


def labels_with_the_end(records: Records) -> list[Hashable]:
    """The labels of the states and then `THE_END`, in more brackets if a state has that label."""
    the_end = THE_END
    while the_end in records.state_labels:
        the_end = f"({the_end})"
    return [*records.state_labels, the_end]


def curve_frame(name: Hashable, valuation: Valuation, level: float) -> pd.DataFrame:
    """The probabilities come by the method of the regime's value.

    The band is Wilson's interval for a proportion, with Peto's effective number: those who still
    follow the regime and are at risk, over the probability of being live.
    """
    process = valuation.model.process
    assert isinstance(process, TimedProcess)
    records, grid = process.records, process.grid
    by_followers = valuation.weighted
    if by_followers is not None:
        reach = min(grid.horizon, valuation.supported_horizon)
        if by_followers.left_to_model.supported_horizon < reach:  # only the model sees that far
            by_followers = None
    if by_followers is None:
        occupation = _modelled_occupation(valuation.model, grid)
    else:
        occupation = _weighted_occupation(by_followers, grid)
    in_state = np.maximum(occupation.live + occupation.ended, 0.0)
    total = np.maximum(in_state.sum(axis=1), _NEGLIGIBLE)
    probability = in_state / total[:, None]

    at_risk = numbers_at_risk(valuation.weighted or Weighted(valuation.model), grid)
    n = np.full(grid.n_points, valuation.estimate.effective_n)
    if by_followers is not None or records.timeline.is_first.all():
        live_share = np.append(1.0, (occupation.live.sum(axis=1) / total)[:-1])  # just before
        is_followed = (live_share > _NEGLIGIBLE) & (at_risk.n_followers > 0)
        np.divide(at_risk.effective_n, live_share, out=n, where=is_followed)
    low, high = _wilson(probability, np.maximum(n, 1.0)[:, None], level)

    states = np.flatnonzero(probability.max(axis=0) > _NEGLIGIBLE)
    n_points = min(grid.n_points, _MOST_POINTS, max(2, _MOST_ROWS // len(states)))
    points = np.unique(np.linspace(0, grid.n_points - 1, n_points).round().astype(int))
    points = points[grid.times[points] <= valuation.supported_horizon]
    point = np.repeat(points, len(states))
    state = np.tile(states, len(points))
    columns = {
        "regime": [name] * len(point),
        "time": grid.times[point],
        "state": labelled(state, labels_with_the_end(records)),
        "probability": probability[point, state],
        "low": low[point, state],
        "high": high[point, state],
        "at_risk": at_risk.n_followers[point],
    }
    return pd.DataFrame(columns)


def _first_point_from(grid: TimeGrid, time: np.ndarray) -> np.ndarray:
    point, share = grid.place(time)
    return np.minimum(point + (share > 0), grid.n_points)


def _first_point_after(grid: TimeGrid, time: np.ndarray) -> np.ndarray:
    point, _ = grid.place(time)
    return np.minimum(point + 1, grid.n_points)


def _sums_up_to(
    grid: TimeGrid, point: np.ndarray, column: np.ndarray, amount: np.ndarray, width: int
) -> np.ndarray:
    """[T,width]: the sum of the amounts up to each point. Column −1 is the last."""
    sums = np.bincount(point * width + column % width, amount, (grid.n_points + 1) * width)
    return np.cumsum(sums.reshape(-1, width)[:-1], axis=0)


def _weighted_occupation(weighted: Weighted, grid: TimeGrid) -> _Occupation:
    """Each follower counts for W/G. One who is stranded stays in the state where last seen."""
    followers, censoring = weighted.followers, weighted.censoring
    losses = censoring.losses
    runs = weighted.records.runs.take(followers.run)
    sums_up_to = partial(_sums_up_to, grid, width=weighted.records.n_states + 1)
    start = _first_point_from(grid, followers.start * followers.tick)
    end_time = followers.end * followers.tick
    # One who is cut at a point still counts there, as an ending comes before a loss.
    end = np.where(
        runs.censored, _first_point_after(grid, end_time), _first_point_from(grid, end_time)
    )

    final_weight = followers.weight * censoring.at_end
    last_state = np.where(runs.censored, runs.state, runs.next_state)
    stops_at_horizon = runs.goes_on & followers.is_last & (followers.end == followers.horizon)
    stays = censoring.is_stranded | stops_at_horizon
    live = sums_up_to(end, last_state, final_weight * stays)
    # During a run, 1/G grows by the factors of its stratum's losses.
    factors = np.exp(losses.log_factors)
    ticks = np.round(grid.times / followers.tick).astype(np.int64)
    for stratum in np.unique(censoring.stratum).tolist():
        weight = (censoring.stratum == stratum) * followers.weight * censoring.at_start
        weight /= factors[losses.first]
        running = sums_up_to(start, runs.state, weight) - sums_up_to(end, runs.state, weight)
        live += running * factors[losses.place(stratum, ticks), None]
    return _Occupation(live, ended=sums_up_to(end, runs.next_state, final_weight * runs.terminated))


def _modelled_occupation(model: Modelled, grid: TimeGrid) -> _Occupation:
    """What leaves a state is what came into it, convolved with the distribution of durations."""
    from scipy import signal  # it takes half a second to import

    records = model.process.records
    runs = records.runs
    width = records.n_states + 1
    arrivals = np.pad(model.occupancy, ((0, 0), (0, 1)))
    share = model.policy.probability[runs.pair] * records.weight
    point, late_share = grid.place(runs.duration)
    late_share = np.where(runs.terminated, late_share > 0, late_share)  # an ending is not shared

    def departures(inflow: np.ndarray, chosen: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Of each column's `inflow`: what has left by each point, by way of the `chosen` runs."""
        sums_up_to = partial(_sums_up_to, grid, column=column, width=inflow.shape[1])
        next_point = np.minimum(point[chosen] + 1, grid.n_points)
        has_left = sums_up_to(point[chosen], amount=(share * (1 - late_share))[chosen])
        has_left += sums_up_to(next_point, amount=(share * late_share)[chosen])
        return signal.fftconvolve(inflow, has_left, axes=0)[: grid.n_points]

    finished = ~runs.censored
    live = np.cumsum(arrivals, axis=0) - departures(arrivals, finished, runs.state[finished])
    ended = np.zeros_like(live)
    ending = runs.terminated & (share > 0)
    if ending.any():
        route_key = runs.state[ending].astype(np.int64) * width + runs.next_state[ending] % width
        route, keys = pd.factorize(route_key)
        source, final_state = np.divmod(np.asarray(keys), width)
        np.add.at(ended.T, final_state, departures(arrivals[:, source], ending, route).T)
    return _Occupation(live, ended)


def numbers_at_risk(weighted: Weighted, grid: TimeGrid) -> AtRisk:
    followers = weighted.followers
    is_first = weighted.records.timeline.is_first[followers.run]
    enters = np.where(is_first, 0, _first_point_after(grid, followers.start * followers.tick))
    leaves = _first_point_after(grid, followers.end * followers.tick)
    column = np.zeros(len(enters), np.int64)

    def total(amount: np.ndarray) -> np.ndarray:
        entered = _sums_up_to(grid, enters, column, amount, width=1)
        return (entered - _sums_up_to(grid, leaves, column, amount, width=1))[:, 0]

    count = total(np.ones(len(enters))).round().astype(np.int64)
    kish = total(followers.weight) ** 2 / np.maximum(total(followers.weight**2), _NEGLIGIBLE)
    return AtRisk(count, effective_n=np.minimum(kish, count))


def _wilson(probability: np.ndarray, n: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    z = special.ndtri((1 + level) / 2)
    centre = probability + z**2 / (2 * n)
    reach = z * np.sqrt(np.maximum(probability * (1 - probability), 0) / n + z**2 / (4 * n**2))
    scale = 1 + z**2 / n
    low = np.clip((centre - reach) / scale, 0, probability)
    high = np.clip((centre + reach) / scale, probability, 1)
    return low, high
