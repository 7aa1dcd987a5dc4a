"""The sepsis simulator of Oberst and Sontag (ICML 2019). For methods research, not for care."""

from functools import cache, reduce
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from ..._util.labels import position
from ...core.mdp import MDP
from ..tabular_env import TabularEnv

# Most significant digit of the state index first.
_LEVELS = {
    "diabetic": (False, True),
    "heart_rate": ("low", "normal", "high"),
    "pressure": ("low", "normal", "high"),
    "oxygen": ("low", "normal"),
    "glucose": ("very low", "low", "normal", "high", "very high"),
    "antibiotics": (False, True),
    "vasopressors": (False, True),
    "ventilation": (False, True),
}
VITALS = ("heart_rate", "pressure", "oxygen", "glucose")
_TREATMENTS = ("antibiotics", "ventilation", "vasopressors")  # the digits of an action
_OBSERVED = 720


class Sepsis(TabularEnv):
    """Four vital signs under three treatments. Discharge pays 1 and death −1.

    `published=True` keeps the paper's glucose drift, which its authors later corrected.
    `hide_diabetes=True` leaves diabetes out of the observation, which is then not Markov.
    """

    def __new__(cls, *, hide_diabetes: bool = False, **_settings: Any) -> "Sepsis":
        kind: Any = _HiddenDiabetes if hide_diabetes and cls is Sepsis else cls
        return super().__new__(kind)

    def __init__(
        self,
        *,
        published: bool = False,
        hide_diabetes: bool = False,
        render_mode: str | None = None,
    ) -> None:
        for name, flag in (("published", published), ("hide_diabetes", hide_diabetes)):
            if flag not in (False, True):
                raise SojournError(f"{name} must be True or False, not {flag!r}")
        super().__init__(_sepsis_mdp(bool(published)), render_mode)
        if hide_diabetes:
            self.hides = "diabetes"
            self.state_labels = self.mdp.state_labels[:_OBSERVED]
            self.observation_space = gym.spaces.Discrete(_OBSERVED)


class _HiddenDiabetes(Sepsis):
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        state, info = super().reset(seed=seed)
        if options and "state" in options:  # diabetes is still drawn, as at any admission
            seen = position("state", self.state_labels, options["state"])
            self.state = state = state // _OBSERVED * _OBSERVED + seen
        return state % _OBSERVED, info

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = super().step(action)
        return state % _OBSERVED, reward, terminated, truncated, info


def _moves(levels: int, *moves: tuple[int, int, float]) -> np.ndarray:
    """A kernel over one vital's levels from (from, to, chance); what is left stays put."""
    kernel = np.zeros((levels, levels))
    for source, target, chance in moves:
        kernel[source, target] += chance
    return kernel + np.diag(1 - kernel.sum(axis=1))


def _drift(levels: int, down: float, up: float) -> np.ndarray:
    falls = [(level, level - 1, down) for level in range(1, levels)]
    return _moves(levels, *falls, *((level, level + 1, up) for level in range(levels - 1)))


def _vitals_kernel(diabetic: int, modes: list[str], published: bool) -> np.ndarray:
    """One step of the four vitals, given whether each treatment is on, withdrawn or idle."""
    antibiotics, ventilation, vasopressors = modes
    by_antibiotics = {"on": _moves(3, (2, 1, 0.5)), "withdrawn": _moves(3, (1, 2, 0.1))}
    heart_rate = by_antibiotics.get(antibiotics, _drift(3, 0.1, 0.1))
    raised = _moves(3, (0, 1, 0.5), (0, 2, 0.4), (1, 2, 0.9)) if diabetic else _drift(3, 0, 0.7)
    by_vasopressors = {"on": raised, "withdrawn": _drift(3, 0.05 if diabetic else 0.1, 0)}
    same = np.eye(3)
    pressure = by_antibiotics.get(antibiotics, same) @ by_vasopressors.get(vasopressors, same)
    if antibiotics == vasopressors == "idle":
        pressure = _drift(3, 0.1, 0.1)
    oxygen = _drift(2, *{"on": (0, 0.7), "withdrawn": (0.1, 0), "idle": (0.1, 0.1)}[ventilation])
    if vasopressors == "on":
        glucose = _drift(5, 0, 0.5 * diabetic)
    elif diabetic:
        glucose = _drift(5, 0.3, 0.3)
    elif published:  # a move up is capped at "low", wherever it starts
        falls = [(level, level - 1, 0.1) for level in range(1, 5)]
        glucose = _moves(5, *falls, *((level, 1, 0.1) for level in (0, 2, 3, 4)))
    else:
        glucose = _drift(5, 0.1, 0.1)
    return reduce(np.kron, (heart_rate, pressure, oxygen, glucose))


def _label(patient: dict[Any, Any]) -> str:
    words = ["diabetic"] if patient["diabetic"] else []
    signs = [f"{name} {patient[name]}" for name in VITALS if patient[name] != "normal"]
    words += signs or ["stable"]
    words += [f"on {name}" for name in _TREATMENTS if patient[name]]
    return ", ".join(words).replace("_", " ")


@cache
def _sepsis_mdp(published: bool) -> MDP:
    variables = pd.DataFrame(list(product(*_LEVELS.values())), columns=list(_LEVELS))
    for name in VITALS:
        variables[name] = pd.Categorical(variables[name], _LEVELS[name], ordered=True)
    abnormal = np.sum([variables[name] != "normal" for name in VITALS], axis=0)
    untreated = np.arange(len(variables)) % 8 == 0
    on_entry = 1.0 * ((abnormal == 0) & untreated) - (abnormal >= 3)

    def index(diabetic: int, vitals: np.ndarray, treatments: tuple[int, ...]) -> np.ndarray:
        antibiotics, ventilation, vasopressors = treatments
        return _OBSERVED * diabetic + 8 * vitals + 4 * antibiotics + 2 * vasopressors + ventilation

    regimens, entries = list(product((0, 1), repeat=3)), []
    for diabetic, before, (action, given) in product((0, 1), regimens, enumerate(regimens)):
        pairs = zip(before, given, strict=True)
        modes = ["on" if now else "withdrawn" if earlier else "idle" for earlier, now in pairs]
        kernel = _vitals_kernel(diabetic, modes, published)
        source, target = np.nonzero(kernel > 1e-12)
        states = index(diabetic, source, before), index(diabetic, target, given)
        entries.append((*states, np.full(len(source), action), kernel[source, target]))
    state, to, action, chance = map(np.concatenate, zip(*entries, strict=True))

    others = reduce(np.kron, ([0.25, 0.5, 0.25], [0.25, 0.5, 0.25], [0.2, 0.8]))
    initial = np.zeros(len(variables))
    initial[:_OBSERVED:8] = 0.8 * np.kron(others, [0.05, 0.15, 0.6, 0.15, 0.05])
    initial[_OBSERVED::8] = 0.2 * np.kron(others, [0.01, 0.05, 0.15, 0.6, 0.19])
    initial[on_entry != 0] = 0
    return MDP.from_columns(
        *(state, action, chance, to, on_entry[to], False),
        n_states=len(variables),
        initial=initial / initial.sum(),
        terminal=on_entry != 0,
        state_labels=[_label(patient) for patient in variables.to_dict("records")],
        action_labels=[
            " + ".join(name for name, on in zip(_TREATMENTS, given, strict=True) if on) or "nothing"
            for given in regimens
        ],
        variables=variables,
    )
