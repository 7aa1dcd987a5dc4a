"""The best that a set of options can do, against the best that primitive actions can."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ... import options, planners
from ..._util.errors import SojournError
from ...core.option import Option
from ...core.tabular_option import availability, tabulate_over
from .. import plots
from ..measures import Row, checkpoints, measured, only, values_of
from ..reporting.report import Findings
from ..study import Setting, Study
from ..task import World, world

_MOST_SWEEPS = 100_000


def once(setting: Setting) -> list[Row]:
    here = world(setting)
    mdp, given, gamma = here.mdp, here.options, setting.gamma
    actions, tabled = options.primitives(mdp), tabulate_over(mdp, given)
    lasting = [option for option, own in zip(given, tabled, strict=True) if not own.one_step]
    rows = measured(
        {
            "flat": _score(here, actions)["value"],
            "ceiling": here.from_start(here.best.v),
            "interrupted": here.from_start(
                planners.evaluate_interrupted(mdp, given, gamma, here.best.policy, None).v
            ),
            "best interrupted": here.from_start(
                planners.solve_interrupted(mdp, given, gamma, None).v
            ),
        }
    )
    series = {
        "primitives added to the set": (given, actions),
        "options added to primitives": (actions, lasting),
    }
    for name, (base, more) in series.items():
        for count in [0, *(checkpoints(1, len(more), 16) if more else ())]:
            rows += measured(_score(here, base + more[:count]), series=name, added=count)
    may_stop = availability(tabled).any(axis=1)
    for chance in (0.0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0):
        sooner = [
            replace(option, termination=own.termination + (1 - own.termination) * chance * may_stop)
            for option, own in zip(given, tabled, strict=True)
        ]
        rows += measured(_score(here, sooner), series="stopping sooner", extra_beta=chance)
    return rows


def _score(here: World, given: list[Option]) -> dict[str, float]:
    """The best value, and the sweeps that value iteration from 0 needs to get within 1% of it."""
    model = planners.option_model(here.mdp, given, here.gamma)
    best, v = planners.solve(model, None).v, np.zeros(model.n_states)
    live, starts = np.isfinite(best), here.mdp.initial > 0
    near = 0.01 * np.abs(best[starts]).max() + 1e-12
    for sweeps in range(_MOST_SWEEPS):
        if np.abs(v - best)[live].max() <= near:
            return {"value": here.from_start(best), "sweeps": sweeps}
        v = np.where(live, model.backup(v).max(axis=1), 0)
    raise SojournError(f"value iteration needs more than {_MOST_SWEEPS:,} sweeps; lower gamma")


def findings(setting: Setting, rows: pd.DataFrame) -> Findings:
    names = {
        "ceiling": "the options as they are",
        "interrupted": "interrupted, with the same choices",
        "best interrupted": "interrupted, with the best choices",
        "flat": "primitive actions",
    }
    found = {name: values_of(rows, name)[0] for name in names}
    gap, sweeps = (
        found["flat"] - found["ceiling"],
        values_of(rows, "sweeps", series="options added to primitives"),
    )
    summary = (
        f"The options reach {found['ceiling']:.4g} from the start, and primitive actions "
        f"{found['flat']:.4g}."
    )
    if gap > 1e-8 * max(1, abs(found["flat"])):
        summary += (
            f" Interruption wins back {(found['best interrupted'] - found['ceiling']) / gap:.0%} "
            "of the gap."
        )
    summary += (
        f" Adding the options to the primitives takes value iteration from {sweeps[0]:.0f} sweeps "
        f"to {sweeps[-1]:.0f}."
    )
    figure, axes = plots.panels(2, 2, height=2.9, sharey="row")
    for (left, right), measure, label in zip(
        axes.reshape(2, 2),
        ("value", "sweeps"),
        ("best value of the start", "sweeps to within 1%"),
        strict=True,
    ):
        own = only(rows, measure)
        plots.learning_curve(left, own.dropna(subset="added"), "added", "value", "series")
        plots.learning_curve(right, own.dropna(subset="extra_beta"), "extra_beta", "value")
        left.set(xlabel="number added", ylabel=label)
        right.set(xlabel="extra chance of stopping after each step", ylabel="")
        left.locator_params(axis="x", integer=True)
    axes[1].lines[0].set_label("stopping at random")
    for index, name in enumerate(("flat", "best interrupted"), 1):
        axes[1].axhline(found[name], label=names[name], **plots.style(index))
    axes[1].legend(frameon=False, fontsize=9)
    caption = (
        "Left: as choices are added. Right: as β rises. Sweeps are synchronous and start from 0; "
        "they end when every state is within 1% of the start's value of its own."
    )
    table = pd.DataFrame({"choices": names.values(), "value of the start": found.values()})
    return Findings(summary, {"option-ceiling": (figure, caption)}, {"Exact values.": table})


STUDY = Study(
    "the best value under each option set, against the flat optimum",
    Setting,
    findings,
    once,
    sweep={"options": "long", "env_args": {"goal": [9, 9]}},
)
