"""How a step that takes time would have ended, had a time limit not cut it.

A learner sees nothing of an inner option in mid-run, so it has no value with which to go on from a
cut. Dropping the step would favour short runs. Instead it learns from a recorded step of the same
state and action that lasted longer, which is how the Kaplan-Meier estimate shares out a cut. Where
none did, the same action goes on from the state at the cut, as a recorded step from there.
"""

from collections import Counter, deque
from typing import NamedTuple

import numpy as np

_KEPT = 64  # the latest steps of each state and action
_NEGLIGIBLE = 1e-12  # a discount below which nothing that follows counts
_MOST_PIECES = 10_000
_TOLERATED = 100  # unresolved cuts of one pair, while they are over a fiftieth of its steps


class Outcome(NamedTuple):
    """What one call to `env.step` led to."""

    next_state: int
    reward: float
    terminated: bool
    duration: int
    discount: float
    censored: bool

    def then(self, rest: "Outcome") -> "Outcome":
        return rest._replace(
            reward=self.reward + self.discount * rest.reward,
            duration=self.duration + rest.duration,
            discount=self.discount * rest.discount,
        )


class CutSteps:
    """The latest outcomes of each state and action, from which cut steps are completed."""

    def __init__(self, seed: int) -> None:
        self._latest: dict[tuple[int, int], deque[Outcome]] = {}
        self._taken: Counter[tuple[int, int]] = Counter()
        self._unresolved: Counter[tuple[int, int]] = Counter()
        self._rng = np.random.default_rng(seed)

    def record(self, state: int, action: int, outcome: Outcome) -> None:
        pair = state, action
        if pair not in self._latest:
            self._latest[pair] = deque(maxlen=_KEPT)
        self._latest[pair].append(outcome)
        self._taken[pair] += 1

    def complete(self, state: int, action: int, cut: Outcome, markov: bool) -> Outcome | None:
        """A whole outcome in place of `cut`, or None if what was recorded does not give one."""
        whole = self._longer(state, action, cut)
        pieces = _MOST_PIECES if markov else 0
        for _ in range(pieces):
            onward = self._latest.get((whole.next_state, action))
            if not whole.censored or whole.discount < _NEGLIGIBLE or not onward:
                break
            drawn = onward[self._rng.integers(len(onward))]
            whole = whole.then(self._longer(whole.next_state, action, drawn))
        if not whole.censored:
            return whole
        if whole.discount < _NEGLIGIBLE:
            return whole._replace(terminated=True, censored=False)
        self._unresolved[state, action] += 1
        return None

    def seldom_finishes(self, state: int, action: int) -> bool:
        """Whether so many of a pair's steps stay unresolved that the rest would mislead."""
        return self._unresolved[state, action] >= max(_TOLERATED, self._taken[state, action] / 50)

    def _longer(self, state: int, action: int, outcome: Outcome) -> Outcome:
        """Trade a cut outcome for one that outlasted it, for as long as there is one."""
        while outcome.censored:
            longer = [one for one in self._latest[state, action] if one.duration > outcome.duration]
            if not longer:
                break
            outcome = longer[self._rng.integers(len(longer))]
        return outcome
