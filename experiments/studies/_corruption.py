"""Ways of getting durations wrong, applied to an exact joint distribution or to a sample from it.

Each takes a `size` in steps. With a random generator it acts as on real records, run by run; with
None it gives the limit of that over endless data. Options of one step are left alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from ...core.outcome_distribution import OutcomeDistribution
from ...core.trajectories import Rollouts, Runs
from ...equations.planning import discounted_time
from ...estimators.aalen_johansen import corrected_outcomes
from ...estimators.from_runs import mean_duration

_SCALE_PER_SIZE = 0.1  # size x makes each run 10x% too long
_CUT_PROBABILITY_PER_SIZE = 0.02  # and cuts 2x% of runs at each step
_SHORTEST_DURATION = 0.5  # that jitter may leave


@dataclass(frozen=True)
class TimedOutcomes:
    """Outcomes whose rewards are split by when they come, so that they can be retimed.

    Over k steps, `steady` is earned evenly and `final` at the last step:

        undiscounted reward = steady + final
        discounted reward   = steady · (1 − γ^k)/((1 − γ) k) + final · γ^(k−1)
    """

    outcomes: OutcomeDistribution
    steady: np.ndarray
    final: np.ndarray
    gamma: float

    @classmethod
    def of(cls, outcomes: OutcomeDistribution, undiscounted: np.ndarray, gamma: float) -> Self:
        """Solve those two equations for each outcome. At k = 1 the reward is all `final`."""
        steady_weight = _steady_weight(outcomes.duration, gamma)
        final_weight = _final_weight(outcomes.duration, gamma)
        steady = np.divide(
            outcomes.reward - undiscounted * final_weight,
            steady_weight - final_weight,
            out=np.zeros(len(undiscounted)),
            where=outcomes.duration > 1,
        )
        return cls(outcomes, steady=steady, final=undiscounted - steady, gamma=gamma)

    def take(self, rows: np.ndarray, weight: np.ndarray) -> Self:
        """These rows, with probabilities in proportion to `weight` within each pair."""
        outcomes = self.outcomes
        pair = outcomes.pair[rows]
        taken = replace(
            outcomes,
            state=outcomes.state[rows],
            option=outcomes.option[rows],
            next_state=outcomes.next_state[rows],
            duration=outcomes.duration[rows],
            reward=outcomes.reward[rows],
            terminated=outcomes.terminated[rows],
            probability=weight / np.bincount(pair, weight)[pair],
        )
        return replace(self, outcomes=taken, steady=self.steady[rows], final=self.final[rows])

    def sample(self, runs: int, rng: Generator) -> Self:
        """That many runs of each pair, drawn by inverting the cumulative probabilities."""
        by_pair = np.argsort(self.outcomes.pair, kind="stable")
        cumulative = np.cumsum(self.outcomes.probability[by_pair])  # each pair adds 1
        last_of_pair = np.flatnonzero(np.diff(self.outcomes.pair[by_pair], append=-1))
        before_pair = np.append(0, cumulative[last_of_pair[:-1]])
        draws = before_pair[:, None] + rng.random((len(last_of_pair), runs))
        drawn = cumulative.searchsorted(draws, "right")
        drawn = np.minimum(drawn, last_of_pair[:, None])  # rounding could reach the next pair
        return self.take(by_pair[drawn.ravel()], weight=np.ones(drawn.size))

    def recorded_as(self, duration: np.ndarray | float) -> OutcomeDistribution:
        """The outcomes when the same exits and rewards are thought to have taken `duration`."""
        outcomes = self.outcomes
        longer_options = outcomes.option[outcomes.duration > 1]
        is_affected = np.isin(outcomes.option, longer_options) & ~outcomes.running
        recorded = np.where(is_affected, duration, outcomes.duration)
        steady_reward = self.steady * _steady_weight(recorded, self.gamma)
        final_reward = self.final * _final_weight(recorded, self.gamma)
        return replace(outcomes, duration=recorded, reward=steady_reward + final_reward)


def _steady_weight(duration: np.ndarray, gamma: float) -> np.ndarray:
    """The worth of 1 that is spread evenly over the run."""
    return discounted_time(duration, gamma) / duration


def _final_weight(duration: np.ndarray, gamma: float) -> np.ndarray:
    """The worth of 1 at the run's last step."""
    return gamma ** (duration - 1.0)


def _shift(timed: TimedOutcomes, size: float, _rng: Generator | None) -> OutcomeDistribution:
    return timed.recorded_as(timed.outcomes.duration + size)


def _scale(timed: TimedOutcomes, size: float, _rng: Generator | None) -> OutcomeDistribution:
    return timed.recorded_as(timed.outcomes.duration * (1 + _SCALE_PER_SIZE * size))


def _jitter(timed: TimedOutcomes, size: float, rng: Generator | None) -> OutcomeDistribution:
    """`size` too long or too short, or as much as leaves half a step."""
    n_rows = len(timed.steady)
    if rng is None:  # each outcome comes once with each sign
        twice = np.tile(np.arange(n_rows), 2)
        timed = timed.take(twice, weight=timed.outcomes.probability[twice])
        sign = np.repeat([-1, 1], n_rows)
    else:
        sign = rng.choice([-1, 1], n_rows)
    duration = timed.outcomes.duration
    return timed.recorded_as(duration + sign * np.minimum(size, duration - _SHORTEST_DURATION))


def _at_visits(timed: TimedOutcomes, size: float, _rng: Generator | None) -> OutcomeDistribution:
    """Seen only at the next visit, which is on average `size` later."""
    interval = 2 * size + 1
    return timed.recorded_as(interval * np.ceil(timed.outcomes.duration / interval))


def _continuing_probability(size: float) -> float:
    """The probability that follow-up goes on past a step."""
    return 1 - _CUT_PROBABILITY_PER_SIZE * size


def _follow_up(timed: TimedOutcomes, size: float, rng: Generator) -> np.ndarray:
    """For each run, the number of steps after which it would be cut."""
    return rng.geometric(1 - _continuing_probability(size), len(timed.steady))


def _drop_cut(timed: TimedOutcomes, size: float, rng: Generator | None) -> OutcomeDistribution:
    """Only the runs that were seen to end."""
    outcomes = timed.outcomes
    if rng is None:
        seen_to_end = _continuing_probability(size) ** (outcomes.duration - 1.0)
    else:
        seen_to_end = outcomes.duration <= _follow_up(timed, size, rng)
    weight = outcomes.probability * seen_to_end
    kept = np.flatnonzero(weight)
    return timed.take(kept, weight[kept]).outcomes


def _end_at_cut(timed: TimedOutcomes, size: float, rng: Generator | None) -> OutcomeDistribution:
    """The right exit, but at the time of the cut."""
    duration = timed.outcomes.duration
    if rng is not None:
        return timed.recorded_as(np.minimum(duration, _follow_up(timed, size, rng)))
    # The one duration that has the mean discount. With m = min(k, cut) and c the probability of
    # continuing, γ^m = 1 − (1 − γ) Σ_{j<m} γ^j, and step j < k is in that sum with probability c^j.
    gamma = timed.gamma
    mean_time = discounted_time(duration, gamma * _continuing_probability(size))
    mean_discount = 1 - (1 - gamma) * mean_time
    return timed.recorded_as(np.log(mean_discount) / np.log(gamma))


def _correct_cuts(timed: TimedOutcomes, size: float, rng: Generator | None) -> OutcomeDistribution:
    """The Aalen-Johansen estimate from the cut runs."""
    outcomes = timed.outcomes
    if rng is None:  # the estimate is consistent, so its limit is the truth
        return outcomes
    observed = np.minimum(outcomes.duration, _follow_up(timed, size, rng))
    censored = (observed < outcomes.duration) | outcomes.running
    runs = Runs(
        state=outcomes.state,
        option=outcomes.option,
        next_state=outcomes.next_state,
        duration=observed,
        terminated=outcomes.terminated & ~censored,
        censored=censored,
        episode=np.empty(0, int),
    )
    available = outcomes.per_pair(1.0) > 0
    log = Rollouts(runs, outcomes.state_labels, outcomes.option_labels, available)
    estimate = corrected_outcomes(log, timed.gamma).outcomes
    # Efron's rule: a run still going at the longest duration seen is taken to end then. Otherwise
    # heavy censoring would leave pairs unknown, and nothing to compare.
    return replace(timed.recorded_as(observed), probability=estimate.probability)


def _at_mean(timed: TimedOutcomes, _size: float, _rng: Generator | None) -> OutcomeDistribution:
    return timed.recorded_as(mean_duration(timed.outcomes))


def _one_step(timed: TimedOutcomes, _size: float, _rng: Generator | None) -> OutcomeDistribution:
    """Unlike `estimators.discount_once`, this also moves the option's reward into that step."""
    return timed.recorded_as(1.0)


Corruption = Callable[[TimedOutcomes, float, Generator | None], OutcomeDistribution]

CORRUPTIONS: dict[str, Corruption] = {
    "shift": _shift,
    "scale": _scale,
    "jitter": _jitter,
    "visit intervals": _at_visits,
    "cut runs dropped": _drop_cut,
    "cuts taken as ends": _end_at_cut,
    "cuts corrected": _correct_cuts,
    "γ^E[k]": _at_mean,
    "discount once": _one_step,
}
