"""Staged decision problems, written with names."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..core.errors import PROBABILITY_TOLERANCE, SojournError, check_number, unknown_name
from ..core.labels import Labels
from ..core.rounding import RoundingError, summing_error
from ..core.rows import Rows
from .backward import HorizonSolution, Layer, backward_induction


@dataclass(frozen=True)
class Stage:
    """`actions[state][action] = (reward, {next state: probability})`, for the feasible actions.

    A certain next state may be given by its name alone.
    """

    actions: Mapping[Any, Mapping[Any, tuple[float, Any]]]
    name: str | None = None


def solve_stages(stages: Sequence[Stage], terminal_reward: Mapping[Any, float]) -> HorizonSolution:
    """Backward induction. `terminal_reward` names the states after the last stage, and values them.

    States and actions are numbered within each stage, in the order in which they are written.
    """
    if not stages or not all(isinstance(stage, Stage) and stage.actions for stage in stages):
        raise SojournError("stages must be a list of Stage, each with at least one state")
    if not isinstance(terminal_reward, Mapping) or not terminal_reward:
        raise SojournError("terminal_reward must map each final state to its reward")
    final = [check_number(f"the terminal reward of {s!r}", g) for s, g in terminal_reward.items()]
    names = [number if s.name is None else s.name for number, s in enumerate(stages, 1)]
    following = [*(tuple(stage.actions) for stage in stages[1:]), tuple(terminal_reward)]
    layers = [_layer(*parts) for parts in zip(stages, names, following, strict=True)]
    return backward_induction(layers, names, np.array(final), len(final))


def _layer(stage: Stage, name: Any, following: Labels) -> Layer:
    places = {state: index for index, state in enumerate(following)}
    actions: dict[Any, int] = {}
    rows, entries = [], []
    for node, (state, feasible) in enumerate(stage.actions.items()):
        if not isinstance(feasible, Mapping) or not feasible:
            raise SojournError(f"stage {name!r}, state {state!r}: no action is feasible")
        for action, effect in feasible.items():
            try:
                reward, chances = _effect(effect, places)
            except SojournError as error:
                where = f"stage {name!r}, state {state!r}, action {action!r}"
                raise SojournError(f"{where}: {error}") from None
            entries += [(chance, len(rows), to) for to, chance in chances.items() if chance]
            rows.append((node, actions.setdefault(action, len(actions)), reward))
    node, option, reward = map(np.array, zip(*rows, strict=True))
    chance, row, to = zip(*entries, strict=True)
    moves = sparse.csr_array((chance, (row, to)), shape=(len(rows), len(following)))
    # Each row's probabilities were divided by their sum.
    rounding = RoundingError.zero(len(rows)).plus(summing_error(Rows.of(moves)))
    return Layer(tuple(stage.actions), tuple(actions), node, option, reward, moves, rounding)


def _effect(effect: Any, places: dict[Any, int]) -> tuple[float, dict[int, float]]:
    if not (
        isinstance(effect, Sequence)
        and len(effect) == 2
        and isinstance(effect[1], Mapping | Hashable)
    ):
        raise SojournError(f"expected (reward, {{next state: probability}}), not {effect!r}")
    reward, onward = effect
    chances = {}
    for state, chance in (onward if isinstance(onward, Mapping) else {onward: 1.0}).items():
        if state not in places:
            raise unknown_name("next state", state, places)
        chances[places[state]] = check_number(f"the probability of {state!r}", chance, 0, 1)
    total = sum(chances.values())
    if abs(total - 1) > PROBABILITY_TOLERANCE:
        raise SojournError(f"the probabilities sum to {total:.10g}, not 1")
    scaled = {to: chance / total for to, chance in chances.items()}
    return check_number("the reward", reward), scaled
