"""The figures of the study `duration-error`."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...envs import GridWorld
from .. import plots
from ..measures import rows_where, values_of
from ..task import Task
from ._figures import share_legend

_VALUE_ERROR = "error in the start's value (%)"
_PART_NAMES = {
    "policy discount": "mis-discounting",
    "policy reward": "mistimed rewards",
    "policy exit": "distorted exits",
}
_BAR_WIDTH = 0.22


def by_size(rows: pd.DataFrame, start_value: float) -> Figure:
    """The harm of each corruption against its size, at one γ."""
    figure, axes = plots.panels(3, height=3.9)
    error_ax, regret_ax, changed_ax = axes

    def draw(ax: Axes, measure: str, whole: float, ylabel: str) -> None:
        _draw_percentages(ax, rows_where(rows, measure=measure), "size", whole)
        ax.set(xlabel="size of the error (steps)", ylabel=ylabel)

    draw(error_ax, "value error", start_value, _VALUE_ERROR)
    draw(regret_ax, "regret", start_value, "value lost from the start (%)")
    draw(changed_ax, "share changed", 1.0, "decisions changed (%)")
    error_ax.set_yscale("symlog", linthresh=10)
    error_ax.yaxis.set_major_formatter("{x:g}")
    _show_from_zero(regret_ax, at_least=0.1)
    _show_from_zero(changed_ax, at_least=5)
    share_legend(figure, axes)
    return figure


def _draw_percentages(ax: Axes, rows: pd.DataFrame, x: str, whole: float | pd.Series) -> None:
    percentages = rows.assign(value=100 * rows["value"] / whole)
    plots.learning_curve(ax, percentages, x, "value", by="corruption")


def _show_from_zero(ax: Axes, at_least: float) -> None:
    """So that rounding errors are not magnified to fill the panel."""
    top = max(ax.get_ylim()[1], at_least)
    ax.set_ylim(-0.04 * top, top)


def parts(by_corruption: pd.DataFrame) -> Figure:
    """The error in a policy's value, split by cause."""
    figure, (left, right) = plots.panels(2, height=3.9, width_ratios=[7, 2])
    _draw_parts(left, by_corruption.iloc[:-1])
    _draw_parts(right, by_corruption.iloc[-1:])  # discounting once, whose error is far larger
    handles, labels = left.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    return figure


def _draw_parts(ax: Axes, by_corruption: pd.DataFrame) -> None:
    x = np.arange(len(by_corruption))
    for index, (measure, name) in enumerate(_PART_NAMES.items()):
        offset = _BAR_WIDTH * (index - 1)
        colour = plots.colour(index)
        ax.bar(x + offset, by_corruption[measure], _BAR_WIDTH, label=name, color=colour)
    total = by_corruption["policy error"]
    first_order = by_corruption["policy first_order"]
    bound = np.copysign(by_corruption["policy bound"], total)
    ax.plot(x, total, "ko", label="measured total")
    ax.plot(x, first_order, "x", color=plots.ORANGE, mew=2, markersize=8, label="first order")
    ax.plot(x, bound, "k_", markersize=24, label="bound")
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set_xticks(x, [textwrap.fill(str(name), 10) for name in by_corruption.index], fontsize=9)
    ax.set(ylabel="error in the start's value", xlim=(-0.6, len(x) - 0.4))


def by_gamma(rows: pd.DataFrame, gamma: float) -> Figure:
    """At one size: the bias against γ, and at `gamma` the errors of samples beside it."""
    figure, (left, right) = plots.panels(2, height=4.2)
    exact_values = rows_where(rows, measure="exact value").set_index("gamma")["value"]
    scale_by_gamma = exact_values.abs().replace(0, np.nan)
    errors = rows_where(rows, measure="value error")

    bias = rows_where(errors, data="exact")
    _draw_percentages(left, bias, "gamma", whole=bias["gamma"].map(scale_by_gamma))
    left.set(xlabel="γ", ylabel=_VALUE_ERROR)
    left.set_yscale("symlog", linthresh=1)
    left.yaxis.set_major_formatter("{x:g}")

    _draw_samples_and_bias(right, rows_where(errors, gamma=gamma), scale_by_gamma.loc[gamma])
    share_legend(figure, [left])
    return figure


def _draw_samples_and_bias(ax: Axes, errors: pd.DataFrame, start_value: float) -> None:
    names = list(rows_where(errors, data="sample")["corruption"].unique())
    points = errors.assign(
        x=100 * errors["value"] / start_value, y=errors["corruption"].map(names.index)
    )
    samples = rows_where(points, data="sample")
    bias = rows_where(points, data="exact")
    ax.scatter(samples["x"], samples["y"], marker="o", alpha=0.5, label="sample")
    ax.scatter(bias["x"], bias["y"], marker="|", s=200, color="black", label="bias")
    ax.set_xscale("symlog", linthresh=10)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel=_VALUE_ERROR, ylim=(len(names) - 0.5, -0.5))
    ax.axvline(0, color="black", linewidth=0.6)
    ax.legend(frameon=False, fontsize=9)


def made_and_lands(task: Task, rows: pd.DataFrame) -> Figure:
    """By state: the error made at its own decision, and the error in its value."""
    is_grid = isinstance(task.env.unwrapped, GridWorld)
    has_choice = task.model.available.sum(axis=1) > 1
    # A map has room for every state. Bars are few, so they go to those with a choice, if any has.
    shown = has_choice | is_grid | ~has_choice.any()
    figure, axes = plots.panels(2, height=3.6, maps=is_grid)
    titles = {"made": "Where it is made", "lands": "Where it lands"}
    for ax, (measure, title) in zip(axes, titles.items(), strict=True):
        errors = np.where(shown, values_of(rows, measure), np.nan)
        plots.value_map(ax, task.env, errors, "error in value", signed=True)
        ax.set_title(title)
    return figure
