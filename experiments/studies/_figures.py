"""Figures that several studies draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .. import plots
from ..measures import rows_where


@dataclass(frozen=True)
class Curve:
    """One measure against the column `x`."""

    measure: str
    ylabel: str
    x: str = "steps"
    xlabel: str = "primitive steps"


EPISODE_CURVE = Curve(
    "steps per episode", "primitive steps per episode", x="episode", xlabel="episode"
)


def log_curves(rows: pd.DataFrame, curves: Sequence[Curve], by: str) -> Figure:
    """A panel with logarithmic axes for each curve, and a line in each for each value of `by`."""
    figure, axes = plots.panels(len(curves))
    for ax, curve in zip(axes, curves, strict=True):
        curve_rows = rows_where(rows, measure=curve.measure)
        if len(curve_rows):
            plots.learning_curve(ax, curve_rows, curve.x, "value", by)
            ax.set(xlabel=curve.xlabel, ylabel=curve.ylabel)
            _make_logarithmic(ax)
    share_legend(figure, axes)
    return figure


def _make_logarithmic(ax: Axes) -> None:
    if not any((np.asarray(line.get_ydata(), float) > 0).any() for line in ax.lines):
        return  # such an axis would show nothing
    ax.set(xscale="log", yscale="log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())
    bottom, top = ax.get_ylim()
    if top < 100 * bottom:  # too few powers of ten to serve as ticks
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def share_legend(figure: Figure, axes: Iterable[Axes]) -> None:
    """Replace the legends of the axes with one below them."""
    handle_of: dict[str, Artist] = {}
    for ax in axes:
        legend = ax.get_legend()
        if legend is not None:
            legend.remove()
            handles, labels = ax.get_legend_handles_labels()
            handle_of.update(zip(labels, handles, strict=True))
    figure.legend(
        handle_of.values(), handle_of.keys(), loc="outside lower center", ncols=5, frameon=False
    )
