"""How an error in durations alone propagates into values and decisions."""

import textwrap
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from pydantic import Field

from ... import estimators, planners
from ..._util.errors import SojournError
from ...core.option_model import OptionModel
from ...core.outcome_distribution import OutcomeDistribution
from ...envs import GridWorld
from .. import plots
from ..measures import Row, measured, only, per_state, values_of
from ..reporting.report import Findings
from ..study import Setting, Study
from ..task import World, world
from ._corruption import CORRUPTIONS, Timed

_NEGLIGIBLE = 1e-4


class Settings(Setting):
    gamma: float = Field(0.9, gt=0, lt=1, description="the discount for one primitive step")
    size: float = Field(1.0, gt=0, le=25, description="the size of each error, in steps")
    runs: int = Field(100, ge=2, description="runs of each pair in a finite sample")


@lru_cache(maxsize=2)
def _timed(here: World) -> Timed:
    law, raw = (
        planners.joint_law(here.mdp, here.options, gamma, tol=1e-10) for gamma in (here.gamma, 1)
    )
    return Timed.of(law, raw.reward, here.gamma)


def _model(here: World, law: OutcomeDistribution) -> OptionModel:
    return replace(OptionModel.from_outcomes(law, here.gamma), offered=here.model.available)


def _planned(here: World, model: OptionModel) -> float:
    return here.from_start(planners.solve(model, None).v)


def _decisions(here: World, model: OptionModel) -> dict[str, float]:
    try:
        lost = estimators.regret(here.model, model)
    except SojournError:  # every run of every option in some state was dropped
        return dict.fromkeys(("value error", "regret", "share changed"), np.nan)
    choosing = (here.model.available & ~here.best.optimal).any(axis=1)
    return {
        "value error": _planned(here, model) - here.from_start(here.best.v),
        "regret": here.from_start(lost["regret"]),
        "share changed": lost["changed"].sum() / max(1, np.sum(choosing)),
    }


def once(setting: Settings) -> list[Row]:
    """On the exact joint law, where all error is bias."""
    here = world(setting)
    exact, truth = here.model, here.from_start(here.best.v)
    rows = measured({"exact value": truth})
    for name, corrupt in CORRUPTIONS.items():
        model = _model(here, corrupt(_timed(here), setting.size, None))
        split = estimators.propagate(exact, model, here.best.policy)
        alone = {
            "mis-discounting alone": _planned(here, model.with_rewards(exact.reward)) - truth,
            "mistiming alone": _planned(here, exact.with_rewards(model.reward)) - truth,
        }
        parts = {
            f"policy {part}": here.from_start(split[part]) for part in split if part != "local"
        }
        rows += measured(_decisions(here, model) | alone | parts, corruption=name, data="exact")
        if name == "shift":
            rows += per_state("made", split["local"], exact.state_labels, corruption=name)
            rows += per_state("lands", split["error"], exact.state_labels, corruption=name)
    return rows


def each_seed(setting: Settings, seed: int) -> list[Row]:
    """On a finite sample, which adds variance."""
    here = world(setting)
    sample = _timed(here).sample(setting.runs, np.random.default_rng([seed, 0]))
    laws = {"none": sample.law} | {
        name: corrupt(sample, setting.size, np.random.default_rng([seed, 1]))
        for name, corrupt in CORRUPTIONS.items()
    }
    scores = {name: _decisions(here, _model(here, law)) for name, law in laws.items()}
    return [row for name in laws for row in measured(scores[name], corruption=name, data="sample")]


def findings(setting: Settings, rows: pd.DataFrame) -> Findings:
    sizes, gamma = rows["size"].unique(), setting.gamma
    size = sizes[np.abs(sizes - 1).argmin()]
    truth = values_of(rows, "exact value", gamma=gamma)[0]
    exact = rows.loc[rows["data"] == "exact"]
    at = exact.loc[(exact["gamma"] == gamma) & (exact["size"] == size)]
    table = at.pivot_table("value", "corruption", "measure", sort=False, dropna=False).rename_axis(
        columns=None
    )
    shift, worst = table.loc["shift"], table["regret"].idxmax()
    parts = shift[["policy reward", "policy discount"]].abs()
    mistimed = (
        f", {parts.iloc[0] / parts.sum():.0%} of it by mistiming rewards"
        if parts.sum() > 1e-12
        else ""
    )
    harm = (
        f"Of the errors of that size, the costliest for decisions is {worst}: it changes "
        f"{table.loc[worst, 'share changed']:.0%} of them and loses "
        f"{table.loc[worst, 'regret']:.2g}."
        if table["regret"].max() > _NEGLIGIBLE * abs(truth)
        else f"Through the decisions made, no error of that size costs {_NEGLIGIBLE:.2%} of that "
        "value."
    )
    summary = (
        f"At γ = {gamma:g}, adding {size:g} to each duration moves the value of the start from "
        f"{truth:.4g} to {truth + shift['value error']:.4g}{mistimed}. {harm}"
    )
    where = f"γ = {gamma:g}, size {size:g}"
    figures = {
        "by-size": (
            _by_size(exact.loc[exact["gamma"] == gamma], abs(truth) or 1.0),
            f"Planning with corrupted durations on the exact law, at γ = {gamma:g}. Size x means: "
            "x steps too long (shift); 10x% too long (scale); ±x steps (jitter); visits every 2x "
            "+ 1 steps; a 2x% chance a step of being cut. The last two do not depend on it.",
        ),
        "parts": (
            _parts(table),
            f"The error in the true best policy's value ({where}), split exactly into its parts, "
            "beside the first-order prediction and the bound on its size.",
        ),
        "by-gamma": (
            _by_gamma(rows.loc[rows["size"] == size], gamma),
            f"At size {size:g}. Left: bias on the exact law as γ changes. Right: at γ = "
            f"{gamma:g}, the error from {setting.runs} runs a pair, one dot a seed, beside the "
            "bias.",
        ),
        "made-and-lands": (
            _maps(setting, rows.loc[(rows["gamma"] == gamma) & (rows["size"] == size)]),
            f"For a shift ({where}): the error made at each state's own decision, and the error "
            "that its value ends up with.",
        ),
    }
    columns = ["value error", "mis-discounting alone", "mistiming alone", "regret", "share changed"]
    table = table[columns].mask(table[columns].abs() < 1e-8 * abs(truth), 0.0).reset_index()
    return Findings(
        summary,
        figures,
        {f"On the exact law ({where}), where the start is worth {truth:.4g}.": table},
    )


def _by_size(rows: pd.DataFrame, scale: float) -> plots.Figure:
    figure, axes = plots.panels(3, height=3.9)
    panels = [
        ("value error", scale, "error in the start's value (%)"),
        ("regret", scale, "value lost from the start (%)"),
        ("share changed", 1.0, "decisions changed (%)"),
    ]
    for ax, (measure, whole, label) in zip(axes, panels, strict=True):
        own = only(rows, measure)
        plots.learning_curve(
            ax, own.assign(value=100 * own["value"] / whole), "size", "value", "corruption"
        )
        ax.set(xlabel="size of the error (steps)", ylabel=label)
    axes[0].set_yscale("symlog", linthresh=10)
    axes[0].yaxis.set_major_formatter("{x:g}")
    for ax, least in ((axes[1], 0.1), (axes[2], 5)):
        top = max(ax.get_ylim()[1], least)
        ax.set_ylim(-0.04 * top, top)
    return plots.one_legend(figure, axes)


def _parts(table: pd.DataFrame) -> plots.Figure:
    figure, axes = plots.panels(2, height=3.9, width_ratios=[7, 2])
    names = {"discount": "mis-discounting", "reward": "mistimed rewards", "exit": "distorted exits"}
    halves = table.iloc[:-1], table.iloc[-1:]  # the last is far larger
    for ax, own in zip(axes, halves, strict=True):
        at = np.arange(len(own))
        for index, (part, name) in enumerate(names.items()):
            ax.bar(
                at + 0.22 * (index - 1),
                own[f"policy {part}"],
                0.22,
                label=name,
                color=plots.COLOURS[index],
            )
        ax.plot(at, own["policy error"], "ko", label="measured total")
        ax.plot(
            at,
            own["policy first_order"],
            "x",
            color=plots.COLOURS[4],
            mew=2,
            ms=8,
            label="first order",
        )
        ax.plot(
            at, np.copysign(own["policy bound"], own["policy error"]), "k_", ms=24, label="bound"
        )
        ax.axhline(0, color="black", linewidth=0.6)
        ax.set_xticks(at, [textwrap.fill(str(name), 10) for name in own.index], fontsize=9)
        ax.set(ylabel="error in the start's value", xlim=(-0.6, len(own) - 0.4))
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    return figure


def _by_gamma(rows: pd.DataFrame, gamma: float) -> plots.Figure:
    figure, (left, right) = plots.panels(2, height=4.2)
    bias = only(rows, "value error", data="exact")
    scale = only(rows, "exact value").set_index("gamma")["value"].abs().replace(0, np.nan)
    plots.learning_curve(
        left,
        bias.assign(value=100 * bias["value"] / bias["gamma"].map(scale)),
        "gamma",
        "value",
        "corruption",
    )
    left.set(xlabel="γ", ylabel="error in the start's value (%)")
    left.set_yscale("symlog", linthresh=1)
    left.yaxis.set_major_formatter("{x:g}")
    sampled, bias = (
        only(rows, "value error", data="sample", gamma=gamma),
        bias.loc[bias["gamma"] == gamma],
    )
    names = list(sampled["corruption"].unique())
    for own, marker in (
        (sampled, {"marker": "o", "alpha": 0.5, "label": "sample"}),
        (bias, {"marker": "|", "s": 200, "color": "black", "label": "bias"}),
    ):
        right.scatter(
            100 * own["value"] / scale[gamma], own["corruption"].map(names.index), **marker
        )
    right.set_xscale("symlog", linthresh=10)
    right.xaxis.set_major_formatter("{x:g}")
    right.set(
        xlabel="error in the start's value (%)",
        yticks=range(len(names)),
        yticklabels=names,
        ylim=(len(names) - 0.5, -0.5),
    )
    right.axvline(0, color="black", linewidth=0.6)
    right.legend(frameon=False, fontsize=9)
    return plots.one_legend(figure, [left])


def _maps(setting: Settings, rows: pd.DataFrame) -> plots.Figure:
    here = world(setting)
    grid = isinstance(here.env.unwrapped, GridWorld)
    choosing = here.model.available.sum(axis=1) > 1
    hidden = np.where(choosing | grid | ~choosing.any(), 0, np.nan)
    figure, axes = plots.panels(2, height=3.6, maps=grid)
    for ax, (measure, title) in zip(
        axes, {"made": "Where it is made", "lands": "Where it lands"}.items(), strict=True
    ):
        plots.value_map(
            ax, here.env, values_of(rows, measure) + hidden, "error in value", signed=True
        )
        ax.set_title(title)
    return figure


STUDY = Study(
    "how an error in durations propagates into values and decisions",
    Settings,
    findings,
    once,
    each_seed,
    sweep={
        "env": ["sojourn/FourRooms-v0", "sojourn/Monitoring-v0"],
        "options": "long",
        "gamma": [0.9, 0.95, 0.98],
        "size": [0.5, 1.0, 2.0, 4.0],
        "seeds": 6,
    },
    compared=("gamma", "size"),
)
