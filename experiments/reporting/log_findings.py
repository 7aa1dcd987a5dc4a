"""What the report on a log says: its summary, notes and tables."""

import numpy as np
import pandas as pd

from ..._util.labels import labelled
from ...core.trajectories import Rollouts
from ...estimators import AssumptionCheck, Fit
from .log_figures import duration_figure, value_figure
from .report import Findings

CAUSAL_WARNING = (
    "A log supports causal claims only if nothing unrecorded drove the choice of options."
)
_STATES_TOLD = 3
_TESTS_LISTED = 10
_UNSEEN_PAIRS_LISTED = 1000
_VALUE_COLUMNS = (
    "state",
    "option",
    "q",
    "q_low",
    "q_high",
    "best",
    "duration",
    "count",
    "too_little_data",
)


def log_findings(
    data: Rollouts,
    fit: Fit,
    values: pd.DataFrame,
    check: AssumptionCheck,
    level: float,
    min_count: int,
) -> Findings:
    """The findings from a log, its fit, its `value_table` and the check of its assumption."""
    undecided = _undecided_table(values)
    too_little = values.loc[values["too_little_data"]]
    n_unseen = int(np.count_nonzero(data.available)) - len(values)

    notes = _notes(data, values, check)
    columns = [name for name in _VALUE_COLUMNS if name in values]
    tables = {"The value of each option.": values[columns]}
    if len(undecided):
        tables["States in which no option is named best."] = undecided
    if len(too_little) or n_unseen:
        notes.append(
            f"Too little data: {len(too_little):,} pairs have fewer than {min_count} runs or were "
            f"too seldom seen to finish, and {n_unseen:,} were never seen. None of these is named "
            "best."
        )
        parts = too_little[["state", "option", "count", "unresolved"]], _unseen_pairs(fit)
        tables["Pairs with too little data."] = pd.concat([part for part in parts if len(part)])
    if len(check.tests):
        tables["The semi-Markov check, pooled over pairs."] = check.pooled
        tables["Its strongest single results."] = check.tests.head(_TESTS_LISTED)

    figures = {
        "values": (
            value_figure(values),
            "Estimated values in the states with most runs. The best option is in orange.",
        ),
        "durations": (
            duration_figure(fit, values),
            "When and where the commonest pairs end, corrected for censoring (Aalen-Johansen).",
        ),
    }
    return Findings(_summary(data, values, undecided, level), figures, tables, tuple(notes))


def _summary(data: Rollouts, values: pd.DataFrame, undecided: pd.DataFrame, level: float) -> str:
    source = f"From {len(data):,} runs, {data.runs.censored.sum():,} of them censored"
    chosen = values.loc[values["best"]].drop_duplicates("state")
    if chosen.empty:
        return f"{source}, no option is named best.{_why_undecided(undecided)}"
    busiest = chosen.nlargest(_STATES_TOLD, "count")
    choices = "; ".join(
        f"in {state}, {option}"
        for state, option in zip(busiest["state"], busiest["option"], strict=True)
    )
    summary = f"{source}, the best estimated options are: {choices}.{_why_undecided(undecided)}"
    if "q_low" in values:
        summary += _how_clear(values, chosen, level)
    return summary


def _how_clear(values: pd.DataFrame, chosen: pd.DataFrame, level: float) -> str:
    others = values.drop(chosen.index)
    highest_of_others = others.groupby("state", observed=False)["q_high"].max()
    to_beat = highest_of_others.loc[chosen["state"]].to_numpy()
    n_clear = (chosen["q_low"] > to_beat).sum()
    n_with_choice = (~np.isnan(to_beat)).sum()
    return (
        f" In {n_clear} of the {n_with_choice} states with a choice, the best option's "
        f"{level:.0%} interval lies clear above the others."
    )


def _notes(data: Rollouts, values: pd.DataFrame, check: AssumptionCheck) -> list[str]:
    notes = [CAUSAL_WARNING, str(check)]
    if data.unread_columns:
        notes.append(f"These columns were not read: {', '.join(map(str, data.unread_columns))}.")
    if "q_low" not in values:
        notes.append(
            "Values have no intervals, because the range of rewards was not given (--reward-range)."
        )
    if not data.logged_rewards:
        notes.append(
            "The log has no reward, end_reward or reward_rate column, so every reward is 0."
        )
    return notes


def _unseen_pairs(fit: Fit) -> pd.DataFrame:
    """The first of the pairs that were never run. A log offers every option wherever it has one."""
    model = fit.model
    seen = fit.samples.pairs
    enough_states = (len(seen) + _UNSEEN_PAIRS_LISTED) // model.n_options + 1
    states = np.flatnonzero(model.has_option())[:enough_states]
    available = states[:, None] * model.n_options + np.arange(model.n_options)
    unseen = np.setdiff1d(available, seen.index)[:_UNSEEN_PAIRS_LISTED]
    state, option = np.divmod(unseen, model.n_options)
    return pd.DataFrame(
        {
            "state": labelled(state, model.state_labels),
            "option": labelled(option, model.option_labels),
            "count": 0,
        }
    )


def _undecided_table(values: pd.DataFrame) -> pd.DataFrame:
    """The states with no best option and why, those with most runs first."""
    reasons = values.attrs["undecided"]
    runs = values.groupby("state", observed=True)["count"].sum().to_dict()
    rows = [(state, runs[state], reason) for state, reason in reasons.items()]
    table = pd.DataFrame(rows, columns=["state", "runs", "why"])
    return table.sort_values("runs", ascending=False, kind="stable")


def _why_undecided(undecided: pd.DataFrame) -> str:
    told = undecided.head(_STATES_TOLD)
    text = "".join(
        f" In {state}, there is no best: {reason}."
        for state, reason in zip(told["state"], told["why"], strict=True)
    )
    n_more = len(undecided) - len(told)
    return f"{text} Nor is there in {n_more:,} more states." if n_more else text
