"""Random problems, and slow, plain methods that share no code with the package."""

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy import optimize

from sojourn import MDP, Option, envs, planners


def random_table(rng, n_states=5, n_actions=3, ending=0.15):
    """Outcomes may share a next state, and any of them may end the episode."""

    def outcomes():
        chances = rng.dirichlet(np.full(3, 3.0))
        to = rng.integers(n_states, size=3).tolist()
        return [
            (p, s, rng.uniform(-1, 1), rng.random() < ending)
            for p, s in zip(chances, to, strict=True)
        ]

    return [[outcomes() for _ in range(n_actions)] for _ in range(n_states)]


def random_options(rng, n_states=5, n_actions=3, timeout=3):
    """One action, a stochastic option, one that starts in few states, and one with a timeout."""
    return [
        Option(0, 1.0, name="step"),
        Option(
            rng.dirichlet(np.full(n_actions, 2.0), n_states),
            rng.uniform(0.2, 0.7, n_states),
            name="mixed",
        ),
        Option(
            rng.integers(n_actions, size=n_states),
            rng.uniform(0.1, 0.6, n_states),
            np.arange(n_states) % 2 == 0,
            name="local",
        ),
        Option(rng.integers(n_actions, size=n_states), 0.2, timeout=timeout, name="timed"),
    ]


def random_problem(seed, timeout=3, limit=None):
    """An environment, its table and options."""
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    return as_env(table, limit), table, random_options(rng, timeout=timeout)


def as_env(table, limit=None, initial=None):
    env = envs.TabularEnv(MDP.from_table(table, initial))
    return env if limit is None else gym.wrappers.TimeLimit(env, limit)


def stepwise(env):
    """Behind a wrapper that is not known to be harmless, which forces the Python driver."""
    return gym.Wrapper(env)


def exact(env, options, gamma):
    model = planners.option_model(envs.to_mdp(env), options, gamma)
    return model, planners.solve(model, None)


def dense(table):
    """P[s,a,s'] with the episode still going, and R[s,a]."""
    moves = np.zeros((len(table), len(table[0]), len(table)))
    reward = np.zeros(moves.shape[:2])
    for s, a in np.ndindex(reward.shape):
        for p, to, r, ends in table[s][a]:
            moves[s, a, to] += p * (not ends)
            reward[s, a] += p * r
    return moves, reward


def one_step(table, option):
    """The option's P[s,s'], R[s] and β[s]."""
    moves, reward = dense(table)
    policy = np.asarray(option.policy)
    if policy.ndim < 2:
        policy = np.eye(reward.shape[1])[np.broadcast_to(policy, len(reward))]
    beta = np.broadcast_to(option.termination, len(reward))
    return np.einsum("sa,sat->st", policy, moves), (policy * reward).sum(axis=1), beta


def summed_over_k(table, option, gamma, longest=400):
    """r[s], p[s,s'], exit[s,s'] and E[k][s], by following the option one step at a time."""
    moves, reward, beta = one_step(table, option)
    alive, r, p, exits, duration = np.eye(len(reward)), 0, 0, 0, 0
    for k in range(1, longest):
        r, duration = r + gamma ** (k - 1) * alive @ reward, duration + alive.sum(axis=1)
        stop = np.ones_like(beta) if k == option.timeout else beta
        p, exits = p + gamma**k * alive @ moves * stop, exits + alive @ moves * stop
        alive = alive @ moves * (1 - stop)
    return r, p, exits, duration


def flat_values(table, options, gamma, mu=None, interrupt=False, sweeps=600, final=None):
    """Q[S,O] by iteration over (option, steps run, state). `mu` is None for the optimum.

    With `final`, that is the value after the last sweep, whatever is running.
    """
    parts = [one_step(table, option) for option in options]
    n_states = len(table)
    open_ = np.array(
        [np.ones(n_states, bool) if o.initiation is None else o.initiation for o in options]
    ).T
    start = np.zeros(n_states) if final is None else final
    held = [np.tile(start, (option.timeout or 1, 1)) for option in options]
    for _ in range(sweeps):
        q = np.array([each[0] for each in held]).T
        v = np.where(open_, q, -np.inf).max(axis=1) if mu is None else (mu * q).sum(axis=1)
        for index, (option, (moves, reward, beta)) in enumerate(zip(options, parts, strict=True)):
            going_on = np.vstack([held[index][1:], v]) if option.timeout else held[index]
            going_on = np.maximum(going_on, v) if interrupt else going_on
            held[index] = reward + gamma * (beta * v + (1 - beta) * going_on) @ moves.T
    return np.where(open_, np.array([each[0] for each in held]).T, -np.inf)


def linear_program(moves, reward, gamma):
    """The least V with V ≥ R + γPV."""
    n_states, n_actions = reward.shape
    rows = gamma * moves.reshape(-1, n_states) - np.repeat(np.eye(n_states), n_actions, axis=0)
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return optimize.linprog(
        np.ones(n_states), rows, -reward.ravel(), bounds=(None, None), options=tight
    ).x


def assert_mean(samples, expected, sigmas=5.0):
    """The mean of independent samples, along the first axis, within its standard errors."""
    samples = np.asarray(samples, float)
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - expected), sigmas * error + 1e-9)


def log_frame(*rows, columns="state option next_state duration reward"):
    return pd.DataFrame(rows, columns=columns.split())
