"""ICU-Sepsis, fitted to intensive-care records. For methods research, not for care.

The tables are those of Choudhary, Gupta and Thomas (2024), estimated from MIMIC-III, and are read
from their MIT-licensed `icu-sepsis` package.
"""

from functools import cache
from pathlib import Path

import numpy as np

from ..._util.errors import require_extra
from ...core.mdp import MDP
from ..tabular_env import TabularEnv

_ENDS = ("death", "survival", "after the end")


class ICUSepsis(TabularEnv):
    """713 clusters of patient states and 25 doses. Survival pays 1, and nothing is discounted.

    `clinician_policy` [S,A] is the estimated policy of the clinicians. `admissible` [S,A] marks
    the pairs with enough records behind them. The others are still feasible, but their outcomes
    are an average over the state's admissible actions.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        mdp, policy, admissible = _load(Path(require_extra("icu_sepsis", "icu")[0]))
        self.clinician_policy, self.admissible = policy.copy(), admissible.copy()
        super().__init__(mdp, render_mode)


@cache
def _load(package: Path) -> tuple[MDP, np.ndarray, np.ndarray]:
    assets = package / "envs" / "assets"  # importing the package would also import legacy gym
    with np.load(assets / "dynamics.npz", allow_pickle=False) as tables:
        transition, policy = tables["tx_mat"], tables["expert_policy"]
        initial, sofa = tables["d_0"], tables["sofa_scores"]
    n_states, n_actions = policy.shape
    n_live = n_states - len(_ENDS)
    state, action, to = np.nonzero(transition)
    mdp = MDP.from_columns(
        *(state, action, transition[state, action, to], to, to == n_live + 1, False),
        n_states=n_states,
        initial=initial,
        terminal=np.arange(n_states) >= n_live,
        state_labels=[*(f"cluster {index}" for index in range(n_live)), *_ENDS],
        action_labels=[f"dose levels ({a // 5},{a % 5})" for a in range(n_actions)],
        variables={"cluster": np.arange(n_states), "sofa": sofa},
    )
    policy[n_live:] = 1 / n_actions  # all zero in the source
    admissible = np.zeros(policy.shape, bool)
    lines = (assets / "admissible_actions.txt").read_text().splitlines()
    for index, line in enumerate(lines[1 : n_states + 1]):
        admissible[index, list(map(int, line.split()))] = True
    return mdp, policy, admissible
