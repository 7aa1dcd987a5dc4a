"""A chronic condition seen at visits. Invented for methods research, not for care."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from ..._util.validation import check_count, check_number
from ...core.mdp import MDP
from ..tabular_env import TabularEnv

_SEVERITIES = ("remission", "mild", "moderate", "severe", "crisis")
_WELLBEING = (1.0, 0.85, 0.55, 0.2, -0.5)  # a week's reward at each severity
_CRISIS, _DEATH_IN_CRISIS = 4, 0.03
# The weekly chance of improving and of worsening by one level, and the cost of side effects.
_TREATMENTS = {"none": (0.04, 0.12, 0.0), "mild": (0.15, 0.08, 0.1), "strong": (0.4, 0.04, 0.4)}


class Monitoring(TabularEnv):
    """One step is a week. A visit costs `visit_cost`, and sets a treatment and the next visit.

    Between visits the only feasible action is to wait. A crisis raises an alarm, which brings the
    visit forward to now, and can be fatal. `intervals` are the waits on offer, in weeks.
    """

    def __init__(
        self,
        visit_cost: float = 0.3,
        intervals: Sequence[int] = (1, 2, 4, 8, 12),
        render_mode: str | None = None,
    ) -> None:
        if isinstance(intervals, np.ndarray):
            intervals = intervals.tolist()
        if not isinstance(intervals, Sequence | range) or not intervals:
            raise SojournError(f"intervals must be a list of weeks, not {intervals!r}")
        waits = sorted({check_count("each of intervals", weeks, 1, 520) for weeks in intervals})
        super().__init__(
            _monitoring_mdp(check_number("visit_cost", visit_cost), waits), render_mode
        )


def _monitoring_mdp(visit_cost: float, waits: list[int]) -> MDP:
    # A state is (severity, treatment, weeks to the visit). A visit starts afresh, untreated.
    visits = [(severity, "none", 0) for severity in range(len(_SEVERITIES))]
    states = visits + list(product(range(_CRISIS), _TREATMENTS, range(1, waits[-1])))
    number = {state: index for index, state in enumerate(states)}
    plans = list(product(_TREATMENTS, waits))
    dead = len(states)

    def week(severity: int, treatment: str, weeks: int, cost: float) -> list[tuple]:
        improves, worsens, side_effects = _TREATMENTS[treatment]
        reward = _WELLBEING[severity] - side_effects - cost
        dies = _DEATH_IN_CRISIS if severity == _CRISIS else 0.0
        outcomes = [(dies, dead, reward, True)]
        for change, chance in ((-1, improves), (0, 1 - improves - worsens), (1, worsens)):
            after = min(max(severity + change, 0), _CRISIS)
            seen = weeks == 1 or after == _CRISIS
            to = number[visits[after] if seen else (after, treatment, weeks - 1)]
            outcomes.append(((1 - dies) * chance, to, reward, False))
        return outcomes

    table = [
        {0: week(severity, treatment, weeks, 0.0)}
        if weeks
        else {action: week(severity, *plan, visit_cost) for action, plan in enumerate(plans, 1)}
        for severity, treatment, weeks in states
    ]
    table.append({action: [(1.0, dead, 0.0, True)] for action in range(len(plans) + 1)})
    rows = [(_SEVERITIES[severity], *rest) for severity, *rest in states] + [("dead", "none", 0)]
    variables = pd.DataFrame(rows, columns=["severity", "treatment", "weeks_to_visit"])
    variables["severity"] = pd.Categorical(variables["severity"], [*_SEVERITIES, "dead"], True)
    variables["treatment"] = pd.Categorical(variables["treatment"], list(_TREATMENTS), True)
    return MDP.from_table(
        table,
        initial=[0.5 * (state in (1, 2)) for state in range(len(table))],
        state_labels=[
            f"{severity}, {treatment} treatment, visit in {weeks}" if weeks else severity
            for severity, treatment, weeks in rows
        ],
        action_labels=["wait", *(f"{treatment} for {weeks} wk" for treatment, weeks in plans)],
        variables=variables,
    )
