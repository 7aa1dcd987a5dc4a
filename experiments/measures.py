"""Measurements that several studies make, as rows of `measure` and `value`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..core.option_model import OptionModel

Row = dict[str, Any]
# The axis labels of what `model_errors` measures.
MODEL_ERRORS = {
    "transition error": "mean error in $p^o$, summed over exits",
    "reward error": "mean error in $r^o$",
}


def measured(values: dict[str, Any], **keys: Any) -> list[Row]:
    """A row for each named value, with `keys` saying what it is of."""
    return [{"measure": name, **keys, "value": float(value)} for name, value in values.items()]


def per_state(name: str, values: Any, labels: Any, **keys: Any) -> list[Row]:
    pairs = zip(labels, np.asarray(values, float).tolist(), strict=True)
    return [{"measure": name, **keys, "state": str(state), "value": x} for state, x in pairs]


def only(rows: pd.DataFrame, measure: str, **keys: Any) -> pd.DataFrame:
    """The rows of one measure whose columns have the given values."""
    chosen = rows["measure"] == measure
    for key, value in keys.items():
        chosen &= rows[key] == value
    return rows.loc[chosen]


def values_of(rows: pd.DataFrame, measure: str, **keys: Any) -> np.ndarray:
    return only(rows, measure, **keys)["value"].to_numpy(float)


def checkpoints(first: int, last: int, count: int) -> list[int]:
    """Counts from `first` to `last`, evenly spaced on a logarithmic scale."""
    return np.unique(np.geomspace(min(first, last), last, count).round().astype(int)).tolist()


def mean_error(estimate: np.ndarray, exact: np.ndarray) -> float:
    """The mean absolute error over the entries that are known in both."""
    known = np.isfinite(estimate) & np.isfinite(exact)
    return float(np.abs(estimate[known] - exact[known]).mean()) if known.any() else np.nan


def model_errors(exact: OptionModel, estimated: OptionModel, pairs: np.ndarray) -> dict[str, float]:
    """Over the known ones of `pairs`: the mean error in r^o, and in p^o summed over next states."""
    by_row = abs(estimated.transition - exact.transition).sum(axis=1).reshape(pairs.shape)
    known = np.where(pairs & estimated.known, 0.0, np.nan)
    return {
        "reward error": mean_error(estimated.reward + known, np.where(pairs, exact.reward, 0)),
        "transition error": mean_error(by_row, known),
        "share known": float(estimated.known[pairs].mean()),
    }


def episode_lengths(episodes: pd.DataFrame) -> Iterator[Row]:
    """The mean length in each span of episodes, with spans that grow as episodes go by."""
    lengths, low = episodes["steps"].to_numpy(), 0
    while (high := max(low + 1, round(low * 1.3))) <= len(lengths):
        yield from measured({"steps per episode": lengths[low:high].mean()}, episode=high)
        low = high
