"""A regime's value by weighting: per-decision, doubly robust, and corrected for censoring.

For an episode with decisions at the times T_i, and with V̂ and Q̂ from the fitted model,

    V̂(s_0) + Σ_i  W_i / G_i · [γ^T_i r_i + V̂(s_i+1, T_i+1) − Q̂(s_i, o_i, T_i)]

W_i is the product, up to decision i, of the regime's probability of each choice over the log's. G_i
is the probability of being followed for long enough to see run i to its end, or to the horizon.
This is the estimator of Jiang and Li (2016) with real elapsed times, and with Robins and
Rotnitzky's (1992) weights for censoring. If the weights are right, the bracket's mean cancels
whatever is wrong with the model. So the state need not be Markov.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...equations.planning import discounted_time
from .estimate import Estimate, Margins
from .modelled import Modelled, kish_effective_n
from .process import CEILING, FLOOR
from .records import SAME_TIME, Records

# Times are sums of durations, so they are rounded to this many binary digits, to make ties tie.
_TIME_BITS = 34
_LITTLE_LEFT = 0.05  # a discount


class Followers(NamedTuple):
    """The runs by the horizon whose episodes have followed the regime so far, in order."""

    run: np.ndarray
    weight: np.ndarray  # W
    start: np.ndarray  # the time since the start of the episode
    end: np.ndarray
    is_last: np.ndarray  # whether the record of the episode stops, or breaks, with this run


class Censoring(NamedTuple):
    """The product-limit estimate of the time at which followers are lost, by weight."""

    time: np.ndarray  # of each loss, ascending
    lost: np.ndarray
    at_risk: np.ndarray

    @property
    def last_time(self) -> float:
        """The time at which the last follower is lost, if that happens."""
        everyone = self.lost >= self.at_risk * (1 - SAME_TIME)
        return float(self.time[everyone.argmax()]) if everyone.any() else np.inf

    def inverse_survival(self) -> np.ndarray:
        """Entry j is 1/G after j losses."""
        remaining = np.where(self.time < self.last_time, self.at_risk - self.lost, self.at_risk)
        return np.append(1.0, np.cumprod(self.at_risk / remaining))


@dataclass(frozen=True, eq=False)
class Weighted:
    """One policy, followed by the episodes that did as it would."""

    model: Modelled

    @property
    def records(self) -> Records:
        return self.model.process.records

    @cached_property
    def followers(self) -> Followers:
        records = self.records
        runs, timeline = records.runs, records.timeline
        weight = pd.Series(self._ratios()).groupby(runs.episode).cumprod().to_numpy(float)
        start = self._rounded(timeline.start_time)
        next_continues = np.append(timeline.unbroken[1:] & ~timeline.is_first[1:], False)
        run = np.flatnonzero((weight > 0) & timeline.unbroken & (start <= self._horizon))
        return Followers(
            run=run,
            weight=weight[run],
            start=start[run],
            end=self._rounded(timeline.start_time[run] + runs.duration[run]),
            is_last=~next_continues[run],
        )

    @cached_property
    def final_weights(self) -> np.ndarray:
        """The weights of the episodes that followed the regime for as long as it matters.

        That is until the record stops, the horizon comes, or discount leaves little to count.
        """
        followers, gamma = self.followers, self.records.gamma
        starts_in_time = gamma**followers.start >= _LITTLE_LEFT
        ends_late = (followers.end > self._horizon) | (gamma**followers.end < _LITTLE_LEFT)
        return followers.weight[starts_in_time & (followers.is_last | ends_late)]

    @property
    def effective_n(self) -> float:
        return kish_effective_n(self.final_weights)

    @property
    def mean_weight(self) -> float:
        """It is 1 in expectation. Far below that, the episodes that count most are missing."""
        return float(self.final_weights.sum() / self.records.timeline.is_first.sum())

    @cached_property
    def censoring(self) -> Censoring:
        followers = self.followers
        time, loss = np.unique(followers.end[self._is_lost], return_inverse=True)
        lost = np.bincount(loss, followers.weight[self._is_lost], len(time))
        # A run is at risk from its start until just before its end: an ending comes before a loss.
        entered = np.bincount(
            np.searchsorted(time, followers.start), followers.weight, len(time) + 1
        )
        left = np.bincount(np.searchsorted(time, followers.end), followers.weight, len(time) + 1)
        running = np.maximum(np.cumsum(entered - left)[:-1], 0.0)
        return Censoring(time, lost, at_risk=running + lost)

    def estimate(self) -> Estimate:
        model, records, followers = self.model, self.records, self.followers
        by_model = model.estimate()
        first_runs = np.flatnonzero(records.timeline.is_first)
        n_episodes = len(first_runs)

        losses_before = self._losses_before_seen()
        inverse_survival = self.censoring.inverse_survival()[losses_before]
        terms = self._counts() * followers.weight * inverse_survival * self._residuals()
        value = model.value + terms.sum() / n_episodes

        influence = np.zeros(len(records.runs))
        influence[followers.run] = terms + self._influence_through_censoring(terms, losses_before)
        influence[first_runs] -= terms.sum() / n_episodes
        if model.start.runs is not None:
            influence[first_runs] += model.values.v[0, records.runs.state[first_runs]] - model.value
        bessel = np.sqrt(self.effective_n / max(self.effective_n - 1, 1))

        future, horizon = model.process.setting.future, model.process.setting.horizon
        room = Margins(
            below=max(value - float(future.between(horizon, FLOOR)), 0.0),
            above=max(float(future.between(horizon, CEILING)) - value, 0.0),
        )
        grid_error = model.process.grid_error(
            model.policy.probability, model.occupancy, model.values
        )
        return Estimate(
            value=float(value),
            influence=records.by_episode(influence) * bessel / n_episodes,
            hidden_variance=by_model.hidden_variance,
            effective_n=self.effective_n,
            one_more=Margins(*(np.array(room) / (self.effective_n + 1))),
            # The residuals correct the grid's error, like any other of the model's.
            unresolved=Margins(*(np.array(by_model.unresolved) - grid_error)),
            timing=by_model.timing,
            is_open=by_model.is_open,
        )

    @cached_property
    def _time_scale(self) -> float:
        return 2.0 ** (np.ceil(np.log2(self.records.follow_up or 1.0)) - _TIME_BITS)

    def _rounded(self, time: np.ndarray) -> np.ndarray:
        return np.round(time / self._time_scale) * self._time_scale

    @cached_property
    def _horizon(self) -> float:
        return float(self._rounded(np.array(self.model.process.setting.horizon)))

    @cached_property
    def _is_lost(self) -> np.ndarray:
        """By follower: whether its record stops there, before the horizon and its ending."""
        followers = self.followers
        has_ended = self.records.runs.terminated[followers.run]
        return followers.is_last & ~has_ended & (followers.end < self._horizon)

    def _ratios(self) -> np.ndarray:
        """For each run: the regime's probability of its option, over the log's."""
        records, policy, start = self.records, self.model.policy, self.model.start
        runs, is_first = records.runs, records.timeline.is_first
        ratio = policy.probability[runs.pair] / propensities(records)
        ratio[policy.follows_practice[runs.state]] = 1.0
        if start.runs is None:  # a start that was given stands in for the episodes' own
            first_state = runs.state[is_first]
            frequency = np.bincount(first_state)[first_state] / len(first_state)
            ratio[is_first] *= start.probability[first_state] / frequency
        return ratio

    def _losses_before_seen(self) -> np.ndarray:
        """By follower: how many of the loss times its episode had to outlast for it to be seen."""
        followers, time = self.followers, self.censoring.time
        before_end = np.searchsorted(time, np.minimum(followers.end, self._horizon))
        return np.maximum(before_end, np.searchsorted(time, followers.start, side="right"))

    def _counts(self) -> np.ndarray:
        """By follower: whether its residual counts.

        It must have been seen to its end, or to the horizon. And where the last follower is lost
        before the horizon, no weight can make up for the runs that would have ended later. A run is
        then left to the model unless the longest of its pair would have fitted in.
        """
        followers, runs = self.followers, self.records.runs
        was_seen = ~runs.censored[followers.run] | (followers.end >= self._horizon)
        if np.isinf(self.censoring.last_time):
            return was_seen
        longest = np.zeros(len(self.records.pairs))
        np.maximum.at(longest, runs.pair, runs.duration)
        latest_end = self._rounded(followers.start + longest[runs.pair[followers.run]])
        return was_seen & (latest_end < self.censoring.last_time)

    def _residuals(self) -> np.ndarray:
        """By follower: the bracket, discounted to the start of the episode."""
        model, records, followers = self.model, self.records, self.followers
        process, values = model.process, model.values
        runs = records.runs.take(followers.run)
        start = records.timeline.start_time[followers.run]
        time_left = np.maximum(process.setting.horizon - start, 0.0)

        earned = runs.rate * discounted_time(np.minimum(runs.duration, time_left), records.gamma)
        payments = records.payments
        paid_at = self._rounded(records.timeline.start_time[payments.run] + payments.time)
        in_time = payments.amount * (paid_at <= self._horizon)
        earned += np.bincount(payments.run, in_time, len(records.runs))[followers.run]

        goes_on = runs.goes_on & (followers.end <= self._horizon)
        following = goes_on * process.look_up(values.v, runs.next_state, start + runs.duration)
        # Where the regime does as the log did, the choice is part of what happens next.
        expected = np.where(
            model.policy.follows_practice[runs.state],
            process.look_up(values.v, runs.state, start),
            process.look_up(values.q, runs.pair, start),
        )
        return records.gamma**start * earned + following - expected

    def _influence_through_censoring(
        self, terms: np.ndarray, losses_before: np.ndarray
    ) -> np.ndarray:
        """By follower: its effect on all the terms, by way of the estimate of G.

        A loss multiplies every later term by at_risk / (at_risk − lost). Being lost then raises
        that factor, and staying at risk lowers it. Leaving this out would overstate the variance.
        """
        followers, (time, lost, at_risk) = self.followers, self.censoring
        by_losses = np.bincount(losses_before, terms, len(time) + 1)
        later_terms = np.cumsum(by_losses[::-1])[::-1][1:]
        remaining = np.where(time < self.censoring.last_time, at_risk - lost, np.inf)
        for_staying = np.append(0.0, np.cumsum(later_terms * (1 / at_risk - 1 / remaining)))
        stayed_from = np.searchsorted(time, followers.start)
        stayed_until = np.searchsorted(time, followers.end)
        per_weight = for_staying[stayed_until] - for_staying[stayed_from]
        own_loss = stayed_until[self._is_lost]
        per_weight[self._is_lost] += (later_terms / at_risk)[own_loss]
        return followers.weight * per_weight


def propensities(records: Records) -> np.ndarray:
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
