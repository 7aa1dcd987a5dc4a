"""Random problems, and slow, plain methods that share no code with the package."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy import optimize

from sojourn import MDP, Option, envs, planners


class Outcome(NamedTuple):
    """One entry of a table, for writing small ones by name."""

    probability: float = 1.0
    next_state: int = 0
    reward: float = 0.0
    terminated: bool = False


class RandomProblem(NamedTuple):
    env: gym.Env
    table: list
    options: list[Option]


def one_state(*outcomes):
    """The table with one state and one action, which has these outcomes."""
    return [[list(outcomes)]]


def random_table(rng, n_states=5, n_actions=3, ending=0.15):
    """Outcomes may share a next state, and any of them may end the episode."""

    def outcomes():
        probabilities = rng.dirichlet(np.full(3, 3.0))
        next_states = rng.integers(n_states, size=3).tolist()
        return [
            (probability, next_state, rng.uniform(-1, 1), rng.random() < ending)
            for probability, next_state in zip(probabilities, next_states, strict=True)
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
    return RandomProblem(as_env(table, limit), table, random_options(rng, timeout=timeout))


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
    n_states, n_actions = len(table), len(table[0])
    transition = np.zeros((n_states, n_actions, n_states))
    expected_reward = np.zeros((n_states, n_actions))
    for state, action in np.ndindex(n_states, n_actions):
        for probability, next_state, reward, terminated in table[state][action]:
            expected_reward[state, action] += probability * reward
            if not terminated:
                transition[state, action, next_state] += probability
    return transition, expected_reward


def one_step(table, option):
    """The option's P[s,s'], R[s] and β[s]."""
    transition, reward = dense(table)
    n_states, n_actions = reward.shape
    policy = np.asarray(option.policy)
    if policy.ndim < 2:
        policy = np.eye(n_actions)[np.broadcast_to(policy, n_states)]
    beta = np.broadcast_to(option.termination, n_states)
    return np.einsum("sa,sat->st", policy, transition), (policy * reward).sum(axis=1), beta


def summed_over_k(table, option, gamma, longest=400):
    """r[s], p[s,s'], exit[s,s'] and E[k][s], by following the option one step at a time."""
    transition, reward, beta = one_step(table, option)
    running = np.eye(len(reward))  # by start: the probability of taking step k from each state
    r = p = exits = duration = 0
    for k in range(1, longest):
        r += gamma ** (k - 1) * running @ reward
        duration += running.sum(axis=1)
        arrived = running @ transition
        stops = 1.0 if k == option.timeout else beta
        p += gamma**k * arrived * stops
        exits += arrived * stops
        running = arrived * (1 - stops)
    return r, p, exits, duration


def flat_values(table, options, gamma, mu=None, interrupt=False, sweeps=600, final=None):
    """Q[S,O] by iteration over (option, steps run, state). `mu` is None for the optimum.

    With `final`, that is the value after the last sweep, whatever is running.
    """
    n_states = len(table)
    steps = [one_step(table, option) for option in options]
    available = np.ones((n_states, len(options)), bool)
    for index, option in enumerate(options):
        if option.initiation is not None:
            available[:, index] = option.initiation

    # values[o][n, s] is that of going on with option o in s, once it has run n steps.
    last = np.zeros(n_states) if final is None else final
    values = [np.tile(last, (option.timeout or 1, 1)) for option in options]

    def q_at_initiation():
        return np.column_stack([by_steps_run[0] for by_steps_run in values])

    for _ in range(sweeps):
        if mu is None:
            v = np.where(available, q_at_initiation(), -np.inf).max(axis=1)
        else:
            v = (mu * q_at_initiation()).sum(axis=1)
        for index, (transition, reward, beta) in enumerate(steps):
            going_on = values[index]
            if options[index].timeout:
                going_on = np.vstack([going_on[1:], v])
            if interrupt:
                going_on = np.maximum(going_on, v)
            on_arrival = beta * v + (1 - beta) * going_on
            values[index] = reward + gamma * on_arrival @ transition.T
    return np.where(available, q_at_initiation(), -np.inf)


def linear_program(transition, reward, gamma):
    """The least V with V ≥ R + γPV."""
    n_states, n_actions = reward.shape
    own_state = np.repeat(np.eye(n_states), n_actions, axis=0)
    return optimize.linprog(
        c=np.ones(n_states),
        A_ub=gamma * transition.reshape(-1, n_states) - own_state,
        b_ub=-reward.ravel(),
        bounds=(None, None),
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    ).x


def assert_mean(samples, expected, sigmas=5.0):
    """The mean of independent samples, along the first axis, within its standard errors."""
    samples = np.asarray(samples, float)
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - expected), sigmas * error + 1e-9)


def log_frame(*rows, columns="state option next_state duration reward"):
    return pd.DataFrame(rows, columns=columns.split())
