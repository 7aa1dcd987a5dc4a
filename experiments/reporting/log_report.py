"""From a log to a choice: the model, values with intervals, checks on the data, and a report."""

import hashlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ... import estimators
from ..._util.errors import SojournError
from ..._util.labels import labelled
from ..._util.validation import check_count, check_gamma, check_number
from ...core.pairs import Pairs
from ...core.trajectories import Rollouts
from ...estimators import Fit
from ...estimators.choices import verdict
from ...estimators.uncertainty.return_bounds import check_range
from ...estimators.uncertainty.run_resampler import RunEvidence
from .. import plots
from ..running.folder import claimed, inspect_folder
from ..running.sweep import settings_text
from .report import Findings, as_text, csv_bytes, report_files

CAUSAL_WARNING = (
    "A log supports causal claims only if nothing unrecorded drove the choice of options."
)
_FILES = "model.csv", "values.csv", "assumption.csv", "report.html"
_PAIRS_DRAWN, _LAWS_DRAWN = 24, 6
_REASONS_TOLD = 3


def estimate(
    log: str | PathLike[str] | pd.DataFrame,
    gamma: float,
    out: str | PathLike[str] | None = None,
    *,
    reward_range: Any = None,
    value_range: Any = None,
    level: float = 0.95,
    min_count: int = 30,
    unknown: float | None = None,
    verbose: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """Fit a log, and return the value of each state and option. `reading` is for `read_log`.

    With `out`, also write the model, the values, the check of the assumption and a report there.
    `reward_range` or `value_range` allows intervals on values. A pair with fewer than `min_count`
    runs is marked as having too little data, and is never the `best`. `unknown` values the states
    that no run leaves. `attrs["undecided"]` says, for each state with no best option, why.
    """
    given = {"gamma": check_gamma(gamma), "level": check_number("level", level, 0.01, 0.999)}
    given |= {"reward_range": reward_range, "value_range": value_range, "unknown": unknown}
    given |= {"min_count": check_count("min_count", min_count), **reading}
    identity = {"command": "estimate", "settings": given, "log": _digest(log)}
    if out is not None:
        inspect_folder(Path(out), identity, *_FILES)

    data = estimators.read_log(log, **reading)
    fit = estimators.monte_carlo(data, gamma, reward_range)
    values = _values(fit, unknown, level, min_count, value_range)
    if out is None and not verbose:
        return values
    check = estimators.check_semi_markov(data)
    cases = {"": _findings(data, fit, values, check, level, min_count)}
    if out is not None:
        tables = fit.to_frame(level), values, check.tests
        files = dict(zip(_FILES, map(csv_bytes, tables), strict=False))
        files |= report_files(f"Estimates from {_title(log)}", cases, settings_text(given))
        with claimed(Path(out), identity, *files) as folder:
            folder.write(files)
    if verbose:
        print(as_text(cases))
    return values


def _digest(log: object) -> str:
    if isinstance(log, pd.DataFrame):
        cells = pd.util.hash_pandas_object(log, index=False).to_numpy()
        return hashlib.sha256(repr(log.dtypes.to_dict()).encode() + cells.tobytes()).hexdigest()
    if not isinstance(log, str | PathLike):
        raise SojournError(f"a log is a path or a DataFrame, not a {type(log).__name__}")
    try:
        with Path(log).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SojournError(f"cannot read {log}: {error.strerror}") from None


def _title(log: str | PathLike[str] | pd.DataFrame) -> str:
    return "a table" if isinstance(log, pd.DataFrame) else Path(log).name


def _values(fit: Fit, unknown: Any, level: float, min_count: int, value_range: Any) -> pd.DataFrame:
    model, known = fit.model, fit.model.known_pairs.pairs
    ceiling = np.inf if value_range is None else check_range("value_range", value_range)[1]
    found = verdict(model, known.column(fit.counts), min_count, unknown, ceiling)
    seen = Pairs.of_mask(fit.counts > 0)  # a pair that was never seen has nothing to show
    at, row = (seen.state, seen.option), known.rows_of(seen.index)
    q = np.append(found.q, np.nan)[row]
    frame = pd.DataFrame(
        {
            "state": labelled(seen.state, model.state_labels),
            "option": labelled(seen.option, model.option_labels),
            "q": q,
        }
    )
    frame.attrs["undecided"] = {
        model.state_labels[state]: reason for state, reason in found.undecided.items()
    }
    if fit.extremes is not None or value_range is not None:
        low, high = fit.q_interval(level, value_range=value_range)
        # The interval is for the best of all options, and q leaves out those with too few runs.
        frame["q_low"], frame["q_high"] = np.fmin(low[at], q), np.fmax(high[at], q)
    frame = frame.assign(
        best=np.append(found.best, False)[row], v=found.v[seen.state], reward=model.reward[at]
    )
    if fit.extremes is not None:
        frame["reward_low"], frame["reward_high"] = (
            side[at] for side in fit.reward_interval(level)
        )
    return frame.assign(
        duration=model.duration[at],
        count=fit.counts[at],
        unresolved=fit.unresolved[at],
        too_little_data=((fit.counts < min_count) | ~model.known)[at],
    )


def _findings(
    data: Rollouts, fit: Fit, values: pd.DataFrame, check: Any, level: float, min_count: int
) -> Findings:
    chosen = values.loc[values["best"]].drop_duplicates("state")
    busiest = chosen.nlargest(3, "count")
    picks = "; ".join(f"in {row['state']}, {row['option']}" for _, row in busiest.iterrows())
    summary = f"From {len(data):,} runs, {data.runs.censored.sum():,} of them censored"
    summary += (
        f", the best estimated options are: {picks}." if picks else ", no option is named best."
    )
    undecided = _undecided_table(values)
    summary += _why_undecided(undecided)
    notes = [CAUSAL_WARNING, str(check)]
    if data.unread_columns:
        notes.append(f"These columns were not read: {', '.join(map(str, data.unread_columns))}.")
    if "q_low" in values and picks:
        rivals = values.drop(chosen.index).groupby("state", observed=False)["q_high"].max()
        rival = rivals.loc[chosen["state"]].to_numpy()
        summary += (
            f" In {(chosen['q_low'] > rival).sum()} of the {(~np.isnan(rival)).sum()} states with "
            f"a choice, the best option's {level:.0%} interval lies clear above the others."
        )
    if "q_low" not in values:
        notes.append(
            "Values have no intervals, because the range of rewards was not given (--reward-range)."
        )
    if not data.logged_rewards:
        notes.append(
            "The log has no reward, end_reward or reward_rate column, so every reward is 0."
        )
    thin, unseen = values.loc[values["too_little_data"]], fit.model.available & (fit.counts == 0)
    if len(thin) or unseen.any():
        notes.append(
            f"Too little data: {len(thin):,} pairs have fewer than {min_count} runs or were too "
            f"seldom seen to finish, and {unseen.sum():,} were never seen. None of these "
            "is named best."
        )
    columns = [
        "state",
        "option",
        "q",
        "q_low",
        "q_high",
        "best",
        "duration",
        "count",
        "too_little_data",
    ]
    tables = {"The value of each option.": values[[name for name in columns if name in values]]}
    if len(undecided):
        tables["States in which no option is named best."] = undecided
    if len(thin) or unseen.any():
        state, option = (each[:1000] for each in np.nonzero(unseen))
        never = {
            "state": labelled(state, data.state_labels),
            "option": labelled(option, data.option_labels),
        }
        parts = (
            thin[["state", "option", "count", "unresolved"]],
            pd.DataFrame(never).assign(count=0),
        )
        tables["Pairs with too little data."] = pd.concat([part for part in parts if len(part)])
    if len(check.tests):
        tables["The semi-Markov check, pooled over pairs."] = check.pooled
        tables["Its strongest single results."] = check.tests.head(10)
    figures = {
        "values": (
            _value_figure(values),
            "Estimated values in the states with most runs. The best option is in orange.",
        ),
        "durations": (
            _duration_figure(fit, values),
            "When and where the commonest pairs end, corrected for censoring (Aalen-Johansen).",
        ),
    }
    return Findings(summary, figures, tables, tuple(notes))


def _undecided_table(values: pd.DataFrame) -> pd.DataFrame:
    """The states with no best option and why, those with most runs first."""
    reasons = values.attrs["undecided"]
    runs = values.groupby("state", observed=True)["count"].sum().to_dict()
    rows = [(state, runs[state], reason) for state, reason in reasons.items()]
    table = pd.DataFrame(rows, columns=["state", "runs", "why"])
    return table.sort_values("runs", ascending=False, kind="stable")


def _why_undecided(undecided: pd.DataFrame) -> str:
    told = undecided.head(_REASONS_TOLD)
    text = "".join(
        f" In {state}, there is no best: {reason}."
        for state, reason in zip(told["state"], told["why"], strict=True)
    )
    n_more = len(undecided) - len(told)
    return f"{text} Nor is there in {n_more:,} more states." if n_more else text


def _name(row: Any) -> str:
    return f"{plots.plain(row['state'], 24)}: {plots.plain(row['option'], 24)}"


def _value_figure(values: pd.DataFrame) -> plots.Figure:
    runs = values.groupby("state", observed=True)["count"].transform("sum")
    shown = values.loc[np.sort(np.argsort(-runs.to_numpy(), kind="stable")[:_PAIRS_DRAWN])]
    figure, (ax,) = plots.panels(height=1 + 0.3 * len(shown))
    at, colours = np.arange(len(shown)), np.where(shown["best"], plots.COLOURS[1], plots.COLOURS[0])
    if "q_low" in shown:
        ax.hlines(at, shown["q_low"], shown["q_high"], colors=colours)
    ax.scatter(shown["q"], at, c=colours)
    ax.set_yticks(at, [_name(row) for _, row in shown.iterrows()])
    ax.set(xlabel="value Q (discounted reward)", ylim=(len(shown) - 0.5, -0.5))
    ax.grid(axis="x", alpha=0.25)
    return figure


def _duration_figure(fit: Fit, values: pd.DataFrame) -> plots.Figure:
    assert isinstance(fit.evidence, RunEvidence)
    law, shown = fit.evidence.law, values.nlargest(_LAWS_DRAWN, "count").sort_index()
    columns = len(shown) if len(shown) <= 3 else (len(shown) + 1) // 2
    figure, axes = plots.panels(columns, -(-len(shown) // columns), height=3.1)
    for ax in axes[len(shown) :]:
        ax.remove()
    for ax, (_, row) in zip(axes, shown.iterrows(), strict=False):
        state, option = law.state_labels.index(row["state"]), law.option_labels.index(row["option"])
        own = np.flatnonzero((law.state == state) & (law.option == option))
        end = np.where(
            law.terminated[own] & (law.next_state[own] < 0), law.shape[0], law.next_state[own]
        )
        ends = labelled(end, [*law.state_labels, _THE_END])
        outcomes = {
            "next_state": ends,
            "duration": law.duration[own],
            "probability": law.probability[own],
        }
        plots.duration_law(ax, pd.DataFrame(outcomes)).set_title(_name(row), fontsize=10)
    return figure


_THE_END = " end of the episode"  # labels are stripped, so this one cannot clash
