"""How an error in durations alone propagates into values and decisions."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from pydantic import Field

from ... import estimators, planners
from ..._util.errors import SojournError
from ...core.option_model import OptionModel
from ...core.outcome_distribution import OutcomeDistribution
from ..measures import Row, measured, per_state, rows_where, values_of
from ..reporting.report import Findings
from ..study import Setting, Study
from ..task import Task, task_of
from . import _duration_error_figures as figures
from ._corruption import CORRUPTIONS, TimedOutcomes

_UNFINISHED_MASS = 1e-10  # an option is followed until no more than this is still running
# As shares of the start's value: a loss that is not worth naming, and an error that is shown as 0.
_NEGLIGIBLE = 1e-4
_ROUNDING = 1e-8
_TABLE_COLUMNS = [
    "value error",
    "mis-discounting alone",
    "mistiming alone",
    "regret",
    "share changed",
]


class Settings(Setting):
    gamma: float = Field(0.9, gt=0, lt=1, description="the discount for one primitive step")
    size: float = Field(1.0, gt=0, le=25, description="the size of each error, in steps")
    runs: int = Field(100, ge=2, description="runs of each pair in a finite sample")


def once(setting: Settings) -> list[Row]:
    """On the exact joint distribution, where all error is bias."""
    task = task_of(setting)
    exact = task.model
    rows = measured({"exact value": task.optimal_start_value})
    for name, corrupt in CORRUPTIONS.items():
        model = _model(task, corrupt(_true_outcomes(task), setting.size, None))
        scores = _planning_scores(task, model)
        scores["mis-discounting alone"] = _value_error(task, model.with_rewards(exact.reward))
        scores["mistiming alone"] = _value_error(task, exact.with_rewards(model.reward))
        parts = estimators.propagate(exact, model, task.best.policy)
        for part in parts.columns.drop("local"):
            scores[f"policy {part}"] = task.from_start(parts[part])
        rows += measured(scores, corruption=name, data="exact")
        if name == "shift":
            rows += per_state("made", parts["local"], exact.state_labels, corruption=name)
            rows += per_state("lands", parts["error"], exact.state_labels, corruption=name)
    return rows


def each_seed(setting: Settings, seed: int) -> list[Row]:
    """On a finite sample, which adds variance."""
    task = task_of(setting)
    sample = _true_outcomes(task).sample(setting.runs, np.random.default_rng([seed, 0]))
    scores = _planning_scores(task, _model(task, sample.outcomes))
    rows = measured(scores, corruption="none", data="sample")
    for name, corrupt in CORRUPTIONS.items():
        rng = np.random.default_rng([seed, 1])  # anew, so that all three handle the same cuts
        scores = _planning_scores(task, _model(task, corrupt(sample, setting.size, rng)))
        rows += measured(scores, corruption=name, data="sample")
    return rows


@lru_cache(maxsize=2)
def _true_outcomes(task: Task) -> TimedOutcomes:
    discounted = planners.joint_law(task.mdp, task.options, task.gamma, tol=_UNFINISHED_MASS)
    undiscounted = planners.joint_law(task.mdp, task.options, 1, tol=_UNFINISHED_MASS)
    return TimedOutcomes.of(discounted, undiscounted.reward, task.gamma)


def _model(task: Task, outcomes: OutcomeDistribution) -> OptionModel:
    """A pair that is left with no outcomes is still on offer, and so counts as unknown."""
    return replace(OptionModel.from_outcomes(outcomes, task.gamma), offered=task.model.available)


def _value_error(task: Task, model: OptionModel) -> float:
    """What planning with `model` says that the start is worth, less the truth."""
    return task.from_start(planners.solve(model, tol=None).v) - task.optimal_start_value


def _planning_scores(task: Task, model: OptionModel) -> dict[str, float]:
    """What goes wrong in planning with `model`."""
    try:
        by_state = estimators.regret(task.model, model)
    except SojournError:  # every run of every option in some state was dropped
        return {"value error": np.nan, "regret": np.nan, "share changed": np.nan}
    can_choose_wrongly = (task.model.available & ~task.best.optimal).any(axis=1)
    return {
        "value error": _value_error(task, model),
        "regret": task.from_start(by_state["regret"]),
        "share changed": by_state["changed"].sum() / max(1, np.count_nonzero(can_choose_wrongly)),
    }


def findings(setting: Settings, rows: pd.DataFrame) -> Findings:
    """Told at the first γ of the sweep, and at the size nearest to one step."""
    gamma = setting.gamma
    sizes = rows["size"].unique()
    size = sizes[np.abs(sizes - 1).argmin()]
    truth = values_of(rows, "exact value", gamma=gamma)[0]
    by_corruption = (
        rows_where(rows, data="exact", gamma=gamma, size=size)
        .pivot_table("value", index="corruption", columns="measure", sort=False, dropna=False)
        .rename_axis(columns=None)
    )
    summary = (
        f"At γ = {gamma:g}, adding {size:g} to each duration {_shift_effect(by_corruption, truth)}."
        f" {_costliest(by_corruption, truth)}"
    )
    where = f"γ = {gamma:g}, size {size:g}"
    captioned = {
        "by-size": (
            figures.by_size(rows_where(rows, data="exact", gamma=gamma), abs(truth) or 1.0),
            f"Planning with corrupted durations on the exact distribution, at γ = {gamma:g}. Size "
            "x means: x steps too long (shift); 10x% too long (scale); ±x steps (jitter); visits "
            "every 2x + 1 steps; a 2x% probability a step of being cut. The last two do not depend "
            "on it.",
        ),
        "parts": (
            figures.parts(by_corruption),
            f"The error in the true best policy's value ({where}), split exactly into its parts, "
            "beside the first-order prediction and the bound on its size.",
        ),
        "by-gamma": (
            figures.by_gamma(rows_where(rows, size=size), gamma),
            f"At size {size:g}. Left: bias on the exact distribution as γ changes. Right: at γ = "
            f"{gamma:g}, the error from {setting.runs} runs a pair, one dot a seed, beside the "
            "bias.",
        ),
        "made-and-lands": (
            figures.made_and_lands(task_of(setting), rows_where(rows, gamma=gamma, size=size)),
            f"For a shift ({where}): the error made at each state's own decision, and the error "
            "that its value ends up with.",
        ),
    }
    shown = by_corruption[_TABLE_COLUMNS]
    table = shown.mask(shown.abs() < _ROUNDING * abs(truth), 0.0).reset_index()
    caption = f"On the exact distribution ({where}), where the start is worth {truth:.4g}."
    return Findings(summary, captioned, {caption: table})


def _shift_effect(by_corruption: pd.DataFrame, truth: float) -> str:
    shifted = truth + by_corruption["value error"]["shift"]
    text = f"moves the value of the start from {truth:.4g} to {shifted:.4g}"
    mistiming = abs(by_corruption["policy reward"]["shift"])
    total = mistiming + abs(by_corruption["policy discount"]["shift"])
    if total > 1e-12:  # a share of rounding errors would mean nothing
        text += f", {mistiming / total:.0%} of it by mistiming rewards"
    return text


def _costliest(by_corruption: pd.DataFrame, truth: float) -> str:
    regret = by_corruption["regret"]
    if regret.max() <= _NEGLIGIBLE * abs(truth):
        return (
            f"Through the decisions made, no error of that size costs {_NEGLIGIBLE:.2%} of that "
            "value."
        )
    worst = str(regret.idxmax())
    return (
        f"Of the errors of that size, the costliest for decisions is {worst}: it changes "
        f"{by_corruption['share changed'][worst]:.0%} of them and loses {regret[worst]:.2g}."
    )


STUDY = Study(
    summary="how an error in durations propagates into values and decisions",
    setting=Settings,
    findings=findings,
    once=once,
    each_seed=each_seed,
    sweep={
        "env": ["sojourn/FourRooms-v0", "sojourn/Monitoring-v0"],
        "options": "long",
        "gamma": [0.9, 0.95, 0.98],
        "size": [0.5, 1.0, 2.0, 4.0],
        "seeds": 6,
    },
    compared=("gamma", "size"),
)
