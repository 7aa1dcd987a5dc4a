"""A regime's value on the fitted semi-Markov model, with each episode's influence on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.pair_models import MAX_UNRESOLVED
from ...equations.estimation import aalen_johansen_influence
from .estimate import Estimate, Margins
from .process import CEILING, FLOOR, MIDWAY, Process, Unresolved, Values
from .records import Records
from .regime import Policy


class Start(NamedTuple):
    """The distribution of start states, and the runs that it was counted from, if it was."""

    probability: np.ndarray
    runs: np.ndarray | None


def start_of(records: Records, given: np.ndarray | None) -> Start:
    if given is not None:
        return Start(given, runs=None)
    runs = np.flatnonzero(records.timeline.is_first)
    return Start(
        np.bincount(records.runs.state[runs], minlength=records.n_states) / len(runs), runs
    )


@dataclass(frozen=True, eq=False)
class Modelled:
    """One policy, followed from the start in the fitted process."""

    process: Process
    policy: Policy
    start: Start

    @cached_property
    def values(self) -> Values:
        return self.process.values(self.policy.probability, MIDWAY)

    @cached_property
    def occupancy(self) -> np.ndarray:
        return self.process.occupancy(self.policy.probability, self.start.probability)

    @cached_property
    def unresolved(self) -> Unresolved:
        return self.process.unresolved(self.policy.probability, self.occupancy)

    @property
    def value(self) -> float:
        return float(self.start.probability @ self.values.v[0])

    @property
    def unseen_visits(self) -> np.ndarray:
        """[S]: how often the regime would take an option that nobody took there."""
        return self.process.visits(self.occupancy) * self.policy.unseen_share

    @property
    def supported_horizon(self) -> float:
        """The time by which follow-up has lost more than a negligible part of the start."""
        unresolved = self.unresolved
        order = np.argsort(unresolved.time, kind="stable")
        too_much = np.cumsum(unresolved.probability[order]) > MAX_UNRESOLVED
        return float(unresolved.time[order[too_much.argmax()]]) if too_much.any() else np.inf

    @cached_property
    def follow_up_margins(self) -> Margins:
        """From putting what is unresolved at its floor, and at its ceiling."""
        future = self.process.setting.future
        reached = self.unresolved.probability > 0
        probability = self.unresolved.probability[reached]
        time_left = self.unresolved.time_left[reached]
        guess = future.between(time_left, MIDWAY)
        return Margins(
            below=float(probability @ (guess - future.floor(time_left))),
            above=float(probability @ (future.ceiling(time_left) - guess)),
        )

    @property
    def is_open(self) -> bool:
        """Whether what is unresolved spans more than a negligible share of all possible values."""
        future, horizon = self.process.setting.future, self.process.setting.horizon
        time_left = self.unresolved.time_left
        spans = future.between(time_left, CEILING) - future.between(time_left, FLOOR)
        whole_span = future.between(horizon, CEILING) - future.between(horizon, FLOOR)
        return bool(self.unresolved.probability @ spans > MAX_UNRESOLVED * whole_span)

    @cached_property
    def timing_margins(self) -> Margins:
        """The value is linear in the rates, so these are exact."""
        records = self.process.records
        runs = records.runs
        if np.array_equal(runs.least_rate, runs.most_rate):
            return Margins(0.0, 0.0)
        share = self.policy.probability[runs.pair] * records.weight
        time = share * self.process.accrual_times(self.occupancy)
        return Margins(
            below=float(time @ (runs.rate - runs.least_rate)),
            above=float(time @ (runs.most_rate - runs.rate)),
        )

    def estimate(self) -> Estimate:
        process, records = self.process, self.process.records
        probability = self.policy.probability
        process.refuse_split_rewards(probability, self.occupancy)
        pairs = pair_targets(process, self.occupancy, self.values, wanted=probability > 0)
        state_mean = records.by_state(probability * pairs.mean)

        influence = probability[records.runs.pair] * pairs.influence
        influence += self._influence_on_practice(pairs.mean, state_mean)
        if self.start.runs is not None:
            start_values = self.values.v[0, records.runs.state[self.start.runs]]
            influence[self.start.runs] += (start_values - self.value) / len(self.start.runs)

        # Where the regime's own option was never taken, observed practice only stands in for it.
        unseen_share = self.policy.unseen_share
        lowest, highest = (
            process.extreme_targets(self.occupancy, outlook) for outlook in (FLOOR, CEILING)
        )
        grid_error = process.grid_error(probability, self.occupancy, self.values)
        unresolved = Margins(
            below=self.follow_up_margins.below
            + float(unseen_share @ np.maximum(state_mean - lowest, 0))
            + grid_error,
            above=self.follow_up_margins.above
            + float(unseen_share @ np.maximum(highest - state_mean, 0))
            + grid_error,
        )
        return Estimate(
            value=self.value,
            influence=records.by_episode(influence),
            hidden_variance=float(probability**2 @ pairs.hidden_variance),
            effective_n=self._effective_n(),
            one_more=Margins(*(probability * pairs.one_more).max(axis=1)),
            unresolved=unresolved,
            timing=self.timing_margins,
            is_open=self.is_open,
        )

    def _influence_on_practice(self, pair_mean: np.ndarray, state_mean: np.ndarray) -> np.ndarray:
        """Where the regime does as the log did, each run's own choice is part of that estimate."""
        records = self.process.records
        runs = records.runs
        advantage = pair_mean[runs.pair] - state_mean[runs.state]
        return (
            self.policy.follows_practice[runs.state] * advantage / records.state_counts[runs.state]
        )

    def _effective_n(self) -> float:
        records = self.process.records
        visits = self.process.visits(self.occupancy)[records.pairs.state] * self.policy.probability
        pair, case_weight = records.runs.pair, records.runs.case_weight
        run_weight = visits[pair] * case_weight / np.bincount(pair, case_weight)[pair]
        return kish_effective_n(records.by_episode(run_weight))


class PairTargets(NamedTuple):
    """The targets of the runs, summed up for each pair.

    Attributes
    ----------
    mean : ndarray, shape (P,)
    influence : ndarray
        Of each run on its pair's mean.
    hidden_variance : ndarray, shape (P,)
        For a pair with one run, the most variance that its range allows.
    one_more : ndarray, shape (2, P)
        How far one more run would lower the mean at its worst, and raise it at its best.
    """

    mean: np.ndarray
    influence: np.ndarray
    hidden_variance: np.ndarray
    one_more: np.ndarray


def pair_targets(
    process: Process, occupancy: np.ndarray, values: Values, wanted: np.ndarray
) -> PairTargets:
    records = process.records
    runs, counts, order = records.runs, records.counts, records.by_duration
    targets = process.targets(occupancy, values, wanted)
    mean = records.pair_means(targets)
    influence = np.empty(len(runs))
    influence[order] = aalen_johansen_influence(
        deviation=(targets - mean[runs.pair])[order],
        weight=records.weight[order],
        counts=counts,
        case_weight=runs.case_weight[order],
    )
    # Deviations from a sample's own mean are too small, by Bessel's factor.
    influence *= np.sqrt(counts / np.maximum(counts - 1, 1))[runs.pair]

    state = records.pairs.state
    room_below = np.maximum(mean - process.extreme_targets(occupancy, FLOOR)[state], 0)
    room_above = np.maximum(process.extreme_targets(occupancy, CEILING)[state] - mean, 0)
    return PairTargets(
        mean=mean,
        influence=influence,
        hidden_variance=(counts == 1) * room_below * room_above,  # Bhatia and Davis's bound
        one_more=np.array([room_below, room_above]) / (counts + 1),
    )


def kish_effective_n(weights: np.ndarray) -> float:
    """(Σw)²/Σw²: the number of equal weights that would give a mean the same variance."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
