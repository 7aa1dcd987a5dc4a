"""Learned and estimated values against exact ones, for each set of options."""

import numpy as np
import pandas as pd
from pydantic import Field

from ... import estimators, planners
from ...envs import GridWorld
from .. import plots
from ..measures import (
    MODEL_ERRORS,
    Row,
    checkpoints,
    episode_lengths,
    mean_error,
    measured,
    model_errors,
    only,
    per_state,
    values_of,
)
from ..reporting.report import Findings
from ..study import Study
from ..task import LearnerSetting, make_agent, world


class Settings(LearnerSetting):
    samples: int = Field(400_000, ge=100, description="primitive steps of rollouts for the model")


def each_seed(setting: Settings, seed: int) -> list[Row]:
    here = world(setting)
    agent, rows, done = make_agent(setting, here.options, seed), [], 0
    for steps in checkpoints(100, setting.steps, 16):
        agent.learn(steps - done)
        done, v = steps, np.fmax.reduce(np.where(np.isinf(q := agent.q), np.nan, q), axis=1)
        errors = {
            "start error": abs(here.from_start(v - here.best.v)),
            "value error": mean_error(v, here.best.v),
        }
        rows += measured({**errors, "learned": here.from_start(v)}, steps=steps)
    if hasattr(agent, "episodes"):
        rows += episode_lengths(agent.episodes)
    for steps in checkpoints(setting.samples // 64, setting.samples, 4):
        data = estimators.rollout(here.env, here.options, steps, seed, starts="uniform")
        model = estimators.monte_carlo(data, setting.gamma).model
        rows += measured(model_errors(here.model, model, here.model.available), steps=steps)
        if steps == setting.samples:
            complete = model.known.any(axis=1) == model.available.any(axis=1)
            v = planners.solve(model, None).v if complete.all() else np.full(len(complete), np.nan)
            rows += measured({"estimated": here.from_start(v)}, steps=steps)
    return rows


def once(setting: Settings) -> list[Row]:
    """The exact values, and one learner's over the whole map."""
    here = world(setting)
    anywhere = {} if ":" in setting.agent else {"starts": "uniform"}
    q = make_agent(setting, here.options, setting.seed, **anywhere).learn(4 * setting.steps).q
    ranked = np.where(np.isnan(q), -np.inf, q)
    maps = {
        "exact map": here.best.v,
        "exact choice": here.best.policy,
        "learned map": ranked.max(axis=1),
        "learned choice": np.where(np.isfinite(ranked).any(axis=1), ranked.argmax(axis=1), -1),
    }
    rows = [
        row for name, each in maps.items() for row in per_state(name, each, here.mdp.state_labels)
    ]
    return measured({"exact": here.from_start(here.best.v)}) + rows


def findings(setting: Settings, rows: pd.DataFrame) -> Findings:
    names = list(rows["options"].unique())
    titles = {"standard": "both"} if "hallways" in names else {}
    table = pd.DataFrame([_start_values(setting, rows, name) for name in names])
    table["options"] = table["options"].replace(titles)
    best, worst = (
        table.iloc[place] for place in (table["exact"].argmax(), table["exact"].argmin())
    )
    gaps = {name: (table[name] - table["exact"]).abs().max() for name in ("learned", "estimated")}
    ceiling = (
        f", and {worst['exact']:.4g} with the {worst['options']} set"
        if worst["exact"] < best["exact"] - 1e-9
        else ""
    )
    summary = (
        f"The start is worth {best['exact']:.4g} at best{ceiling}. Averaged over {setting.seeds} "
        f"seeds, learned values are within {gaps['learned']:.2g} of the exact ones after "
        f"{setting.steps:,} steps, and estimated values within {gaps['estimated']:.2g} after "
        f"{setting.samples:,}."
    )
    rows = rows.assign(line=rows["options"].replace(titles))
    curves = [
        ("steps per episode", "episode", "episode", "primitive steps per episode"),
        ("start error", "steps", "primitive steps", "|V − V*| at the start"),
        ("value error", "steps", "primitive steps", "mean |V − V*| in states seen"),
    ]
    learning = plots.log_curves(rows, curves, "line")
    errors = [(name, "steps", "primitive steps of rollouts", y) for name, y in MODEL_ERRORS.items()]
    fitting = plots.log_curves(rows, errors, "line")
    bands = "Lines are means over seeds, with 95% bootstrap bands."
    figures = {
        "learning": (
            learning,
            f"Learning from the start state, against each set's own V*. {bands}",
        ),
        "model-error": (fitting, f"Monte Carlo estimates, over the pairs sampled so far. {bands}"),
        "maps": (
            _maps(setting, rows, names),
            f"Exact values, and one learner's after {4 * setting.steps:,} steps with runs started "
            "anywhere. On a map, an arrow is the first move of the greedy choice: white for a "
            "primitive action, orange for a longer option. The square is the start, the star the "
            "goal.",
        ),
    }
    caption = (
        "The value of the start: means over seeds, ± standard errors. Where several options are "
        "close, the best of their noisy values errs upward."
    )
    return Findings(summary, figures, {caption: table})


def _start_values(setting: Settings, rows: pd.DataFrame, name: str) -> Row:
    row = {"options": name, "exact": values_of(rows, "exact", options=name)[0]}
    for measure, steps in (("learned", setting.steps), ("estimated", setting.samples)):
        values = pd.Series(values_of(rows, measure, options=name, steps=steps))
        row |= {measure: values.mean(), f"± {measure}": values.sem()}
    return row


def _maps(setting: Settings, rows: pd.DataFrame, names: list[str]) -> plots.Figure:
    figure, axes = plots.panels(3, len(names), height=2.8)
    for name, trio in zip(names, axes.reshape(-1, 3), strict=True):
        here = world(setting.model_copy(update={"options": name}))
        title = plots.plain(only(rows, "exact", options=name)["line"].iloc[0])
        maps = {kind: values_of(rows, f"{kind} map", options=name) for kind in ("exact", "learned")}
        limits = np.percentile(maps["exact"][np.isfinite(maps["exact"])], [0, 100])
        for ax, (kind, values) in zip(trio, maps.items(), strict=False):
            plots.value_map(ax, here.env, values, "V", limits).set_title(f"{title}: {kind}")
            if isinstance(here.env.unwrapped, GridWorld):
                plots.policy_map(
                    ax, here.env, here.options, values_of(rows, f"{kind} choice", options=name)
                )
        error = maps["learned"] - np.where(np.isfinite(maps["exact"]), maps["exact"], np.nan)
        plots.value_map(trio[2], here.env, error, "learned − exact", signed=True).set_title(
            f"{title}: error"
        )
    return figure


STUDY = Study(
    "learned and estimated option values against the exact ones",
    Settings,
    findings,
    once,
    each_seed,
    sweep={
        "options": ["primitives", "hallways", "standard"],
        "seeds": 30,
        "env_args": {"goal": [[7, 9], [9, 9]]},
    },
    compared=("options",),
)
