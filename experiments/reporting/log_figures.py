"""The figures in the report on a log."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..._util.labels import labelled
from ...core.outcome_distribution import OutcomeDistribution
from ...estimators import Fit
from ...estimators.uncertainty.run_resampler import RunResampler
from .. import plots

_VALUES_DRAWN = 24
_DURATIONS_DRAWN = 6
_PANELS_IN_A_ROW = 3
_LONGEST_LABEL = 24
_THE_END = " end of the episode"  # a log's labels are stripped, so this one cannot clash


def value_figure(values: pd.DataFrame) -> Figure:
    """Each pair's Q and its interval, for the states with most runs."""
    runs_in_state = values.groupby("state", observed=True)["count"].transform("sum").to_numpy()
    busiest = np.argsort(-runs_in_state, kind="stable")[:_VALUES_DRAWN]
    shown = values.iloc[np.sort(busiest)]
    line = np.arange(len(shown))
    colours = np.where(shown["best"], plots.COLOURS[1], plots.COLOURS[0]).tolist()

    figure, (ax,) = plots.panels(height=1 + 0.3 * len(shown))
    if "q_low" in shown:
        ax.hlines(line, shown["q_low"], shown["q_high"], colors=colours)
    ax.scatter(shown["q"], line, c=colours)
    ax.set_yticks(line, [_pair_name(row) for _, row in shown.iterrows()])
    ax.set(xlabel="value Q (discounted reward)", ylim=(len(shown) - 0.5, -0.5))
    ax.grid(axis="x", alpha=0.25)
    return figure


def duration_figure(fit: Fit, values: pd.DataFrame) -> Figure:
    """When and where the pairs with most runs end, a panel for each."""
    assert isinstance(fit.resampler, RunResampler)
    shown = values.nlargest(_DURATIONS_DRAWN, "count").sort_index()
    n_rows = math.ceil(len(shown) / _PANELS_IN_A_ROW)
    n_columns = math.ceil(len(shown) / n_rows)
    figure, axes = plots.panels(n_columns, n_rows, height=3.1)
    for ax in axes[len(shown) :]:
        ax.remove()
    for ax, (_, row) in zip(axes, shown.iterrows(), strict=False):
        plots.duration_law(ax, _outcomes_of(fit.resampler.runs, row))
        ax.set_title(_pair_name(row), fontsize=10)
    return figure


def _outcomes_of(runs: OutcomeDistribution, pair: pd.Series) -> pd.DataFrame:
    """The runs of the pair in one row of the values."""
    state = runs.state_labels.index(pair["state"])
    option = runs.option_labels.index(pair["option"])
    own = np.flatnonzero((runs.state == state) & (runs.option == option))
    ends_in_no_state = runs.terminated[own] & (runs.next_state[own] < 0)
    next_state = np.where(ends_in_no_state, len(runs.state_labels), runs.next_state[own])
    return pd.DataFrame(
        {
            "next_state": labelled(next_state, [*runs.state_labels, _THE_END]),
            "duration": runs.duration[own],
            "probability": runs.probability[own],
        }
    )


def _pair_name(pair: pd.Series) -> str:
    state = plots.plain(pair["state"], _LONGEST_LABEL)
    option = plots.plain(pair["option"], _LONGEST_LABEL)
    return f"{state}: {option}"
