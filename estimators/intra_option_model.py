"""Intra-option model learning: each step updates every option that could have taken it.

    r(s,o)   += α [R + γ (1 − β(y)) r(y,o) − r(s,o)]
    p(s,o,x) += α [γ (1 − β(y)) p(y,o,x) + γ β(y) [y = x] − p(s,o,x)]

A stochastic option has these for each of its actions, and its model is their mean under its policy.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._util.csr import CSR, Sparse
from .._util.errors import SojournError
from .._util.jit import jit_entry
from .._util.validation import check_count
from ..core.mdp import MDP
from ..core.option import Option
from ..core.option_step import option_step, per_state
from ..core.pair_models import kill_probability
from ..core.tabular_option import TabularOption, require_markov
from ..core.trajectories import Rollouts, Steps
from ..planners.exact_models.assembly import assemble, single_option_model
from ..planners.exact_models.single_option import SingleOptionModel
from .certainty_equivalence import step_evidence
from .fit import Fit

MAX_ENTRIES = 200_000_000

# An estimate is one vector: r, then p^o by exit, then the exits' chances, the duration and ending.
_OTHERS = 3


def intra_option(
    data: Rollouts,
    options: Sequence[Option],
    gamma: float,
    reward_range: Any = None,
    passes: int = 8,
) -> Fit:
    """Replay the steps `passes` times, last first, with a step size of n^−0.75.

    Estimates start as wholly unresolved. The intervals are those of `certainty_equivalent`, whose
    estimate this one approaches.
    """
    evidence = step_evidence(data, options, gamma, "intra_option")
    require_markov(evidence.options, "intra_option")
    steps, mdp = data.require_steps("intra_option")[0], evidence.open_mdp()
    pair = steps.state.astype(np.int64) * mdp.n_actions + steps.action
    entries = np.ones(len(pair), bool), (pair, np.arange(len(pair)))
    by_pair = sparse.csr_array(entries, shape=(mdp.feasible.size, len(pair)))
    learn = partial(_learn, steps, by_pair, check_count("passes", passes, 1))
    tabled = [option.tiled(1, extra=1) for option in evidence.options]
    # For an option of one step, the sample mean is the update with α = 1/n, and the best there is.
    parts = [
        (single_option_model if each.one_step else learn)(mdp, each, evidence.gamma)
        for each in tabled
    ]
    return evidence.fit(data, assemble(mdp, tabled, parts, evidence.gamma), reward_range)


def _learn(
    steps: Steps, by_pair: Sparse, passes: int, mdp: MDP, option: TabularOption, gamma: float
) -> SingleOptionModel:
    step = option_step(mdp, option)
    exits, n_rows = np.union1d(step.termination.indices, [mdp.n_states - 1]), step.weights.nnz
    if n_rows * len(exits) > MAX_ENTRIES // 2:
        raise SojournError(
            f"option {option.label!r} has too many states and exits for intra_option, which keeps "
            "a full table of them; use certainty_equivalent"
        )
    estimates = np.zeros((n_rows, 2 * len(exits) + _OTHERS))
    estimates[:, len(exits)], estimates[:, 2 * len(exits)] = gamma, 1.0  # all in the extra state
    taken = by_pair[step.weights.indices].tocoo()
    order = np.argsort(-taken.col)  # each exit is learned of before the steps that led to it
    at, to = taken.col[order], steps.next_state[taken.col[order]]
    means = np.tile(estimates[:1], (len(step.states), 1))  # by state, under the option's policy
    _update(
        estimates,
        means,
        CSR.of(step.weights).row_indices(),
        step.weights.data,
        taken.row[order].astype(np.int64),
        steps.reward[at],
        steps.terminated[at],
        option.termination[to],
        np.searchsorted(step.states, to),
        np.searchsorted(exits, to),
        gamma,
        passes,
    )
    found = per_state(step.weights)[step.starts] @ estimates
    place = sparse.eye_array(mdp.n_states, format="csr")[exits]
    discounted, plain = (sparse.csr_array(half) @ place for half in np.hsplit(found[:, 1:-2], 2))
    return SingleOptionModel(
        reward=found[:, 0],
        duration=found[:, -2],
        ending=found[:, -1],
        kill_probability=kill_probability(CSR.of(discounted), found[:, -1], gamma),
        transition=discounted,
        exit=plain,
    )


@jit_entry
def _update(
    estimates: np.ndarray,
    means: np.ndarray,
    state: np.ndarray,
    chance: np.ndarray,
    row: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
    beta: np.ndarray,
    going_on_at: np.ndarray,
    exit_at: np.ndarray,
    gamma: float,
    passes: int,
) -> None:
    width = estimates.shape[1]
    n_exits, counts, target = (width - _OTHERS) // 2, np.zeros(len(estimates)), np.empty(width)
    for turn in range(passes * len(row)):
        i = turn % len(row)
        own, going_on = row[i], 0.0 if terminated[i] else 1 - beta[i]
        onward = means[going_on_at[i] if going_on else 0]
        for j in range(width):
            target[j] = going_on * onward[j]
        if not terminated[i] and beta[i] > 0:
            target[1 + exit_at[i]] += beta[i]
            target[1 + n_exits + exit_at[i]] += beta[i]
        for j in range(1 + n_exits):
            target[j] *= gamma
        target[0] += reward[i]
        target[-2] += 1
        target[-1] += terminated[i]
        counts[own] += 1
        step_size, share = np.sqrt(np.sqrt(counts[own])) / counts[own], chance[own]
        estimate, mean = estimates[own], means[state[own]]
        for j in range(width):
            change = step_size * (target[j] - estimate[j])
            estimate[j] += change
            mean[j] += share * change
