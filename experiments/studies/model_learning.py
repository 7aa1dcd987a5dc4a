"""How fast each estimator learns r^o and p^o, and whether its intervals cover."""

from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from ... import estimators
from ..._util.labels import as_index
from .. import plots
from ..measures import MODEL_ERRORS, Row, checkpoints, measured, model_errors, values_of
from ..reporting.report import Findings
from ..study import Setting, Study
from ..task import World, world


class Settings(Setting):
    steps: int = Field(1_000_000, ge=1000, description="primitive steps of the longest rollouts")
    level: float = Field(0.95, ge=0.5, le=0.999, description="the level of the intervals")


def each_seed(setting: Settings, seed: int) -> list[Row]:
    here, rows = world(setting), []
    lasting = here.model.duration > 1 + 1e-9
    pairs = lasting if lasting.any() else here.model.available
    methods = {
        "Monte Carlo": estimators.monte_carlo,
        "certainty equivalence": partial(estimators.certainty_equivalent, options=here.options),
        "γ^E[k]": estimators.expected_duration,
        "discount once": estimators.discount_once,
    }
    if all(option.timeout is None for option in here.options):
        methods["intra-option"] = partial(estimators.intra_option, options=here.options)
    sizes = checkpoints(setting.steps // 100, setting.steps, 5)
    for steps in sizes:
        data = estimators.rollout(here.env, here.options, steps, seed, starts="uniform")
        for name, method in methods.items():
            fit = method(data, gamma=setting.gamma)
            scores = model_errors(here.model, fit.model, pairs)
            if name in _WITH_INTERVALS and steps in (sizes[0], sizes[-1]):
                scores |= _coverage(here, fit, pairs, setting.level)
            rows += measured(scores, estimator=name, steps=steps)
    return rows


_WITH_INTERVALS = ("Monte Carlo", "certainty equivalence")


def _coverage(
    here: World, fit: estimators.Fit, pairs: np.ndarray, level: float
) -> dict[str, float]:
    """The share of intervals that hold the exact value. For p^o, among the exits that were seen."""
    exact, (low, high) = here.model, fit.reward_interval(level)
    frame = fit.to_frame(level).query("not terminated")
    state, option, to = (
        as_index(labels).get_indexer(frame[name])
        for name, labels in zip(
            _KEYS, (exact.state_labels, exact.option_labels, exact.state_labels), strict=True
        )
    )
    truth = exact.transition[state * exact.n_options + option, to]
    inside = (frame["transition_low"] <= truth + 1e-12) & (
        truth <= frame["transition_high"] + 1e-12
    )
    covered = (low <= exact.reward + 1e-12) & (exact.reward <= high + 1e-12)
    return {
        "reward coverage": covered[pairs & (fit.counts > 0)].mean(),
        "transition coverage": inside[pairs[state, option]].mean(),
    }


_KEYS = "state", "option", "next_state"


def findings(setting: Settings, rows: pd.DataFrame) -> Findings:
    means = rows.pivot_table("value", ["estimator", "steps"], "measure", sort=False).reset_index()
    means = means.astype({"steps": int}).rename_axis(columns=None)
    last = means[means["steps"] == setting.steps].set_index("estimator")["transition error"]
    covering = ["reward coverage", "transition coverage"]
    coverage = means.dropna(subset=covering)[["estimator", "steps", *covering]]
    lowest = min(
        np.mean(values_of(rows, name, estimator=e, steps=n))
        for name in covering
        for e, n in coverage[["estimator", "steps"]].to_numpy()
    )
    summary = (
        f"After {setting.steps:,} steps, the mean error in p^o is "
        + ", ".join(f"{error:.2g} for {name}" for name, error in last.sort_values().items())
        + f". The {setting.level:.0%} intervals hold the exact value at least {lowest:.1%} of the "
        "time."
    )
    labels = {**MODEL_ERRORS, "share known": "share of pairs known"}
    curves = [(measure, "steps", "primitive steps", label) for measure, label in labels.items()]
    figure = plots.log_curves(rows, curves, "estimator")
    figure.axes[2].set(yscale="linear", ylim=(0, 1.03))
    caption = (
        "Errors of the options that last more than one step, over the pairs that each estimator "
        "knows. Means over seeds, with 95% bootstrap bands. The two shortcuts share Monte "
        "Carlo's r^o."
    )
    tables = {
        "The share of intervals that hold the exact value.": coverage,
        "Mean errors.": means[["estimator", "steps", *labels]],
    }
    return Findings(summary, {"model-learning": (figure, caption)}, tables)


STUDY = Study(
    "error against steps for every estimator, with interval coverage",
    Settings,
    findings,
    each_seed=each_seed,
    sweep={"seeds": 6},
)
