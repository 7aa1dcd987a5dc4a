"""An estimated option model, with how far it can be trusted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._util.errors import SojournError
from .._util.frozen import freeze
from .._util.labels import labelled, position
from ..core.option_model import OptionModel
from .uncertainty.bootstrap import Bootstrap, Evidence, q_limits, reward_limits, transition_limits
from .uncertainty.return_bounds import Extremes, check_range

Interval = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Fit:
    """`counts` [S,O] are the samples behind `model`, and `unresolved` [S,O] the chance of an
    outcome that they never showed to its end.

    An interval is a (low, high) pair of arrays. It is NaN for a pair with no samples.
    """

    model: OptionModel
    counts: np.ndarray = field(repr=False)
    unresolved: np.ndarray = field(repr=False)
    evidence: Evidence = field(repr=False)
    extremes: Extremes | None = field(repr=False)
    shortcut: str | None = None  # the name of a baseline, which has no intervals

    def __post_init__(self) -> None:
        # The intervals are worked out from these later.
        vars(self).update(counts=freeze(self.counts), unresolved=freeze(self.unresolved))
        if self.extremes is not None:
            vars(self)["extremes"] = Extremes._make(map(freeze, self.extremes))

    def to_frame(self, level: float | None = None) -> pd.DataFrame:
        """A row for each outcome of each pair. With `level`, also the interval of `transition`.

        `probability` is the outcome's chance and `discounted` that chance weighted by γ^k. `exit`
        and `transition` are the same as the model has them: 0 where the episode ends, and NaN for
        an unknown pair. `reward`, `duration`, `count` and `unresolved` belong to the whole pair.
        """
        cells, model = self.evidence.cells(), self.model
        order = np.lexsort((cells.terminated, cells.next_state, cells.pair))
        pair, next_state, terminated, chance, discounted = (column[order] for column in cells)
        at = np.divmod(pair, model.n_options)
        in_model = np.where(model.known[at], ~terminated, np.nan)
        frame = pd.DataFrame(
            {
                "state": labelled(at[0], model.state_labels),
                "option": labelled(at[1], model.option_labels),
                "next_state": labelled(next_state, model.state_labels),
                "terminated": terminated,
                "probability": chance,
                "discounted": discounted,
                "exit": chance * in_model,
                "transition": np.where(terminated, 0, discounted) * in_model,
                "reward": model.reward[at],
                "duration": model.duration[at],
                "count": self.counts[at],
                "unresolved": self.unresolved[at],
            }
        )
        if level is not None:
            limits = np.zeros((2, len(frame)))
            pairs, place = np.unique(pair[~terminated], return_inverse=True)
            if len(pairs):
                bootstrap = self._bootstrap(pairs, level, 0)
                limits[:, ~terminated] = transition_limits(
                    bootstrap, place, next_state[~terminated]
                )
            frame["transition_low"], frame["transition_high"] = limits
        return frame

    def reward_interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        """For r^o, as [S,O]."""
        pairs = np.flatnonzero(self._sampled)
        worst, best = self._extremes().reward[:, pairs % self.model.n_options]
        return self._by_pair(reward_limits(self._bootstrap(pairs, level, seed), worst, best))

    def transition_interval(
        self, state: Any, option: Any, level: float = 0.95, seed: int = 0
    ) -> Interval:
        """For one row of p^o, as [S]."""
        model = self.model
        state = position("state", model.state_labels, state)
        option = position("option", model.option_labels, option)
        bootstrap = self._bootstrap(np.array([state * model.n_options + option]), level, seed)
        limits = np.full((2, model.n_states), np.nan)
        if self._sampled[state, option]:
            # Every exit that was never seen has the same limits, so one stands for them all.
            exits = self.evidence.exits(state * model.n_options + option)
            states = np.append(exits, np.setdiff1d(np.arange(model.n_states), exits)[:1])
            found = transition_limits(bootstrap, np.zeros_like(states), states)
            limits[:], limits[:, states] = found[:, -1:], found
        return limits[0], limits[1]

    def q_interval(self, level: float = 0.95, seed: int = 0, value_range: Any = None) -> Interval:
        """For the optimal Q over the pairs that have samples, as [S,O].

        `value_range` bounds all that can be earned from any point on. It narrows the interval
        where more is known of that than the range of rewards tells, as it often is at γ = 1.
        """
        given = value_range is not None
        worst, best = check_range("value_range", value_range) if given else self._extremes().value
        pairs = np.flatnonzero(self._sampled)
        bootstrap = self._bootstrap(pairs, level, seed)
        return self._by_pair(q_limits(bootstrap, pairs // self.model.n_options, worst, best))

    @property
    def _sampled(self) -> np.ndarray:
        return (self.counts > 0) & self.model.available

    def _bootstrap(self, pairs: np.ndarray, level: float, seed: int) -> Bootstrap:
        if self.shortcut:
            raise SojournError(
                f"{self.shortcut} is biased, so it has no intervals; use monte_carlo"
            )
        if not self._sampled.any():
            raise SojournError("no pair has any samples, so there are no intervals")
        return Bootstrap(self.evidence, pairs, level, seed)

    def _extremes(self) -> Extremes:
        if self.extremes is None:
            raise SojournError(
                "an interval for rewards or values needs the range of possible rewards, and this "
                "data has no table to give it; pass reward_range=(low, high) to the estimator"
            )
        return self.extremes

    def _by_pair(self, limits: np.ndarray) -> Interval:
        low, high = (np.where(self.model.available, np.nan, -np.inf) for _ in range(2))
        low[self._sampled], high[self._sampled] = limits
        return low, high
