"""Limits for the optimal Q, from the draws of `bootstrap`. The method is original to this package.

A draw is the model under one set of random weights. Part of it is *unobserved*: the extra
observation of `bootstrap`, and the rest of any run that outlasted the data. In each draw,

    Q(s, o) = r^o + Σ p^o(s, s′) V(s′) + unobserved_mass · x

Every value lies between `worst` and `best`, which come from `return_bounds`. So x, and the value of
any state with no data, is `best` for the upper limit and `worst` for the lower.

**The upper limit** is a quantile of each draw's optimal Q. Planning on a draw exploits its noise,
which only raises that limit, and so errs on the safe side.

**The lower limit** cannot be found that way, for the same reason. But Q* ≥ Q^μ for every policy μ,
so a lower limit for one policy is one for the optimum. The *cautious policy* is the best in the
mean of the draws, with the unobserved at its worst, so it avoids pairs with little data. It is
held fixed, and the limit is a quantile of its Q over the draws.

**Maximization bias.** That policy was still chosen on the data, so its choices are overrated. Take
K options of equal value whose estimates have independent N(0, σ²) errors e. The chosen one is
overrated by E[max e] = σ m, where m is the mean of the largest of K standard normals. A draw adds
fresh noise e′ of the same size, and its winner has the largest e + e′. Each sum is N(0, 2σ²), so
the largest has the mean √2 σ m. By symmetry, half of that is e′. So the winner of a draw exceeds
its own estimate by σ m/√2 on average, and √2 times this excess, which can be measured, is the bias.
It is taken off the reward of each choice of the cautious policy, and so adds up over the decisions
that follow (s, o). Nothing is taken off for o itself, which was given and not chosen.

The √2 is exact for such ties, where the bias is greatest. Where one option leads clearly, the bias
and the excess both vanish. In between, it is supported only by the simulated coverage in
docs/estimators.md.

In shapes, B counts draws, P the pairs that have samples, and N their states.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._util.csr import CSR, as_sparse
from ...equations.planning import Bounds
from ...planners.solvers import BellmanProblem, BoundedSolution, solve_bellman, solve_from_guess
from .bootstrap import Bootstrap, Interval
from .resampler import Draws

_LEAST_STATES_FOR_SWEEPS = 50  # with fewer, exact solves are quicker
_SWEEP_TOLERANCE = 1e-6  # as a share of the largest reward
_LEAST_KILL_PROBABILITY = 1e-16  # some of every draw is unobserved, even if rounding hides it


class _Nodes(NamedTuple):
    """The states that have data, which are the nodes of each draw's Bellman problem."""

    states: np.ndarray  # [N]
    of_pair: np.ndarray  # [P]


class _CautiousPolicy(NamedTuple):
    choice: np.ndarray  # [N]: a pair for each node
    bias: np.ndarray  # [N]: how much that choice is overrated
    v: np.ndarray  # [N]: its values in the mean of the draws


def q_limits(bootstrap: Bootstrap, state: np.ndarray, values: Bounds) -> Interval:
    """The limits of the optimal Q [P], for pairs in each `state`, given the range of all values.

    `values` runs from `worst` to `best`. Where one of them is infinite, so is that limit.
    """
    states, node_of_pair = np.unique(state, return_inverse=True)
    nodes = _Nodes(states, node_of_pair)
    policy = _cautious_policy(bootstrap, nodes, values.low) if np.isfinite(values.low) else None
    guess = None
    if policy is not None and len(states) >= _LEAST_STATES_FOR_SWEEPS:
        guess = policy.v

    def sides(draws: Draws) -> Interval:
        return Interval(
            low=_lower_q(draws, nodes, values.low, policy, guess),
            high=_upper_q(draws, nodes, values.high, guess),
        )

    limits = bootstrap.limits(map(sides, bootstrap))
    return Interval(
        low=np.clip(limits.low, values.low, values.high),
        high=np.clip(limits.high, values.low, values.high),
    )


def _upper_q(draws: Draws, nodes: _Nodes, best: float, guess: np.ndarray | None) -> np.ndarray:
    """[B,P]: the optimal Q in each draw, with the unobserved at its best."""
    if np.isinf(best):
        return np.full(draws.reward.shape, best)
    problem = _bellman_problem(draws, nodes, unobserved_value=best)
    solution = _solve_draws(problem, guess)
    return problem.backup(solution.v + solution.bound).reshape(draws.reward.shape)


def _lower_q(
    draws: Draws,
    nodes: _Nodes,
    worst: float,
    policy: _CautiousPolicy | None,
    guess: np.ndarray | None,
) -> np.ndarray:
    """[B,P]: the cautious policy's Q in each draw, with the unobserved at its worst."""
    if policy is None:
        return np.full(draws.reward.shape, worst)
    n_draws, n_pairs = draws.reward.shape
    problem = _bellman_problem(draws, nodes, unobserved_value=worst)
    choice = policy.choice + n_pairs * np.arange(n_draws)[:, None]
    followed = problem.under(choice.ravel())
    debiased = followed._replace(reward=followed.reward - np.tile(policy.bias, n_draws))
    solution = _solve_draws(debiased, guess)
    return problem.backup(solution.v - solution.bound).reshape(n_draws, n_pairs)


def _cautious_policy(bootstrap: Bootstrap, nodes: _Nodes, worst: float) -> _CautiousPolicy:
    mean = _bellman_problem(_mean_draw(bootstrap), nodes, unobserved_value=worst)
    solution = solve_bellman(mean, tol=None)
    bias = maximization_bias(bootstrap, nodes, mean, solution.v, worst)
    return _CautiousPolicy(solution.choice, bias, solution.v)


def _mean_draw(bootstrap: Bootstrap) -> Draws:
    """The mean of all the draws, as a batch of one."""
    n_pairs = len(bootstrap.pairs)
    reward = np.zeros((1, n_pairs))
    unobserved_mass = np.zeros((1, n_pairs))
    transition = None
    for draws in bootstrap:
        reward += draws.reward.sum(axis=0)
        unobserved_mass += draws.unobserved_mass.sum(axis=0)
        sum_over_draws = sparse.hstack([sparse.eye_array(n_pairs)] * len(draws.reward), "csr")
        batch_total = sum_over_draws @ draws.transition
        transition = batch_total if transition is None else transition + batch_total
    assert transition is not None
    return Draws(
        reward=reward / bootstrap.n_draws,
        unobserved_mass=unobserved_mass / bootstrap.n_draws,
        transition=as_sparse(transition / bootstrap.n_draws),
    )


def maximization_bias(
    bootstrap: Bootstrap, nodes: _Nodes, mean: BellmanProblem, v: np.ndarray, worst: float
) -> np.ndarray:
    """[N]: √2 times the mean excess of each draw's winner over its Q in the `mean` problem.

    `v` [N] solves that problem. It is held fixed, so that only each node's own choice is measured.
    """
    total_excess = np.zeros(len(nodes.states))
    if len(nodes.of_pair) == len(nodes.states):  # there is nothing to choose between
        return total_excess
    mean_q = mean.backup(v)
    for draws in bootstrap:
        state_value = np.full(draws.transition.shape[1], worst)
        state_value[nodes.states] = v
        onward = (draws.transition @ state_value).reshape(draws.reward.shape)
        for drawn_q in draws.reward + draws.unobserved_mass * worst + onward:
            winner = mean.best(drawn_q)
            total_excess += drawn_q[winner] - mean_q[winner]
    return math.sqrt(2) * np.maximum(total_excess, 0) / bootstrap.n_draws


def _bellman_problem(draws: Draws, nodes: _Nodes, unobserved_value: float) -> BellmanProblem:
    """All the draws side by side, as one problem. Node n of draw b is b·N + n."""
    n_draws, n_pairs = draws.reward.shape
    n_nodes = len(nodes.states)
    has_no_data = np.ones(draws.transition.shape[1])
    has_no_data[nodes.states] = 0
    unobserved = draws.unobserved_mass.ravel() + draws.transition @ has_no_data

    to_nodes = CSR.of(draws.transition[:, nodes.states])
    kill_probability = 1 - to_nodes.matvec(np.ones(n_nodes))
    draw_of_entry = to_nodes.row_indices() // n_pairs
    column = (to_nodes.indices + n_nodes * draw_of_entry).astype(np.int32)
    node = nodes.of_pair + n_nodes * np.arange(n_draws)[:, None]
    return BellmanProblem.of(
        node=node.ravel(),
        reward=draws.reward.ravel() + unobserved_value * unobserved,
        kill_probability=np.maximum(kill_probability, _LEAST_KILL_PROBABILITY),
        transition=to_nodes._replace(indices=column, width=n_draws * n_nodes),
    )


def _solve_draws(problem: BellmanProblem, guess: np.ndarray | None) -> BoundedSolution:
    """The values of all the draws, and the `bound` by which a limit must be widened.

    The draws resemble each other, so sweeps from one `guess` [N] are usually the quickest way.
    Without a guess they are solved as exactly as rounding allows, and nothing is widened.
    """
    if guess is None:
        return solve_bellman(problem, tol=None)._replace(bound=0.0)
    n_draws = problem.n_nodes // len(guess)
    best_first = np.argsort(-guess, kind="stable")
    order = best_first + len(guess) * np.arange(n_draws)[:, None]
    tol = _SWEEP_TOLERANCE * np.abs(problem.reward).max()
    return solve_from_guess(problem, np.tile(guess, n_draws), order.ravel(), tol)
