"""Every learner against the exact values."""

import numpy as np
import pandas as pd

from ... import planners
from ...core.policy import greedy
from .. import plots
from ..measures import Row, checkpoints, episode_lengths, mean_error, measured, values_of
from ..reporting.report import Findings
from ..study import Study
from ..task import AGENTS, LearnerSetting, make_agent, world


def each_seed(setting: LearnerSetting, seed: int) -> list[Row]:
    here, rows, done = world(setting), [], 0
    usable = [o for o in here.options if setting.agent != "intra-option" or o.timeout is None]
    agent = make_agent(setting, usable, seed)
    for steps in checkpoints(300, setting.steps, 10):
        agent.learn(steps - done)
        done, model, best = steps, here.model, here.best
        if setting.agent == "option-critic" or len(usable) < len(here.options):
            model = planners.option_model(
                here.mdp, getattr(agent, "options", usable), setting.gamma
            )
            best = planners.solve(model, None)
        try:
            reached = here.from_start(planners.evaluate(model, greedy(agent.q), None).v)
        except planners.Divergent:  # undiscounted, a half-learned policy may loop for ever
            reached = np.nan
        scores = {
            "Q error": mean_error(agent.q, best.q),
            "regret": max(here.from_start(here.best.v) - reached, 0),
        }
        rows += measured(scores, steps=steps)
    return [*rows, *(episode_lengths(agent.episodes) if hasattr(agent, "episodes") else ())]


def findings(setting: LearnerSetting, rows: pd.DataFrame) -> Findings:
    table = pd.DataFrame({"agent": rows["agent"].unique()})
    for measure in ("regret", "Q error"):
        found = [
            pd.Series(values_of(rows, measure, agent=a, steps=setting.steps))
            for a in table["agent"]
        ]
        table[measure], table[f"± {measure}"] = [s.mean() for s in found], [s.sem() for s in found]
    ranked, here = table.sort_values("regret"), world(setting)
    (first, least), (last, most) = ranked[["agent", "regret"]].to_numpy()[[0, -1]]
    others = f", and {last} the most, {most:.2g}" if len(table) > 1 else ""
    summary = (
        f"After {setting.steps:,} steps, the greedy policy of {first} loses "
        f"{'the least, ' if others else ''}{least:.2g}{others}. The best possible value of the "
        f"start is {here.from_start(here.best.v):.4g}."
    )
    curves = [
        ("Q error", "steps", "primitive steps", "mean |Q − Q*| over pairs learned"),
        ("regret", "steps", "primitive steps", "value lost from the start"),
        ("steps per episode", "episode", "episode", "primitive steps per episode"),
    ]
    figure = plots.log_curves(rows, curves, "agent")
    caption = (
        "Means over seeds, with 95% bootstrap bands. Q* is that of the options a learner has: "
        "option-critic has its own, and intra-option learning only those without a timeout. Regret "
        "is against the best of the whole set."
    )
    return Findings(
        summary, {"learners": (figure, caption)}, {"At the end: means ± standard errors.": table}
    )


STUDY = Study(
    "every learner against the exact values",
    LearnerSetting,
    findings,
    each_seed=each_seed,
    sweep={"agent": list(AGENTS), "steps": 300_000},
    compared=("agent",),
)
