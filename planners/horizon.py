"""Options over a finite horizon."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.chain import flat_chain
from ..core.errors import SojournError, check_count, check_gamma
from ..core.labels import terminal_rewards
from ..core.mdp import MDP
from ..core.option import Option
from .backward import HorizonSolution, Layer, backward_induction
from .models import tabulate_over
from .step_rounding import chain_rounding

MAX_VALUES = 200_000_000


def solve_horizon(
    mdp: MDP,
    options: Sequence[Option],
    horizon: int,
    gamma: float = 1.0,
    terminal_reward: Any = None,
) -> HorizonSolution:
    """The best values with `horizon` primitive steps to go. The horizon cuts a running option.

    `terminal_reward` is paid in the state reached if the episode has not ended by then.
    """
    tabled, horizon = tabulate_over(mdp, options), check_count("horizon", horizon, 0, 10**6)
    if horizon * mdp.n_states * len(tabled) > MAX_VALUES:
        raise SojournError(f"a horizon of {horizon:,} needs more than {MAX_VALUES:,} values of Q")
    final = terminal_rewards(terminal_reward, mdp.state_labels)
    chain, labels = flat_chain(mdp, tabled, horizon), tuple(option.label for option in tabled)
    moves = check_gamma(gamma) * chain.moves
    moves.eliminate_zeros()
    layer = Layer(
        states=mdp.state_labels,
        options=labels,
        node=chain.node,
        option=chain.option,
        reward=chain.reward,
        moves=moves,
        rounding=chain_rounding(mdp, tabled, chain),
    )
    best = backward_induction([layer] * horizon, range(horizon), final[chain.state], mdp.n_states)
    shape = horizon, mdp.n_states, len(tabled)
    return replace(
        best,
        v=np.array(best.v),
        q=np.array(best.q).reshape(shape),
        policy=np.array(best.policy, int).reshape(shape[:2]),
        optimal=np.array(best.optimal, bool).reshape(shape),
    )
