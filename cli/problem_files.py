"""Small problems written as TOML, solved and explained."""

from os import PathLike
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from .._util.errors import SojournError, listed, unknown_name
from ..core.option_model import OptionModel
from ..experiments.config import Schema, checked, read_toml
from ..experiments.reporting.report import text_table
from ..planners import HorizonSolution, Stage, solve, solve_stages

Probability = Annotated[float, Field(ge=0, le=1)]


def _certain(given: Any) -> Any:
    return {given: 1.0} if isinstance(given, str) else given


class _Action(Schema):
    reward: float = 0.0
    next: Annotated[dict[str, Probability], BeforeValidator(_certain)]


class _Stage(Schema):
    name: str | None = None
    states: dict[str, dict[str, _Action]] = Field(min_length=1)


class _Outcome(Schema):
    next: str | None = None
    duration: float = Field(gt=0)
    reward: float = 0.0
    probability: Probability = 1.0
    terminated: bool = False


class _Problem(Schema):
    stage: list[_Stage] = Field([])
    terminal_reward: dict[str, float] = Field({})
    gamma: float | None = Field(None, ge=0, le=1)
    options: dict[str, dict[str, Annotated[list[_Outcome], Field(min_length=1)]]] = Field({})
    values: dict[str, float] = Field({})


def explain(path: str | PathLike[str]) -> str:
    """The solution of a problem file, as text."""
    problem = checked(_Problem, read_toml(path))
    staged, kind = {"stage", "terminal_reward"}, problem.model_fields_set
    if kind == staged:
        return _explain_stages(problem)
    if {"gamma", "options"} <= kind and not kind & staged:
        return _explain_options(problem)
    raise SojournError(
        "a problem has either stage and terminal_reward, or gamma, options and perhaps values; "
        f"{path} has {listed(sorted(kind)) or 'nothing'}"
    )


def _explain_stages(problem: _Problem) -> str:
    stages = [
        Stage(
            {
                state: {name: (action.reward, action.next) for name, action in actions.items()}
                for state, actions in stage.states.items()
            },
            stage.name,
        )
        for stage in problem.stage
    ]
    best = solve_stages(stages, problem.terminal_reward)
    return f"{text_table(best.to_frame())}\n\n" + "\n".join(_stage_verdicts(best))


def _stage_verdicts(best: HorizonSolution) -> list[str]:
    first, greedy, lines = best.layers[0], best.evaluate(best.greedy_policy)[0], []
    for index, state in enumerate(first.states):
        ties = " or ".join(
            str(first.options[int(i)]) for i in np.flatnonzero(best.optimal[0][index])
        )
        pick, loss = first.options[best.greedy_policy[0][index]], best.v[0][index] - greedy[index]
        result = f"loses {loss:.6g} in all" if loss > 2 * best.error_bound else "loses nothing"
        lines.append(
            f"From {state}, the best is {ties}, worth {best.v[0][index]:.6g}. The greedy rule "
            f"picks {pick} and {result}."
        )
    return lines


def _explain_options(problem: _Problem) -> str:
    assert problem.gamma is not None
    frame = _outcomes(problem)
    model = OptionModel.from_outcomes(frame, problem.gamma)
    known = model.known_pairs
    discounted_once = known.with_transition(known.exit._replace(scale=model.gamma), model.gamma)
    once = model.knowing(discounted_once)
    values = {state: v for state, v in problem.values.items() if state in model.state_labels}
    right, wrong = (solve(each, None, values) for each in (model, once))
    at = np.nonzero(model.available)
    table = right.to_frame().drop(columns=["q", "v"])
    table = table.assign(
        duration=model.duration[at],
        reward=model.reward[at],
        continuation=right.q[at] - model.reward[at],
        total=right.q[at],
        optimal=right.optimal[at],
        **{"discounted once": wrong.q[at], "optimal if so": wrong.optimal[at]},
    )
    verdicts = [_ranking(state, own) for state, own in table.groupby("state", observed=True)]
    return f"{text_table(table)}\n\n" + "\n".join(verdicts)


def _outcomes(problem: _Problem) -> pd.DataFrame:
    rows, states = [], [*problem.options, *problem.values]
    for state, options in problem.options.items():
        if state in problem.values or not options:
            raise SojournError(f"options.{state}: a state needs either options or a value")
        for option, outcomes in options.items():
            for number, outcome in enumerate(outcomes, 1):
                path = f"options.{state}.{option}[{number}].next"
                if outcome.next is None and not outcome.terminated:
                    raise SojournError(f"{path}: this key is missing, and terminated is not true")
                if outcome.next not in states and not outcome.terminated:
                    raise SojournError(f"{path}: {unknown_name('state', outcome.next, states)}")
                rows.append({"state": state, "option": option, **outcome.model_dump()})
    return pd.DataFrame(rows).rename(columns={"next": "next_state"})


def _ranking(state: Any, options: pd.DataFrame) -> str:
    best, others = options.loc[options["optimal"]], options.loc[~options["optimal"]]
    names, first = " or ".join(map(str, best["option"])), best.iloc[0]
    text = f"In {state}, the best is {names}, worth {first['total']:.6g}."
    if len(others):
        second = others.iloc[int(others["total"].argmax())]
        lead = {term: first[term] - second[term] for term in ("reward", "continuation")}
        decides, other = sorted(lead, key=lead.__getitem__, reverse=True)
        text += (
            f" The {decides} term decides: against {second['option']} it is {lead[decides]:+.6g}, "
            f"and the {other} term {lead[other]:+.6g}."
        )
    if (options["optimal"] != options["optimal if so"]).any():
        chosen = " or ".join(map(str, options.loc[options["optimal if so"], "option"]))
        text += f" Discounting once would choose {chosen}."
    return text
