"""Ways of getting durations wrong, applied to an exact joint law or to a sample from it.

Each takes a `size` in steps. With a random generator it acts as on real records, run by run; with
None it gives the limit of that over endless data. Options of one step are left alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.outcome_distribution import OutcomeDistribution
from ...core.trajectories import Rollouts, Runs
from ...equations.planning import discounted_time
from ...estimators.aalen_johansen import corrected_outcomes
from ...estimators.from_runs import mean_duration

Generator = np.random.Generator | None
_COLUMNS = ("state", "option", "next_state", "duration", "reward", "terminated", "probability")


@dataclass(frozen=True)
class Timed:
    """A law, with each outcome's reward split by when it comes.

    `steady` is earned evenly through the run and `final` at its last step. They are the two
    amounts that give both the discounted and the undiscounted reward of the outcome.
    """

    law: OutcomeDistribution
    steady: np.ndarray
    final: np.ndarray
    gamma: float

    @classmethod
    def of(cls, law: OutcomeDistribution, undiscounted: np.ndarray, gamma: float) -> "Timed":
        even, last = _weights(law.duration, gamma)
        steady = np.zeros(len(even))
        np.divide(law.reward - undiscounted * last, even - last, out=steady, where=law.duration > 1)
        return cls(law, steady, undiscounted - steady, gamma)

    def take(self, rows: np.ndarray, probability: Any) -> "Timed":
        columns = {name: getattr(self.law, name)[rows] for name in _COLUMNS}
        law = replace(
            self.law, **{**columns, "probability": np.broadcast_to(probability, len(rows))}
        )
        law = replace(law, probability=law.probability / law.per_pair(1.0)[law.state, law.option])
        return Timed(law, self.steady[rows], self.final[rows], self.gamma)

    def sample(self, runs: int, rng: np.random.Generator) -> "Timed":
        """That many runs of each pair."""
        order = np.argsort(self.law.pair, kind="stable")
        pairs, mass = self.law.pair[order], np.cumsum(self.law.probability[order])
        last = np.append(np.flatnonzero(np.diff(pairs)), len(pairs) - 1)
        draws = np.append(0, mass[last[:-1]])[:, None] + rng.random((len(last), runs))
        return self.take(
            order[np.minimum(mass.searchsorted(draws, "right"), last[:, None]).ravel()], 1.0
        )

    @property
    def lasting(self) -> np.ndarray:
        """Whether each row's option ever takes more than one step."""
        return np.isin(self.law.option, self.law.option[self.law.duration > 1])

    def recorded_as(self, duration: Any) -> OutcomeDistribution:
        """The law when the same exits and rewards are thought to have taken `duration`."""
        duration = np.where(self.lasting & ~self.law.running, duration, self.law.duration)
        even, last = _weights(duration, self.gamma)
        return replace(self.law, duration=duration, reward=self.steady * even + self.final * last)


def _weights(duration: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    return discounted_time(duration, gamma) / duration, gamma ** (duration - 1.0)


def _jitter(timed: Timed, size: float, rng: Generator) -> OutcomeDistribution:
    """`size` too long or too short, or as much as leaves half a step."""
    rows = np.arange(len(timed.steady))
    sign = rng.choice([-1, 1], len(rows)) if rng else np.repeat([-1, 1], len(rows))
    if rng is None:
        timed = timed.take(np.tile(rows, 2), np.tile(timed.law.probability, 2))
    return timed.recorded_as(timed.law.duration + sign * np.minimum(size, timed.law.duration - 0.5))


def _at_visits(timed: Timed, size: float, _rng: Generator) -> OutcomeDistribution:
    """Seen only at the next visit, which is on average `size` later."""
    interval = 2 * size + 1
    return timed.recorded_as(interval * np.ceil(timed.law.duration / interval))


def _survival(size: float) -> float:
    """The chance that follow-up goes on past a step."""
    return 1 - size / 50


def _cuts(timed: Timed, size: float, rng: np.random.Generator) -> np.ndarray:
    return rng.geometric(1 - _survival(size), len(timed.steady))


def _drop_cut(timed: Timed, size: float, rng: Generator) -> OutcomeDistribution:
    law = timed.law
    whole = (
        law.duration <= _cuts(timed, size, rng) if rng else _survival(size) ** (law.duration - 1.0)
    )
    kept = np.flatnonzero(law.probability * whole)
    return timed.take(kept, (law.probability * whole)[kept]).law


def _end_at_cut(timed: Timed, size: float, rng: Generator) -> OutcomeDistribution:
    """The right exit, but at the time of the cut."""
    duration, gamma = timed.law.duration, timed.gamma
    if rng:
        return timed.recorded_as(np.minimum(duration, _cuts(timed, size, rng)))
    # The one duration that has the mean discount, E[γ^min(k, cut)].
    discount = 1 - (1 - gamma) * discounted_time(duration, gamma * _survival(size))
    return timed.recorded_as(np.log(discount) / np.log(gamma))


def _correct_cuts(timed: Timed, size: float, rng: Generator) -> OutcomeDistribution:
    law = timed.law
    if rng is None:  # the estimate is consistent, so its limit is the law itself
        return law
    seen = np.minimum(law.duration, _cuts(timed, size, rng))
    cut = (seen < law.duration) | law.running
    runs = Runs(law.state, law.option, law.next_state, seen, law.terminated & ~cut, cut, seen[:0])
    log = Rollouts(runs, law.state_labels, law.option_labels, law.per_pair(1.0) > 0)
    found = corrected_outcomes(log, timed.gamma).outcomes
    # Efron's rule: a run still going at the longest duration seen is taken to end then. Otherwise
    # heavy censoring would leave pairs unknown, and nothing to compare.
    return replace(timed.recorded_as(seen), probability=found.probability)


CORRUPTIONS: dict[str, Callable[[Timed, float, Generator], OutcomeDistribution]] = {
    "shift": lambda timed, size, _: timed.recorded_as(timed.law.duration + size),
    "scale": lambda timed, size, _: timed.recorded_as(timed.law.duration * (1 + size / 10)),
    "jitter": _jitter,
    "visit intervals": _at_visits,
    "cut runs dropped": _drop_cut,
    "cuts taken as ends": _end_at_cut,
    "cuts corrected": _correct_cuts,
    "γ^E[k]": lambda timed, *_: timed.recorded_as(mean_duration(timed.law)),
    "discount once": lambda timed, *_: timed.recorded_as(1.0),
}
