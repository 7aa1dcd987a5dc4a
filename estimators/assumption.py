"""A test of the semi-Markov assumption: that given (state, option), the past tells nothing more.

Each pair's runs are split by one feature of their past, and the rates of their outcomes are
compared by a log-rank test. Comparing only runs that are still going keeps censoring, which may
well depend on the time in the episode, from raising an alarm.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from ..core.errors import check_number
from ..core.jit import entry
from ..core.labels import labelled
from ..core.rollouts import Rollouts, Runs, check_rollouts
from ..core.rows import offsets

FEATURES = ("previous state", "previous option", "previous duration", "time in episode")
_LEAST_RUNS = 10  # in a group, or with an outcome
_LEAST_EXPECTED = 5
_MOST_OUTCOMES = 30


@dataclass(frozen=True, eq=False)
class AssumptionCheck:
    """`tests` has a row for each pair and feature with enough runs, and `pooled` one a feature.

    Each `adjusted` p-value allows for all the tests. So on semi-Markov data, the chance that any
    row is `flagged` is at most `level`.
    """

    level: float
    tests: pd.DataFrame = field(repr=False)
    pooled: pd.DataFrame = field(repr=False)

    @property
    def flagged(self) -> bool:
        return bool(self.tests["flagged"].any() or self.pooled["flagged"].any())

    def __str__(self) -> str:
        if self.tests.empty:
            return "The semi-Markov assumption was not tested: that needs many runs in episodes."
        if not self.flagged:
            return (
                f"No sign against the semi-Markov assumption in {len(self.tests):,} tests, at a "
                f"joint level of {self.level:g}."
            )
        rows = pd.concat([self.tests, self.pooled]).query("flagged")
        pairs = len(self.tests.query("flagged").drop_duplicates(["state", "option"]))
        return (
            "The semi-Markov assumption is in doubt: outcomes depend on the "
            f"{', '.join(feature for feature in FEATURES if feature in set(rows['feature']))} "
            f"(adjusted p = {rows['adjusted'].min():.2g}; pairs flagged on their own: {pairs})."
        )


def check_semi_markov(data: Rollouts, level: float = 0.05) -> AssumptionCheck:
    """Whether outcomes depend on the previous state, option or duration, or on the time so far.

    An outcome is the next state, the duration, and whether the reward is above the pair's median.
    Each episode's runs must be in the order in which they happened.
    """
    runs, level = check_rollouts(data).runs, check_number("level", level, 0, 1)
    n_states, n_options = data.available.shape
    rows = []
    if len(runs.episode):
        pair, reward, past = runs.state * n_options + runs.option, data.rewards(1.0), _past(runs)
        first, order = offsets(pair, n_states * n_options), np.argsort(pair, kind="stable")
        for own in np.flatnonzero(np.diff(first) >= 2 * _LEAST_RUNS):
            at = order[first[own] : first[own + 1]]
            at = at[np.argsort(runs.duration[at])[::-1]]
            high = reward[at] > np.median(reward[at])
            outcome = 4 * (runs.next_state[at] + 1) + 2 * runs.terminated[at] + high
            outcome = np.where(runs.censored[at], -1, outcome)
            duration = runs.duration[at].astype(float)
            for feature, values in enumerate(past):
                group = values[at] if values.dtype.kind == "i" else _thirds(values[at])
                if test := _log_rank(group, outcome, duration):
                    rows.append((*divmod(own, n_options), feature, len(at), *test))
    columns = np.array(rows, float).reshape(-1, 7).T
    (state, option, feature, count), (pearson, deviance, df) = columns[:4].astype(int), columns[4:]
    tests = pd.DataFrame(
        {
            "state": labelled(state, data.state_labels),
            "option": labelled(option, data.option_labels),
            "feature": labelled(feature, FEATURES),
            "runs": count,
            "statistic": pearson,
            "df": df,
        }
    )
    sums = tests.groupby("feature", observed=True)[["runs", "statistic", "df"]].sum()
    pooled = pd.DataFrame(sums).reset_index()
    # Far in the tail, each of the two statistics overstates the evidence in one direction.
    tests["statistic"] = np.minimum(pearson, deviance)
    for frame in (tests, pooled):  # each gets half of the level
        frame["p"] = special.chdtrc(frame["df"], frame["statistic"])
        frame["adjusted"] = np.minimum(1, 2 * len(frame) * frame["p"])
        frame["flagged"] = frame["adjusted"] < level
    return AssumptionCheck(level, tests.sort_values("p", ignore_index=True), pooled)


def _past(runs: Runs) -> list[np.ndarray]:
    """The `FEATURES` of each run: labels as integers, amounts as floats, and −1 where unknown."""
    order = np.argsort(runs.episode, kind="stable")
    previous = np.full(len(order), -1, np.int32)
    previous[order[1:]] = np.where(np.diff(runs.episode[order]) == 0, order[:-1], -1)
    follows = (previous >= 0) & (runs.next_state[previous] == runs.state)
    duration = runs.duration.astype(float)
    # The sum must stop short of the run itself, or its rounding would reveal that run's duration.
    earlier = pd.Series(np.where(previous >= 0, duration[previous], 0))
    time = np.asarray(earlier.groupby(runs.episode).cumsum())
    return [*(np.where(follows, each[previous], -1) for each in (*runs[:2], duration)), time]


def _thirds(amounts: np.ndarray) -> np.ndarray:
    given = amounts >= 0
    edges = np.quantile(amounts[given], [1 / 3, 2 / 3]) if given.any() else np.zeros(2)
    return np.where(given, (amounts >= edges[:, None]).sum(axis=0) + (amounts > edges[0]), -1)


def _common(codes: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Codes renumbered, and their counts. Rare ones are pooled, and left out if still too few."""
    place, found = pd.factorize(codes)
    counts = np.bincount(place) * (found >= 0)
    frequent = counts >= least
    rest = counts[~frequent].sum()
    number = np.where(frequent, np.cumsum(frequent) - 1, frequent.sum() if rest >= least else -1)
    number[found < 0] = -1
    return number[place], np.append(counts[frequent], [rest] * int(rest >= least))


def _log_rank(
    group: np.ndarray, outcome: np.ndarray, duration: np.ndarray
) -> tuple[float, float, float] | None:
    """Pearson's statistic, the deviance, and their degrees of freedom."""
    size = np.count_nonzero(group >= 0)
    group, sizes = _common(group, max(_LEAST_RUNS, np.sqrt(_LEAST_EXPECTED * size), size / 20))
    if len(sizes) < 2:
        return None
    least = max(_LEAST_RUNS, _LEAST_EXPECTED * size / sizes.min(), size / _MOST_OUTCOMES**2)
    outcome, totals = _common(np.where(group >= 0, outcome, -1), least)
    observed, expected = np.zeros((2, len(totals), len(sizes)))
    freedom = np.zeros(len(totals))
    _compare(group, outcome, duration, observed, expected, freedom)
    if (df := float((freedom / totals).sum()) * (len(sizes) - 1)) < 0.05:
        return None
    expected = np.maximum(expected, 1e-300)
    deviance = 2 * special.xlogy(observed, observed / expected).sum()
    return ((observed - expected) ** 2 / expected).sum(), deviance, df


@entry
def _compare(
    group: np.ndarray,
    outcome: np.ndarray,
    duration: np.ndarray,
    observed: np.ndarray,
    expected: np.ndarray,
    freedom: np.ndarray,
) -> None:
    """Count each outcome in each group, and what it would be at equal rates. Longest runs first."""
    at_risk, tied = np.zeros(observed.shape[1]), np.zeros(len(observed))
    low, total = 0, 0.0
    while low < len(group):
        high = low
        while high < len(group) and duration[high] == duration[low]:
            if group[high] >= 0:
                at_risk[group[high]] += 1
                total += 1
            if outcome[high] >= 0:
                tied[outcome[high]] += 1
            high += 1
        for i in range(low, high):
            if outcome[i] >= 0:
                observed[outcome[i], group[i]] += 1
                freedom[outcome[i]] += (total - tied[outcome[i]]) / max(total - 1, 1)
                for other in range(len(at_risk)):
                    expected[outcome[i], other] += at_risk[other] / total
        for i in range(low, high):
            if outcome[i] >= 0:
                tied[outcome[i]] = 0
        low = high
