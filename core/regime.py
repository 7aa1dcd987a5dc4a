"""Regimes: policies that are written in the labels of states and options."""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._util.errors import SojournError, unknown_name
from .._util.labels import Labels, places_among

Regime: TypeAlias = (
    Hashable | Mapping[Hashable, Hashable] | Callable[[Hashable], Hashable] | ArrayLike
)


class ChosenRegime(dict[Hashable, Hashable]):
    """A mapping from states to options that was chosen on data.

    Its states cannot have been misspelt, so it may be used on other data that lack some of them.
    """


def is_option_label(regime: object, options: Labels) -> bool:
    """Whether the regime is "always this option". A tuple that is no label is a policy array."""
    if isinstance(regime, tuple):
        return any(isinstance(label, tuple) and label == regime for label in options)
    return isinstance(regime, str | int | float | np.generic)


def named_options(regime: object, states: Labels, options: Labels) -> np.ndarray | None:
    """[S]: the option that a regime names in each state, or −1. It is None for a policy array."""
    if is_option_label(regime, options):
        return np.full(len(states), _places("option", [regime], options)[0])
    if isinstance(regime, pd.Series) and not pd.api.types.is_numeric_dtype(regime):
        regime = regime.dropna().to_dict()
    if isinstance(regime, ChosenRegime):
        regime = _among_states(regime, states)
    elif callable(regime):
        regime = {state: regime(state) for state in states}
    if not isinstance(regime, Mapping):
        return None
    named = {state: option for state, option in regime.items() if option is not None}
    chosen = np.full(len(states), -1)
    chosen[_places("state", list(named), states)] = _places("option", list(named.values()), options)
    return chosen


def _among_states(regime: ChosenRegime, states: Labels) -> Mapping[Hashable, Hashable]:
    is_present = places_among(list(regime), states) >= 0
    if not is_present.any():
        return regime  # it is about something else, and is refused by name
    return dict(choice for choice, kept in zip(regime.items(), is_present, strict=True) if kept)


def _places(kind: str, labels: Labels, among: Labels) -> np.ndarray:
    for label in labels:
        if not isinstance(label, Hashable):
            raise SojournError(f"a regime must name one {kind} by its label, not {label!r}")
    places = places_among(labels, among)
    if (places < 0).any():
        raise unknown_name(kind, labels[int(places.argmin())], among)
    return places
