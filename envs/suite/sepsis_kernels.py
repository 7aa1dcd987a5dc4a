"""How each vital sign moves in one step of Oberst and Sontag's simulator.

The probabilities are those of the authors' code, clinicalml/gumbel-max-scm. A kernel is a matrix
of probabilities, from the level in its row to the level in its column. Given the state and the
action, the four signs move independently. A treatment that is on or withdrawn stops the drift of
the signs that it acts on, except where `glucose` says otherwise.
"""

from enum import Enum, auto
from functools import cache

import numpy as np

# The levels of heart rate and pressure. Oxygen has only the first two.
LOW, NORMAL, HIGH = range(3)
# Glucose runs from very low (0), through low (1) and normal (2), to very high (4).
_GLUCOSE_LEVELS = 5
_LOW_GLUCOSE = 1


class Mode(Enum):
    """What one treatment is doing during a step."""

    ON = auto()  # the action includes it
    WITHDRAWN = auto()  # it was on, and the action omits it
    IDLE = auto()  # it was off, and the action omits it

    @classmethod
    def of(cls, was_on: bool, is_given: bool) -> "Mode":
        if is_given:
            return cls.ON
        return cls.WITHDRAWN if was_on else cls.IDLE


@cache
def heart_rate(antibiotics: Mode) -> np.ndarray:
    """The kernel [3,3] of heart rate."""
    if antibiotics is Mode.IDLE:
        return _drift(3, down=0.1, up=0.1)
    return _antibiotic_effect(antibiotics)


@cache
def pressure(antibiotics: Mode, vasopressors: Mode, diabetic: bool) -> np.ndarray:
    """The kernel [3,3] of systolic pressure. Antibiotics act first, then vasopressors."""
    if antibiotics is Mode.IDLE and vasopressors is Mode.IDLE:
        return _drift(3, down=0.1, up=0.1)
    return _antibiotic_effect(antibiotics) @ _vasopressor_effect(vasopressors, diabetic)


@cache
def oxygen(ventilation: Mode) -> np.ndarray:
    """The kernel [2,2] of oxygen."""
    if ventilation is Mode.ON:
        return _kernel(2, {(LOW, NORMAL): 0.7})
    if ventilation is Mode.WITHDRAWN:
        return _kernel(2, {(NORMAL, LOW): 0.1})
    return _drift(2, down=0.1, up=0.1)


@cache
def glucose(vasopressors: Mode, diabetic: bool, published: bool) -> np.ndarray:
    """The kernel [5,5] of glucose. It drifts even while vasopressors are withdrawn."""
    if vasopressors is Mode.ON and diabetic:
        return _drift(_GLUCOSE_LEVELS, up=0.5)
    if vasopressors is Mode.ON:
        return np.eye(_GLUCOSE_LEVELS)
    if diabetic:
        return _drift(_GLUCOSE_LEVELS, down=0.3, up=0.3)
    if published:  # a move up is capped at "low", wherever it starts
        return _drift(_GLUCOSE_LEVELS, down=0.1, up=0.1, cap=_LOW_GLUCOSE)
    return _drift(_GLUCOSE_LEVELS, down=0.1, up=0.1)


def _antibiotic_effect(antibiotics: Mode) -> np.ndarray:
    """On heart rate, and separately on pressure."""
    if antibiotics is Mode.ON:
        return _kernel(3, {(HIGH, NORMAL): 0.5})
    if antibiotics is Mode.WITHDRAWN:
        return _kernel(3, {(NORMAL, HIGH): 0.1})
    return np.eye(3)


def _vasopressor_effect(vasopressors: Mode, diabetic: bool) -> np.ndarray:
    """On pressure."""
    if vasopressors is Mode.ON and diabetic:
        return _kernel(3, {(LOW, NORMAL): 0.5, (LOW, HIGH): 0.4, (NORMAL, HIGH): 0.9})
    if vasopressors is Mode.ON:
        return _kernel(3, {(LOW, NORMAL): 0.7, (NORMAL, HIGH): 0.7})
    if vasopressors is Mode.WITHDRAWN and diabetic:
        return _drift(3, down=0.05)
    if vasopressors is Mode.WITHDRAWN:
        return _drift(3, down=0.1)
    return np.eye(3)


def _kernel(n_levels: int, moves: dict[tuple[int, int], float]) -> np.ndarray:
    """From the probability of each (level, next level). What is left stays put."""
    kernel = np.zeros((n_levels, n_levels))
    for (level, next_level), probability in moves.items():
        kernel[level, next_level] = probability
    return kernel + np.diag(1 - kernel.sum(axis=1))


def _drift(n_levels: int, down: float = 0.0, up: float = 0.0, cap: int | None = None) -> np.ndarray:
    """One level down or up, but never below the lowest, nor up to more than `cap` or the top."""
    if cap is None:
        cap = n_levels - 1
    moves: dict[tuple[int, int], float] = {}
    for level in range(n_levels):
        for next_level, probability in [(max(level - 1, 0), down), (min(level + 1, cap), up)]:
            if next_level != level:
                moves[level, next_level] = moves.get((level, next_level), 0.0) + probability
    return _kernel(n_levels, moves)
