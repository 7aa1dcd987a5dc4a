"""The table of values that `estimate` returns."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..._util.labels import labelled
from ...estimators.choices import verdict
from ...estimators.fit import Fit, sampled_pairs, sampled_q_limits, sampled_reward_limits
from ...estimators.samples import lookup
from ...estimators.uncertainty.return_bounds import optional_range


def value_table(
    fit: Fit, level: float, min_count: int, unknown: float | None, value_range: ArrayLike | None
) -> pd.DataFrame:
    """A row for each pair that was run. The settings are those of `estimate`."""
    model = fit.model
    known = model.known_pairs
    pairs = sampled_pairs(fit)
    stated_values = optional_range("value_range", value_range)
    found = verdict(
        model,
        runs=fit.samples.counts_of(known.pairs),
        min_count=min_count,
        unknown=unknown,
        ceiling=np.inf if stated_values is None else stated_values.high,
    )

    def where_known(of_known_pairs: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
        return lookup(known.pairs, of_known_pairs, pairs.index, missing=otherwise)

    q = where_known(found.q)
    table = pd.DataFrame(
        {
            "state": labelled(pairs.state, model.state_labels),
            "option": labelled(pairs.option, model.option_labels),
            "q": q,
        }
    )
    if fit.bounds is not None or value_range is not None:
        # The interval is for the best of all options, and q leaves out those with too few runs.
        q_limits = sampled_q_limits(fit, level, value_range=value_range)
        table["q_low"] = np.fmin(q_limits.low, q)
        table["q_high"] = np.fmax(q_limits.high, q)
    table["best"] = where_known(found.best, otherwise=False)
    table["v"] = found.v[pairs.state]
    table["reward"] = where_known(known.reward)
    if fit.bounds is not None:
        table["reward_low"], table["reward_high"] = sampled_reward_limits(fit, level)
    table["duration"] = where_known(known.duration)

    sample_row = fit.samples.pairs.rows_of(pairs.index)
    is_unknown = known.pairs.rows_of(pairs.index) < 0
    table["count"] = fit.samples.counts[sample_row]
    table["unresolved"] = fit.samples.unresolved[sample_row]
    table["too_little_data"] = (table["count"] < min_count) | is_unknown
    table.attrs["undecided"] = {
        model.state_labels[state]: reason for state, reason in found.undecided.items()
    }
    return table
