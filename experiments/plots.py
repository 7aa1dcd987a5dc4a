"""Plots that draw on a Matplotlib `ax`. Colours are those of Okabe and Ito, or uniform maps."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .._util.errors import SojournError
from .._util.validation import check_array
from ..core.option import Option
from ..core.tabular_option import tabulate_over
from ..envs.suite.grid import MOVES, GridWorld
from ..envs.to_table import domain_of
from .measures import only

__all__ = ["duration_law", "learning_curve", "panels", "policy_map", "value_map"]

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_RESAMPLES = 1000
_MOST_ARROWS = 2500
_MOST_TICKS = 25


def panels(
    columns: int = 1, rows: int = 1, height: float = 3.4, maps: bool = False, **shared: Any
) -> tuple[Figure, Any]:
    """A figure that is as wide as a page, and its axes in a flat list. `maps` packs them."""
    figure = Figure((10, height * rows), layout="compressed" if maps else "constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(label: Any, longest: int = 48) -> str:
    """A user's label as text that Matplotlib will neither typeset nor leave out of a legend."""
    text = " ".join(str(label).split())
    text = (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def style(index: int) -> dict[str, Any]:
    """Lines differ in dashes as well as colour, so they can be told apart in grey."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def learning_curve(
    ax: Axes, rows: pd.DataFrame, x: str, y: str, by: str | None = None, level: float = 0.95
) -> Axes:
    """The mean of `y` over the `seed` column, with a bootstrap band, and a line for each `by`."""
    rng, tail = np.random.default_rng(0), (1 - level) / 2
    groups = rows.groupby(by, sort=False, observed=True) if by else [(None, rows)]
    for index, (name, own) in enumerate(groups):
        table = own.groupby(["seed", x], dropna=False)[y].mean().unstack()
        seen, values = np.isfinite(table.to_numpy(float)), table.to_numpy(float)
        # A point that few seeds reach would show only the lucky ones.
        kept = seen.mean(axis=0) >= 0.9
        at, seen, values = table.columns[kept], seen[:, kept], np.where(seen, values, 0)[:, kept]
        marker = "." if len(at) <= 6 else ""
        label = None if name is None else plain(name)
        ax.plot(
            at, values.sum(axis=0) / seen.sum(axis=0), label=label, marker=marker, **style(index)
        )
        if len(table) > 1 and kept.any():
            weights = rng.multinomial(len(table), np.full(len(table), 1 / len(table)), _RESAMPLES)
            means = (weights @ values) / np.maximum(weights @ seen, 1)
            low, high = np.quantile(means, [tail, 1 - tail], axis=0)
            ax.fill_between(at, low, high, color=style(index)["color"], alpha=0.2, linewidth=0)
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.grid(alpha=0.25)
    if by and len(rows):
        ax.legend(frameon=False, fontsize=9)
    return ax


def log_curves(rows: pd.DataFrame, curves: Sequence[tuple[str, str, str, str]], by: str) -> Figure:
    """A panel for each (measure, column of x, label of x, label of y), with one legend."""
    figure, axes = panels(len(curves))
    for ax, (measure, x, xlabel, ylabel) in zip(axes, curves, strict=True):
        if len(own := only(rows, measure)):
            _log_axes(learning_curve(ax, own, x, "value", by), xlabel, ylabel)
    return one_legend(figure, axes)


def _log_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    """Label the axes, and make them logarithmic if there is anything positive to show."""
    heights = np.concatenate([[0.0], *(np.asarray(line.get_ydata(), float) for line in ax.lines)])
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if (heights > 0).any():
        ax.set(xscale="log", yscale="log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
        if np.divide(*ax.get_ylim()) > 0.01:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def one_legend(figure: Figure, axes: Any) -> Figure:
    """Move the legend that the axes share to below them."""
    handles = {}
    for ax in axes:
        if legend := ax.get_legend():
            legend.remove()
            handles |= dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=5, frameon=False)
    return figure


def value_map(
    ax: Axes,
    env: gym.Env,
    values: Any,
    label: str = "value",
    limits: Any = None,
    signed: bool = False,
) -> Axes:
    """A number for each state: on the map of a gridworld, and as bars for any other environment.

    `signed` centres the colours on 0. Cells whose value is not finite are grey.
    """
    grid = env.unwrapped
    labels = grid.state_labels if isinstance(grid, GridWorld) else domain_of(env).state_labels
    values = check_array("values", values, (len(labels),))
    values = np.where(np.isfinite(values), values, np.nan)
    if not isinstance(grid, GridWorld):
        shown = np.sort(
            np.argsort(-np.abs(np.nan_to_num(values)), kind="stable")[: _MOST_TICKS // 2]
        )
        shown = shown[~np.isnan(values[shown])]
        ax.barh(range(len(shown)), values[shown], color=COLOURS[0])
        ax.set_yticks(range(len(shown)), [plain(labels[state], 40) for state in shown])
        count = np.isfinite(values).sum()
        some = f"\n(largest {len(shown)} of {count:,} states)" if len(shown) < count else ""
        ax.set(xlabel=label + some, ylim=(max(len(shown), 1) - 0.5, -0.5))
        ax.tick_params(labelsize=8)
        ax.locator_params(axis="x", nbins=3)
        return ax
    image = np.full(grid.layout.shape, np.nan)
    image[tuple(grid.cells.T)] = values
    if signed and limits is None:
        limits = np.array([-1, 1]) * (np.abs(np.nan_to_num(values)).max() or 1)
    low, high = (None, None) if limits is None else limits
    ax.imshow(grid.layout == "#", ListedColormap(["#d9d9d9", "#3b4048"]), vmin=0, vmax=1)
    drawn = ax.imshow(image, "RdBu_r" if signed else "viridis", vmin=low, vmax=high)
    ax.figure.colorbar(drawn, ax=ax, label=label, shrink=0.8)
    for mark, marker in (("G", "*"), ("X", "X"), ("S", "s")):
        row, column = np.nonzero(grid.layout == mark)
        size = min(11, 130 / max(grid.layout.shape)) + 1
        ax.plot(
            column,
            row,
            marker,
            ms=size,
            mfc="none" if mark == "S" else "white",
            mec="#E69F00" if mark == "S" else "black",
        )
    ax.set(xlabel="column", ylabel="row")
    ax.locator_params(integer=True)
    return ax


def policy_map(ax: Axes, env: gym.Env, options: Sequence[Option], policy: Any) -> Axes:
    """Each cell's choice as an arrow for its first move: white for one step, orange for longer.

    Draw it over a `value_map`. A map too large for arrows to be seen is left as it is.
    """
    grid = env.unwrapped
    if not isinstance(grid, GridWorld):
        raise SojournError(f"policy_map needs a gridworld environment, not {env}")
    policy = check_array("policy", policy, (len(grid.cells),))
    live = np.isin(grid.layout[tuple(grid.cells.T)], (".", "S")) & (len(policy) <= _MOST_ARROWS)
    for index, option in enumerate(tabulate_over(grid.mdp, options)):
        if (chosen := live & (policy == index)).any():
            action = option.policy if option.policy.ndim == 1 else option.policy.argmax(axis=1)
            down, right = np.array(list(MOVES.values()))[action[chosen]].T
            row, column = grid.cells[chosen].T
            ax.quiver(
                *(column, row, right, down),
                color="white" if option.one_step else COLOURS[4],
                edgecolor="black",
                linewidth=0.4,
                angles="xy",
                pivot="middle",
                units="xy",
                scale=1.5,
                width=0.13,
                headwidth=3.2,
                headlength=2.8,
                headaxislength=2.8,
            )
    return ax


def duration_law(ax: Axes, outcomes: pd.DataFrame, most: int = 6) -> Axes:
    """The chance of having ended in each next state by each duration, for one pair.

    `outcomes` has the columns `next_state`, `duration` and `probability`, as `planners.outcomes`
    gives them. The `most` likeliest next states are drawn.
    """
    ended = outcomes.dropna(subset="next_state").sort_values("duration")
    groups = ended.groupby("next_state", observed=True)
    for index, state in enumerate(groups["probability"].sum().nlargest(most).index):
        chance = groups.get_group(state).groupby("duration")["probability"].sum().cumsum()
        chance = chance.iloc[np.unique(np.linspace(0, len(chance) - 1, 2000).astype(int))]
        times = [0, *chance.index, outcomes["duration"].max()]
        ax.step(
            times,
            [0, *chance, chance.iloc[-1]],
            where="post",
            label=plain(state, 28),
            **style(index),
        )
    if len(ended):
        mass = ended["probability"].cumsum().to_numpy()
        ax.set_xlim(0, 1.05 * ended["duration"].iloc[mass.searchsorted(0.999 * mass[-1])])
        ax.legend(title="next state", frameon=False, fontsize=8, title_fontsize=8)
    ax.set(xlabel="duration (time units)", ylabel="chance of having ended there", ylim=(0, 1.02))
    ax.grid(alpha=0.25)
    return ax
