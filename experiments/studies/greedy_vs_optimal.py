"""Where the rule that looks one decision ahead differs from backward induction, and its loss."""

import numpy as np
import pandas as pd
from pydantic import Field

from ... import planners
from .. import plots
from ..measures import Row, measured, only, values_of
from ..reporting.report import Findings
from ..study import Setting, Study
from ..task import world

_STATES_SHOWN = 3  # at each stage


class Settings(Setting):
    horizon: int | None = Field(
        None, ge=1, description="steps; by default the environment's, or 20"
    )


def once(setting: Settings) -> list[Row]:
    """The loss splits exactly by stage: it is the sum of V − Q over the greedy rule's choices."""
    here = world(setting)
    horizon = setting.horizon or getattr(here.env.unwrapped, "horizon", 20)
    best = planners.solve_horizon(here.mdp, here.options, horizon, setting.gamma)
    rule, states, layer = best.greedy_policy, np.arange(here.mdp.n_states), best.layers[0]
    values = {"optimal": best.v[0], "greedy": best.evaluate(rule)[0]}
    rows = measured({name: here.from_start(v) for name, v in values.items()})
    reach = np.pad(here.mdp.initial, (0, layer.moves.shape[1] - len(states)))  # discounted
    for stage, choice in enumerate(rule):
        deciding = reach[states] * (choice >= 0)
        differs = (deciding > 0) & ~best.optimal[stage, states, choice]
        loss = np.zeros(len(states))
        loss[differs] = deciding[differs] * (
            best.v[stage, differs] - best.q[stage, differs, choice[differs]]
        )
        share = deciding[differs].sum() / deciding.sum() if deciding.any() else np.nan
        rows += measured({"loss": loss.sum(), "share differing": share}, stage=stage + 1)
        for state in np.argsort(-loss, kind="stable")[: min(_STATES_SHOWN, differs.sum())]:
            rows += measured(
                {"loss in state": loss[state]},
                stage=stage + 1,
                state=str(layer.states[state]),
                greedy_choice=str(layer.options[choice[state]]),
                best_choice=str(layer.options[best.policy[stage, state]]),
            )
        running = layer.node >= len(states)
        taken = running | (layer.option == choice[np.where(running, 0, layer.node)])
        reach = (reach[layer.node] * taken) @ layer.moves
    return rows


def findings(setting: Settings, rows: pd.DataFrame) -> Findings:
    optimal, greedy, loss = (values_of(rows, name) for name in ("optimal", "greedy", "loss"))
    summary = (
        f"Over {len(loss)} stages the greedy rule earns {greedy[0]:.4g}, and the best regime "
        f"{optimal[0]:.4g}."
    )
    if loss.any():
        summary += (
            f" It loses most at stage {loss.argmax() + 1}: {loss.max() / loss.sum():.0%} of the "
            "gap."
        )
    figure, axes = plots.panels(2)
    labels = {
        "share differing": "share of decisions that are not optimal",
        "loss": "value lost at the stage",
    }
    for ax, (measure, label) in zip(axes, labels.items(), strict=True):
        ax.bar(np.arange(len(loss)) + 1, values_of(rows, measure), color=plots.COLOURS[0])
        ax.set(xlabel="stage", ylabel=label)
        ax.locator_params(axis="x", integer=True)
    caption = (
        "Among those who follow the greedy rule, which takes the first of the choices that earn "
        "most before the next decision. The losses add up to the whole gap."
    )
    columns = ["stage", "state", "greedy_choice", "best_choice", "value"]
    worst = only(rows, "loss in state").reindex(columns=columns).nlargest(10, "value")
    tables = {
        "The decisions that cost most.": worst.astype({"stage": int}).rename(
            columns={"value": "loss"}
        )
    }
    return Findings(summary, {"greedy-vs-optimal": (figure, caption)}, tables if len(worst) else {})


STUDY = Study(
    "where the greedy rule differs from backward induction, and what it loses",
    Settings,
    findings,
    once,
    sweep={
        "env": ["sojourn/Dosing-v0", "sojourn/Sepsis-v0"],
        "options": "primitives",
        "gamma": 1.0,
    },
)
