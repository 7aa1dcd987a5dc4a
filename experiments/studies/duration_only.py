"""Vary only the duration k:  Q(k) = rate · (1 − γ^k)/(1 − γ) + γ^k · E[V(exit)].

Exits and the values that follow are the exact ones. The rate is what the option earns per step.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from pydantic import Field

from ... import planners
from ..._util.errors import SojournError
from ..._util.labels import position
from ...equations.planning import discounted_time
from .. import plots
from ..measures import Row, checkpoints, measured, only, values_of
from ..reporting.report import Findings
from ..study import Setting, Study
from ..task import world

_OPTIONS_SHOWN = 4


class Settings(Setting):
    gamma: float = Field(0.98, gt=0, lt=1, description="the discount for one primitive step")
    longest: int = Field(52, ge=2, description="the longest duration to try, in steps")
    state: str | None = Field(None, description="the state to draw; by default the likeliest start")


def once(setting: Settings) -> list[Row]:
    here, gamma = world(setting), setting.gamma
    model, open_ = here.model, here.model.available
    clock = replace(here.mdp, reward=np.ones(here.mdp.feasible.shape), listed_reward=None)
    time = np.where(open_, planners.option_model(clock, here.options, gamma).reward, np.nan)
    rate = model.reward / time
    follows = (model.exit @ np.where(np.isfinite(here.best.v), here.best.v, 0)).reshape(rate.shape)
    labels = list(map(str, model.state_labels))
    state = (
        here.mdp.initial.argmax()
        if setting.state is None
        else position("state", labels, setting.state)
    )
    # The best option, and others spread down the ranking.
    ranked = np.argsort(-here.best.q[state], kind="stable")[: open_[state].sum()]
    shown = ranked[np.unique(np.linspace(0, len(ranked) - 1, _OPTIONS_SHOWN).astype(int))]
    choosing = (open_.sum(axis=1) > 1) & (model.ending < 1).any(axis=1)
    rising = (rate > (1 - gamma) * follows + 1e-12)[open_ & choosing[:, None]]
    if not choosing.any():
        raise SojournError("no state offers a choice between options")
    rows = measured({"share rising": rising.mean()})
    for k in checkpoints(1, setting.longest, 40):
        terms = {
            "reward": rate * discounted_time(np.array(k), gamma),
            "continuation": gamma**k * follows,
        }
        terms["total"] = terms["reward"] + terms["continuation"]
        top = {
            name: _highest(np.where(open_, term, -np.inf)[choosing]) for name, term in terms.items()
        }
        agree = {
            f"ranked by {name}": (top[name] & top["total"]).any(axis=1).mean()
            for name in ("reward", "continuation")
        }
        rows += measured(agree, duration=k)
        for option in shown:
            at = {name: term[state, option] for name, term in terms.items()}
            rows += measured(
                at, duration=k, state=labels[state], option=str(model.option_labels[option])
            )
    return rows


def _highest(values: np.ndarray) -> np.ndarray:
    return np.isclose(values, values.max(axis=1, keepdims=True), rtol=1e-9, atol=0)


def findings(setting: Settings, rows: pd.DataFrame) -> Findings:
    reward, onward = (values_of(rows, f"ranked by {name}") for name in ("reward", "continuation"))
    summary = (
        f"A longer duration always shrinks the continuation term toward 0; it raises the total for "
        f"{values_of(rows, 'share rising')[0]:.0%} of the choices. At k = 1 the best option is the "
        f"one with the best continuation in {onward[0]:.0%} of states and the best reward in "
        f"{reward[0]:.0%}; at k = {setting.longest} those shares are {onward[-1]:.0%} and "
        f"{reward[-1]:.0%}."
    )
    terms, axes = plots.panels(3)
    for ax, name in zip(axes, ("reward", "continuation", "total"), strict=True):
        plots.learning_curve(ax, only(rows, name), "duration", "value", "option")
        ax.set(xlabel="duration k (steps)", ylabel="total Q" if name == "total" else f"{name} term")
    plots.one_legend(terms, axes)
    ranking, (ax,) = plots.panels(height=2.8)
    plots.learning_curve(
        ax, rows.loc[rows["measure"].str.startswith("ranked")], "duration", "value", "measure"
    )
    ax.set(xlabel="duration k (steps)", ylabel="share of states", ylim=(0, 1.03))
    figures = {
        "terms": (
            terms,
            f"In state {only(rows, 'total')['state'].iloc[0]}, with exits and later values held "
            "fixed.",
        ),
        "ranking": (
            ranking,
            "How often one term alone picks the best option, when every option lasts k steps.",
        ),
    }
    return Findings(summary, figures)


STUDY = Study(
    "hold exits and later values fixed, and vary only the duration",
    Settings,
    findings,
    once,
    sweep={"env": "sojourn/Monitoring-v0"},
)
