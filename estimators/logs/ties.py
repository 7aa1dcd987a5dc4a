"""Durations that differ only by rounding, such as 0.4 − 0.1 and 0.7 − 0.4.

A cut that falls a hair before a death leaves the risk set too early, and changes the estimate.
"""

import numpy as np
import pandas as pd

# As in `aeqSurv` of R's survival, but only relative, so that the unit of time does not matter.
TOLERANCE = float(np.sqrt(np.finfo(float).eps))
_DIGITS = 10


def tie_durations(durations: np.ndarray) -> np.ndarray:
    """Positive durations, with each cluster of nearly equal ones made equal."""
    ordered = np.sort(durations)
    values = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    joins_previous = np.diff(values) <= TOLERANCE * values[1:]
    if not joins_previous.any():
        return durations

    is_first = np.append(True, ~joins_previous)
    is_last = np.append(~joins_previous, True)
    clustered = ~(is_first & is_last)
    members = values[clustered]
    cluster = np.cumsum(is_first[clustered]) - 1
    low = values[is_first & clustered][cluster]
    high = values[is_last & clustered][cluster]
    # A long chain of close values is a fine measurement, not one value rounded in many ways.
    is_narrow = high - low <= 2 * TOLERANCE * high
    tied = np.where(is_narrow, _roundest(low, high), members)

    member = pd.Index(members).get_indexer(pd.Index(durations))
    return np.where(member >= 0, tied[member], durations)


def _roundest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A short decimal from `low` to `high` if there is one, so that 3 stays 3; or else `low`."""
    with np.errstate(over="ignore", invalid="ignore"):
        scale = 10.0 ** (_DIGITS - np.ceil(np.log10(high)))
        rounded = np.round(high * scale) / scale
    return np.where((low <= rounded) & (rounded <= high), rounded, low)
