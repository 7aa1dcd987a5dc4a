"""1/G: the inverse of each follower's probability of not having been lost to follow-up.

A follower can be lost in two ways, and only those who could be lost in that way are at risk of it.

During a run, which is then censored. This hazard is the product-limit estimate on the time since
the start. A pair whose runs are lost clearly more or less often than the others is a stratum of its
own, as where the ill drop out and the well do not.

Between two runs: the episode stops without having ended. This probability is the share of the
arrivals, at about the same time, that were lost.

Where all those at risk are lost, nobody is left to carry their weight. They are *stranded*, and
the model must say what follows.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .followers import TICKS_IN_FOLLOW_UP, Followers
from .records import Records

_TICKS_IN_A_STRATUM = 4 * TICKS_IN_FOLLOW_UP
_MOST_STRATA = 20
_CLEAR_SCORE = 2.0  # of the log-rank test
_FEWEST_LOSSES = 3.0  # seen or expected, for that test to mean anything
_FEWEST_ARRIVALS = 50  # that are pooled as being at about the same time
_ROUNDING = 1e-9


class Losses(NamedTuple):
    """The weight `lost` during runs, and that `at_risk`, at each time at which some was.

    A `moment` is a stratum and a tick in one number, and they ascend. Each follower outlasted the
    moments from its `first` up to its `stop`, and one who `is_cut` was lost at `stop`.
    """

    moment: np.ndarray
    lost: np.ndarray
    at_risk: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    is_cut: np.ndarray

    @property
    def inverse_left(self) -> np.ndarray:
        """By moment: one over the weight that was not lost, or 0 if none was left."""
        left = self.at_risk - self.lost
        return np.divide(1, left, out=np.zeros(len(left)), where=left > _ROUNDING * self.at_risk)

    @property
    def log_factors(self) -> np.ndarray:
        """Entry j is the sum of ln(at risk / left) over the first j moments."""
        factor = self.at_risk * self.inverse_left
        return np.append(0.0, np.cumsum(np.log(np.maximum(factor, 1.0))))

    def outlasted(self, cumulative: np.ndarray) -> np.ndarray:
        """By follower: the sum, over the moments it outlasted, of what `cumulative` adds up."""
        return cumulative[self.stop] - cumulative[self.first]

    def place(self, stratum: int, tick: np.ndarray) -> np.ndarray:
        """How many moments come before these ticks of a stratum."""
        within = np.minimum(tick, _TICKS_IN_A_STRATUM - 1)
        return np.searchsorted(self.moment, stratum * _TICKS_IN_A_STRATUM + within)


class Censoring(NamedTuple):
    """The losses during runs, and arrays with an element for each follower.

    Attributes
    ----------
    losses : Losses
    stratum : ndarray
    at_start, at_end : ndarray
        1/G as the run starts, and as it ends, is cut or meets the horizon.
    is_stranded : ndarray of bool
    """

    losses: Losses
    stratum: np.ndarray
    at_start: np.ndarray
    at_end: np.ndarray
    is_stranded: np.ndarray


def censoring_of(records: Records, followers: Followers, dead_ends_are_valued: bool) -> Censoring:
    runs = records.runs.take(followers.run)
    ends_early = followers.end < followers.horizon
    is_cut = runs.censored & ends_early
    stratum = np.zeros(len(runs), np.int64)
    losses = _losses(followers, is_cut, stratum)
    if is_cut.any():
        stratum = _strata(losses, followers, runs.pair)
    if stratum.any():
        losses = _losses(followers, is_cut, stratum)
    is_stranded = np.zeros(len(runs), bool)
    is_stranded[is_cut] = losses.inverse_left[losses.stop[is_cut]] == 0

    arrives = runs.goes_on & ends_early
    at_dead_end = arrives & (records.state_counts[runs.next_state] == 0)
    staying = np.ones(len(runs))
    staying[arrives & ~at_dead_end] = _staying_probability(followers, arrives & ~at_dead_end)
    is_stranded |= (staying == 0) | (at_dead_end & (not dead_ends_are_valued))

    during = losses.outlasted(losses.log_factors)
    of_run = during - np.log(np.where(staying > 0, staying, 1.0))
    earlier = pd.Series(of_run).groupby(followers.episode).cumsum().to_numpy(float) - of_run
    return Censoring(losses, stratum, np.exp(earlier), np.exp(earlier + during), is_stranded)


def influence_through_censoring(
    terms: np.ndarray, followers: Followers, losses: Losses
) -> np.ndarray:
    """By follower: its effect on the sum of all the `terms`, by way of the estimate of G.

    A loss multiplies every term that comes after it by at_risk / left. Being lost raises that
    factor, and outlasting the loss lowers it. Leaving this out would overstate the variance. Losses
    between runs need no such term, since a whole residual has a mean of about 0.
    """
    backward = pd.Series(terms[::-1]).groupby(followers.episode[::-1]).cumsum()
    from_each_run_on = backward.to_numpy(float)[::-1]
    later_terms = _sums_over_moments(losses.first, losses.stop, from_each_run_on, len(losses.lost))
    for_outlasting = later_terms * (1 / losses.at_risk - losses.inverse_left)
    per_weight = losses.outlasted(np.append(0.0, np.cumsum(for_outlasting)))
    per_weight[losses.is_cut] += (later_terms / losses.at_risk)[losses.stop[losses.is_cut]]
    return followers.weight * per_weight


def _losses(followers: Followers, is_cut: np.ndarray, stratum: np.ndarray) -> Losses:
    """A run is at risk from its start until just before its end: an ending comes before a loss."""
    offset = stratum * _TICKS_IN_A_STRATUM
    moment, own_moment = np.unique((offset + followers.end)[is_cut], return_inverse=True)
    first = np.searchsorted(moment, offset + followers.start)
    stop = np.searchsorted(moment, offset + followers.end)
    lost = np.bincount(own_moment, followers.weight[is_cut], len(moment))
    left = _sums_over_moments(first, stop, followers.weight, len(moment))
    n_left = _sums_over_moments(first, stop, np.ones(len(first)), len(moment))
    return Losses(moment, lost, lost + left * (n_left > 0), first, stop, is_cut)


def _sums_over_moments(
    first: np.ndarray, stop: np.ndarray, amount: np.ndarray, n_moments: int
) -> np.ndarray:
    """By moment: the sum of the amounts of the followers who outlasted it."""
    change = np.bincount(first, amount, n_moments + 1) - np.bincount(stop, amount, n_moments + 1)
    return np.cumsum(change)[:-1]


def _strata(pooled: Losses, followers: Followers, pair: np.ndarray) -> np.ndarray:
    """By follower: 0, unless the log-rank test sets its pair's losses apart from the others'."""
    hazard = np.append(0.0, np.cumsum(pooled.lost / pooled.at_risk))
    exposure = hazard[pooled.stop + pooled.is_cut] - hazard[pooled.first]
    excess = np.bincount(pair, followers.weight * (pooled.is_cut - exposure))
    own_variance = np.bincount(pair, followers.weight**2 * exposure)
    variance = own_variance * (1 - own_variance / own_variance.sum())
    n_losses = np.maximum(np.bincount(pair, pooled.is_cut), np.bincount(pair, exposure))
    is_tested = (n_losses >= _FEWEST_LOSSES) & (variance > _ROUNDING * own_variance)
    score = np.zeros(len(excess))
    score[is_tested] = np.abs(excess[is_tested]) / np.sqrt(variance[is_tested])
    apart = np.argsort(-score)[: min(_MOST_STRATA, np.count_nonzero(score > _CLEAR_SCORE))]
    stratum_of_pair = np.zeros(len(score), np.int64)
    stratum_of_pair[apart] = 1 + np.arange(len(apart))
    return stratum_of_pair[pair]


def _staying_probability(followers: Followers, arrives: np.ndarray) -> np.ndarray:
    """For each arrival: the share of those at about the same time whose record goes on."""
    stays = ~followers.is_last[arrives]
    if stays.all():
        return np.ones(len(stays))
    _, time, n_tied = np.unique(followers.end[arrives], return_inverse=True, return_counts=True)
    group_size = max(_FEWEST_ARRIVALS, round(len(stays) ** (2 / 3)))
    rough_group = (np.cumsum(n_tied) - n_tied) // group_size
    stands_alone = n_tied >= _FEWEST_ARRIVALS
    begins_group = (np.diff(rough_group) > 0) | stands_alone[1:] | stands_alone[:-1]
    group = np.append(0, np.cumsum(begins_group))[time]
    weight = followers.weight[arrives]
    return (np.bincount(group, weight * stays) / np.bincount(group, weight))[group]
