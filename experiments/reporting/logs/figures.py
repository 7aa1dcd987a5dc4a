"""The figures of intervals and of durations in the report on a log."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...._util.labels import labelled
from ....estimators.regimes.curves import labels_with_the_end
from ....estimators.regimes.records import Records
from ... import plots
from .analysis import Analysis
from .headline import Contrast, contrasts_in, leading_contrasts
from .wording import Wording, counted, shared_decimals, with_limits

GREY = "#8a8f98"
PANELS_IN_A_ROW = 3
# Paul Tol's muted scheme, so that no state has the colour of a regime.
_STATE_COLOURS = (
    "#44AA99",
    "#CC6677",
    "#332288",
    "#88CCEE",
    "#DDCC77",
    "#882255",
    "#999933",
    "#AA4499",
)
_ENDING_COLOURS = ("#3b4048", "#8c6d5a", "#6b8299")
OTHER_STATES = "#c4c4c4"
_DIFFERENCES_DRAWN = 15
_VALUES_DRAWN = 24
_OPTIONS_DRAWN = 6  # in one state
_DURATIONS_DRAWN = 6
_LONGEST_LABEL = 28
_MARGIN = 0.08  # of the axis


class _Line(NamedTuple):
    """One line of a forest plot. The `value` is NaN if it is open, and a limit may be infinite."""

    label: str
    value: float
    low: float
    high: float
    is_marked: bool
    timing_low: float = np.nan
    timing_high: float = np.nan


def state_colours(records: Records) -> dict[Hashable, str]:
    """One colour for each state, for every figure. Endings are dark, and rare states pale grey."""
    runs = records.runs
    labels = labels_with_the_end(records)
    arrivals = runs.next_state[~runs.censored] % len(labels)
    frequency = np.bincount(np.append(runs.state, arrivals), minlength=len(labels))
    commonest = np.argsort(-frequency, kind="stable").tolist()
    colours = dict.fromkeys(labels, OTHER_STATES)
    is_live = np.append(records.state_counts > 0, False)
    for wanted, palette in ((is_live, _STATE_COLOURS), (~is_live, _ENDING_COLOURS)):
        states = [labels[state] for state in commonest if wanted[state]]
        colours.update(zip(states, palette, strict=False))
    return colours


def difference_figure(analysis: Analysis, wording: Wording) -> Figure:
    """A forest plot: the regimes against each other, and then against observed practice."""
    families = leading_contrasts(analysis), contrasts_in(analysis.against_practice)
    groups = [[_contrast_line(row) for row in rows[:_DIFFERENCES_DRAWN]] for rows in families]
    figure, ax = _forest([group for group in groups if group], wording, reference=0.0)
    ax.set_xlabel(
        f"difference in {plots.plain(wording.axis_label, 80)}\n"
        "← favours the second          favours the first →"
    )
    return figure


def _contrast_line(row: Contrast) -> _Line:
    return _Line(
        label=f"{_short(row.first)} against {_short(row.second)}",
        value=row.difference,
        low=row.low,
        high=row.high,
        is_marked=row.clear,
        timing_low=row.timing_low,
        timing_high=row.timing_high,
    )


def value_figure(values: pd.DataFrame, wording: Wording) -> Figure:
    """Each pair's Q and its interval, for the states and options with most runs."""
    runs_in_state = values.groupby("state", observed=True)["count"].transform("sum")
    ranked = values.assign(runs_in_state=runs_in_state).sort_values(
        ["runs_in_state", "state", "best", "count"], ascending=False
    )
    shown = ranked.groupby("state", observed=True).head(_OPTIONS_DRAWN)
    shown = shown.head(_VALUES_DRAWN).sort_index()
    groups = [
        [_pair_line(row) for _, row in rows.iterrows()]
        for _, rows in shown.groupby("state", observed=True)
    ]
    figure, ax = _forest(groups, wording, reference=None)
    ax.set_xlabel(f"{plots.plain(wording.measure, 80)}, from that decision on")
    return figure


def _pair_line(pair: pd.Series) -> _Line:
    label = f"{_pair_name(pair)} ({counted(pair['count'], 'run')})"
    return _Line(label, pair["q"], pair["q_low"], pair["q_high"], is_marked=pair["best"])


def _forest(
    groups: list[list[_Line]], wording: Wording, reference: float | None
) -> tuple[Figure, Axes]:
    """Labels on the left and numbers on the right, with a gap between the groups."""
    lines = [line for group in groups for line in group]
    group_of_line = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    heights = np.arange(len(lines)) + 0.5 * group_of_line
    figure, (ax,) = plots.panels(height=1.4 + 0.3 * (heights[-1] + 1))

    marks = [mark for line in lines for mark in (line.low, line.value, line.high)]
    if reference is not None:
        marks.append(reference)
        ax.axvline(reference, color="black", linewidth=0.8)
    finite = [mark for mark in marks if math.isfinite(mark)] or [0.0]
    margin = _MARGIN * (max(finite) - min(finite)) or 1.0
    left = min(finite) - margin
    right = max(finite) + margin
    for height, line in zip(heights.tolist(), lines, strict=True):
        _draw_line(ax, line, height, left, right)

    ax.set(xlim=(left, right), ylim=(heights[-1] + 0.6, -0.6))
    ax.set_yticks(heights, [line.label for line in lines])
    numbers = ax.secondary_yaxis("right")
    decimals = shared_decimals([line.low for line in lines], [line.high for line in lines])
    texts = [with_limits(line.value, line.low, line.high, decimals) for line in lines]
    numbers.set_yticks(heights, texts)
    for side in (ax, numbers):
        side.tick_params(axis="y", length=0, pad=8)
        side.spines[["left", "right"]].set_visible(False)
    ax.annotate(
        f"estimate ({wording.interval_name})",
        xy=(1, 1),
        xycoords="axes fraction",
        xytext=(8, 2),
        textcoords="offset points",
        fontweight="bold",
        fontsize=9,
    )
    ax.grid(axis="x", alpha=0.25)
    return figure, ax


def _draw_line(ax: Axes, line: _Line, height: float, left: float, right: float) -> None:
    colour = "black" if line.is_marked else GREY
    if line.timing_high > line.timing_low:
        ax.hlines(height, line.timing_low, line.timing_high, plots.ORANGE, linewidth=9, alpha=0.5)
    style = "dashed" if math.isnan(line.value) else "solid"
    ax.hlines(height, max(line.low, left), min(line.high, right), colour, style)
    if line.low < left:
        ax.plot(left, height, "<", color=colour, clip_on=False)
    if line.high > right:
        ax.plot(right, height, ">", color=colour, clip_on=False)
    ax.plot(line.value, height, "s", color=colour, mfc=colour if line.is_marked else "white")


def duration_figure(records: Records, values: pd.DataFrame, wording: Wording) -> Figure:
    """When and where the pairs with most runs end, a panel for each."""
    shown = values.nlargest(_DURATIONS_DRAWN, "count").sort_index()
    figure, axes = panel_grid(len(shown), height=3.1)
    colours = state_colours(records)
    for ax, row in zip(axes, shown.index, strict=True):
        pair = values.iloc[row]
        plots.duration_law(ax, _outcomes_of(records, row), colours=colours)
        ax.set_title(f"{_pair_name(pair)}\n{counted(pair['count'], 'run')}", fontsize=10)
        ax.set(xlabel=plots.plain(f"{wording.unit} since the run began"), ylabel="")
    # One scale of time for the options of a state, so that they can be compared by eye.
    for _, panels in pd.Series(axes).groupby(shown["state"].cat.codes.to_numpy()):
        longest = max(ax.get_xlim()[1] for ax in panels)
        for ax in panels:
            ax.set_xlim(0, longest)
    figure.supylabel("probability of having moved there", fontsize=10)
    return figure


def panel_grid(n_panels: int, height: float) -> tuple[Figure, list[Axes]]:
    n_rows = math.ceil(n_panels / PANELS_IN_A_ROW)
    figure, axes = plots.panels(math.ceil(n_panels / n_rows), n_rows, height=height)
    for ax in axes[n_panels:]:
        ax.remove()
    return figure, list(axes[:n_panels])


def _outcomes_of(records: Records, pair: int) -> pd.DataFrame:
    runs = records.runs
    own = np.flatnonzero(runs.pair == pair)
    labels = labels_with_the_end(records)
    next_state = np.where(runs.censored[own], -1, runs.next_state[own] % len(labels))
    return pd.DataFrame(
        {
            "next_state": labelled(next_state, labels),
            "duration": runs.duration[own],
            "probability": records.weight[own],
        }
    )


def _short(label: object) -> str:
    return plots.plain(label, _LONGEST_LABEL)


def _pair_name(pair: pd.Series) -> str:
    return f"{_short(pair['state'])}: {_short(pair['option'])}"
