"""The figures of regimes over time, in the report on a log."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ....estimators.regimes.curves import labels_with_the_end, numbers_at_risk
from ....estimators.regimes.records import Records
from ....estimators.regimes.time_grid import TimeGrid
from ....estimators.regimes.weighted import Weighted
from ... import plots
from .analysis import Analysis
from .figures import GREY, OTHER_STATES, panel_grid, state_colours
from .wording import Wording, is_death, states_told

REGIMES_DRAWN = 6
_LONGEST_LABEL = 28
_LEGEND_COLUMNS = 5


class _Subject(NamedTuple):
    """What the overlaid curves show: the probability of being in a state, or of not being in it."""

    state: Hashable
    is_complement: bool
    label: str


def overlay_figure(analysis: Analysis, curves: pd.DataFrame, wording: Wording) -> Figure:
    """One curve for each regime, with its band, above a table of the numbers at risk."""
    names = _drawn(analysis)
    subject = _subject(analysis.records)
    table_height = 0.26 * (len(names) + 1)
    figure, (ax, table) = plots.panels(
        rows=2, height=(4.4 + table_height) / 2, height_ratios=[4, table_height], sharex=True
    )
    for index, name in enumerate(names):
        own = _rows_of(curves, name)
        times = own["time"].unique()
        columns = own.loc[own["state"] == subject.state, ["probability", "low", "high"]]
        # A state that the regime never reaches has no rows.
        heights = columns.to_numpy().T if len(columns) else np.zeros((3, len(times)))
        probability, low, high = 1 - heights if subject.is_complement else heights
        colour = _regime_colour(analysis, name, index)
        ax.step(
            times,
            probability,
            where="post",
            color=colour,
            linestyle=plots.dashes(index),
            label=plots.plain(name, _LONGEST_LABEL),
        )
        if name != analysis.practice_name or len(names) == 1:
            ax.fill_between(times, low, high, step="post", color=colour, alpha=0.14, linewidth=0)
    ax.set(xlim=(0, wording.horizon), ylim=(0, 1.02), xlabel=_time_label(wording))
    ax.set_ylabel(plots.plain(subject.label))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(labelbottom=True)
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)
    _write_numbers_at_risk(table, analysis, names, _ticks(wording))
    return figure


def _subject(records: Records) -> _Subject:
    """The commonest ending, or where there are several and one live state, that state."""
    runs = records.runs
    labels = labels_with_the_end(records)
    live_states = np.flatnonzero(records.state_counts)
    endings = np.bincount(runs.next_state[runs.terminated] % len(labels), minlength=len(labels))
    endings[live_states] = 0  # the curves do not tell those from the living
    n_endings = np.count_nonzero(endings)
    if not n_endings or (n_endings > 1 and len(live_states) == 1):
        state = labels[int(records.state_counts.argmax())]
        return _Subject(state, is_complement=False, label=f"in {states_told([state])}")
    ending = labels[int(endings.argmax())]
    label = f"not yet in {states_told([ending])}"
    if ending == labels[-1]:
        label = "not yet ended"
    elif n_endings == 1 and is_death(ending):
        label = "alive"
    return _Subject(ending, is_complement=True, label=label)


def _ticks(wording: Wording) -> TimeGrid:
    """Round times, from 0 up to the horizon."""
    locator = MaxNLocator(nbins=8, steps=[1, 2, 5, 10])
    first, second = locator.tick_values(0, wording.horizon)[:2]
    spacing = wording.year or float(second - first)
    n_points = int(round(wording.horizon / spacing, 6)) + 1
    return TimeGrid(spacing, n_points, wording.horizon)


def _write_numbers_at_risk(
    ax: Axes, analysis: Analysis, names: list[Hashable], ticks: TimeGrid
) -> None:
    for index, name in enumerate(names):
        valuation = analysis.valuations[name]
        weighted = valuation.weighted or Weighted(valuation.model)
        counts = numbers_at_risk(weighted, ticks).n_followers
        colour = _regime_colour(analysis, name, index)
        for time, count in zip(ticks.times.tolist(), counts.tolist(), strict=True):
            ax.text(time, index, f"{count:,}", ha="center", va="center", color=colour, fontsize=9)
    ax.set_xticks(ticks.times, [_tick_label(time, ticks) for time in ticks.times.tolist()])
    ax.set_yticks(range(len(names)), [plots.plain(name, _LONGEST_LABEL) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_title("number at risk", loc="left", fontsize=9, fontweight="bold")
    ax.tick_params(length=0, pad=28, labelbottom=False, labelsize=9)
    ax.spines[:].set_visible(False)


def _tick_label(time: float, ticks: TimeGrid) -> str:
    return f"{time:,.0f}" if ticks.spacing >= 1 else f"{time:g}"


def state_figure(analysis: Analysis, curves: pd.DataFrame, wording: Wording) -> Figure:
    """For each regime, the probabilities of the states, stacked."""
    names = _drawn(analysis)
    colours = state_colours(analysis.records)
    layers = _layers(analysis.records, curves, colours)
    layer_of_state = {state: index for index, layer in enumerate(layers) for state in layer}
    layer_colours = [colours[layer[0]] for layer in layers]
    labels = [
        plots.plain(layer[0], _LONGEST_LABEL) if len(layer) == 1 else f"{len(layer):,} other states"
        for layer in layers
    ]

    figure, axes = panel_grid(len(names), height=2.9)
    for ax, name in zip(axes, names, strict=True):
        own = _rows_of(curves, name)
        layer = np.array([layer_of_state[state] for state in own["state"]], int)
        point, times = pd.factorize(own["time"])
        stack = np.zeros((len(labels), len(times)))
        np.add.at(stack, (layer, point), own["probability"].to_numpy())
        ax.stackplot(times, stack, colors=layer_colours, step="post", linewidth=0)
        ax.set(xlim=(0, wording.horizon), ylim=(0, 1), xlabel=_time_label(wording))
        ax.set_title(plots.plain(name, _LONGEST_LABEL), fontsize=10)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    patches = [Patch(color=colour) for colour in layer_colours]
    figure.legend(patches, labels, loc="outside upper center", ncols=_LEGEND_COLUMNS, frameon=False)
    figure.supylabel("share in each state", fontsize=10)
    return figure


def _layers(
    records: Records, curves: pd.DataFrame, colours: dict[Hashable, str]
) -> list[list[Hashable]]:
    """The states of each layer. The live ones come first, so their top is the survival curve."""
    live = {records.state_labels[state] for state in np.flatnonzero(records.state_counts).tolist()}
    reached = curves["state"].drop_duplicates().sort_values().tolist()
    layers: list[list[Hashable]] = []
    for is_live in (True, False):
        states = [state for state in reached if (state in live) == is_live]
        layers += [[state] for state in states if colours[state] != OTHER_STATES]
        layers.append([state for state in states if colours[state] == OTHER_STATES])
    return [layer for layer in layers if layer]


def _drawn(analysis: Analysis) -> list[Hashable]:
    return [*list(analysis.compared)[:REGIMES_DRAWN], analysis.practice_name]


def _rows_of(curves: pd.DataFrame, name: Hashable) -> pd.DataFrame:
    return curves.loc[curves["regime"].isin([name])]


def _regime_colour(analysis: Analysis, name: Hashable, index: int) -> str:
    return GREY if name == analysis.practice_name else plots.colour(index)


def _time_label(wording: Wording) -> str:
    return plots.plain(f"{wording.unit} since the start")
