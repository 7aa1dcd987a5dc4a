"""Intervals by the Bayesian bootstrap, with an extra observation whose outcome is unknown.

**The Bayesian bootstrap** is a standard method, due to Rubin. Give each of n observations an
independent Exp(1) weight, and divide by their sum. The shares are Dirichlet(1, …, 1), which is the
posterior of the observations' probabilities under a prior with no weight. The estimate is computed
under each such *draw*, and an interval runs between two quantiles of the results.

**The extra observation.** No draw puts weight on an outcome that was never seen. After 30 runs
that all paid 0, the interval would be [0, 0], though a reward with probability 2% is missed by
more than half of such samples. So each pair gets one more observation. Its outcome is put at the
worst possible for a lower limit, and at the best for an upper one.

For an event seen x times in n, and an extra weight that is Exp(1) too, the event's share is
Beta(x, n − x + 1) on the low side and Beta(x + 1, n − x) on the high side. Their quantiles are the
exact Clopper-Pearson limits. With x = 0, the upper 97.5% limit is about 3.69/n, since 3.69 is that
quantile of Exp(1).

**Its weight** is not Exp(1), because a value depends on many pairs. Their extra observations are
all put at the same extreme, so they add up to about the sum of their means, and a mean of 1 makes
intervals for Q needlessly wide. An outcome of probability p is missed with probability (1 − p)^n,
so on average it hides p (1 − p)^n ≤ 1/(e n): only 0.37 of an observation. The weight should then
have a 97.5% point near 3.69, for one pair, and a mean a little over 0.37, for many.
3·Gamma(0.15) has 3.82 and 0.45. `run_resampler` scales it up where runs are cut or share episodes.

**What is not proved.** The gamma weight is original to this package, as is the treatment of Q in
`q_limits`. The argument above gives the two targets. The shape and scale that meet them are tuned
constants, supported by the simulated coverage in docs/estimators.md and by no theorem. They are
matched to a level of 95%, and the argument for the mean allows for one missed outcome a pair.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._util.validation import check_number
from .resampler import Draws, Resampler

_EXTRA_SHAPE = 0.15
_EXTRA_SCALE = 3
_LEAST_EXTRA_WEIGHT = 1e-4  # a smaller one could be lost in rounding
_N_QUANTILES = 2**14

_DRAWS_IN_A_TAIL = 20
_LEAST_DRAWS = 400
_ENTRIES_AT_ONCE = 2_000_000
_ROUNDING_SLACK = 1e-6  # so that 20 / 0.025 counts as 800, whichever way it is rounded


class Interval(NamedTuple):
    """Lower and upper limits."""

    low: np.ndarray
    high: np.ndarray


def extra_weights(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Random weights for the extra observations."""
    return _extra_quantiles()[rng.integers(_N_QUANTILES, size=shape, dtype=np.uint16)]


@cache
def _extra_quantiles() -> np.ndarray:
    """The gamma distribution as a table, which is quicker to draw from."""
    levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    quantiles = _EXTRA_SCALE * special.gammaincinv(_EXTRA_SHAPE, levels)
    return np.maximum(quantiles, _LEAST_EXTRA_WEIGHT)


class Bootstrap:
    """Enough draws of `pairs` for an interval at `level`.

    Each loop over it gives the same draws, a batch at a time, so they are never all in memory.
    """

    def __init__(self, resampler: Resampler, pairs: np.ndarray, level: float, seed: int) -> None:
        tail = (1 - check_number("level", level, 0.01, 0.999)) / 2
        self.resampler = resampler
        self.pairs = pairs
        self.seed = seed
        self.n_draws = max(_LEAST_DRAWS, math.ceil(_DRAWS_IN_A_TAIL / tail - _ROUNDING_SLACK))
        self.n_in_tail = int(tail * self.n_draws + _ROUNDING_SLACK)

    def __iter__(self) -> Iterator[Draws]:
        rng = np.random.default_rng(self.seed)
        draw_size = max(1, self.resampler.draw_size(self.pairs))
        batch_size = max(1, _ENTRIES_AT_ONCE // draw_size)
        for done in range(0, self.n_draws, batch_size):
            yield self.resampler.draw(self.pairs, min(batch_size, self.n_draws - done), rng)

    def limits(self, batches: Iterable[Interval]) -> Interval:
        """The lower quantile of the low sides and the upper quantile of the high sides.

        Each batch holds arrays [B,n], and the limits are [n].
        """
        lowest = _Tail(self.n_in_tail)
        negated_highest = _Tail(self.n_in_tail)
        for batch in batches:
            lowest.add(batch.low)
            negated_highest.add(-batch.high)
        return Interval(low=lowest.edge(), high=-negated_highest.edge())


class _Tail:
    """The `size` smallest numbers in each column, among all the rows that are added."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.blocks: list[np.ndarray] = []

    def add(self, rows: np.ndarray) -> None:
        self.blocks.append(rows)
        if sum(map(len, self.blocks)) >= 2 * self.size:
            self.blocks = [self._smallest()]

    def edge(self) -> np.ndarray:
        """The largest of those in each column."""
        return self._smallest()[-1].copy()

    def _smallest(self) -> np.ndarray:
        return np.partition(np.concatenate(self.blocks), self.size - 1, axis=0)[: self.size]


def reward_limits(bootstrap: Bootstrap, worst: np.ndarray, best: np.ndarray) -> Interval:
    """The limits of each pair's r^o, if what is unobserved pays from `worst` to `best` [P]."""

    def sides(draws: Draws) -> Interval:
        return Interval(
            low=draws.reward + draws.unobserved_mass * worst,
            high=draws.reward + draws.unobserved_mass * best,
        )

    return bootstrap.limits(map(sides, bootstrap))


def transition_limits(bootstrap: Bootstrap, place: np.ndarray, state: np.ndarray) -> Interval:
    """The limits of p^o from each of the pairs `bootstrap.pairs[place]` to each `state`.

    At worst nothing unobserved ends in that state. At best all of it does, as soon as it can.
    """
    largest_discount = bootstrap.resampler.largest_discount

    def sides(draws: Draws) -> Interval:
        n_draws, n_pairs = draws.reward.shape
        rows = place + n_pairs * np.arange(n_draws)[:, None]
        entries = draws.transition[rows.ravel(), np.tile(state, n_draws)]
        observed = np.asarray(entries).reshape(rows.shape)
        unobserved = draws.unobserved_mass[:, place] * largest_discount
        return Interval(low=observed, high=observed + unobserved)

    return bootstrap.limits(map(sides, bootstrap))
