"""A course of treatment with dose limits. Invented for methods research, not for care."""

from itertools import product

import numpy as np
import pandas as pd

from ..._util.validation import check_count
from ...core.mdp import MDP
from ..tabular_env import TabularEnv

_DOSES = ("rest", "low", "standard", "high")
_SHRINKS = (0.0, 0.35, 0.6, 0.8)  # by dose: the chance that the tumour falls a level
_GROWS = (0.5, 0.15, 0.05, 0.0)
_POISONS = (0.0, 0.1, 0.4, 0.9)  # the chance that toxicity rises a level; it never falls
_TOLERATED = (4, 3, 2, 2)  # the highest toxicity at which each dose may be given
_TUMOUR_LEVELS, _TOXICITY_LEVELS = 6, 5


class Dosing(TabularEnv):
    """`cycles` doses, then a terminal reward for a small tumour and little toxicity.

    Each level that the tumour falls pays 1, and each level that it grows costs 1. The highest
    dose is best for that, but its toxicity never clears and rules out later doses. After a
    complete response only rest and the low dose are feasible. The cycle is part of the state.
    """

    def __init__(self, cycles: int = 8, render_mode: str | None = None) -> None:
        self.horizon = check_count("cycles", cycles, 1, 1000)
        super().__init__(_dosing_mdp(self.horizon), render_mode)


def terminal_reward(tumour: np.ndarray, toxicity: np.ndarray) -> np.ndarray:
    return 10.0 - 2.0 * tumour - 0.5 * toxicity**2


def _dosing_mdp(cycles: int) -> MDP:
    shape = cycles + 1, _TUMOUR_LEVELS, _TOXICITY_LEVELS
    cycle, tumour, toxicity = np.indices(shape).reshape(3, -1)
    entries = []
    for dose, change, poisoned in product(range(len(_DOSES)), (-1, 0, 1), (0, 1)):
        allowed = (cycle < cycles) & (toxicity <= _TOLERATED[dose]) & ((tumour > 0) | (dose <= 1))
        response = (_SHRINKS[dose], 1 - _SHRINKS[dose] - _GROWS[dose], _GROWS[dose])[change + 1]
        chance = response * (_POISONS[dose] if poisoned else 1 - _POISONS[dose])
        after = cycle[allowed] + 1, tumour[allowed] + change, toxicity[allowed] + poisoned
        to = np.ravel_multi_index(after, shape, mode="clip")
        last = (cycle[to] == cycles) * terminal_reward(tumour[to], toxicity[to])
        reward = tumour[allowed] - tumour[to] + last
        entries.append(np.broadcast_arrays(np.flatnonzero(allowed), dose, chance, to, reward))
    state, action, chance, to, reward = map(np.concatenate, zip(*entries, strict=True))
    return MDP.from_columns(
        *(state, action, chance, to, reward, False),
        n_states=len(cycle),
        initial=(cycle == 0) & (tumour == 4) & (toxicity == 0),
        terminal=cycle == cycles,
        state_labels=[f"cycle {c}, tumour {t}, toxicity {x}" for c, t, x in np.ndindex(shape)],
        action_labels=_DOSES,
        variables=pd.DataFrame({"cycle": cycle, "tumour": tumour, "toxicity": toxicity}),
    )
