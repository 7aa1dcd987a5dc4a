"""Steps until the greedy policy is within 1% of optimal from the start, by learner.

Q-learning is tuned over a grid on the same seeds that score it. ModelBased has its defaults.
"""

from itertools import product

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed

from sojourn import agents, envs, options, planners

GAMMA, SEEDS = 0.9, range(30)
CHECKS = np.unique(np.geomspace(200, 20_000_000, 64).astype(int))
GRID = [
    {"step_size": step_size, "epsilon": epsilon, "initial_q": initial_q}
    for step_size, epsilon, initial_q in product(
        (1 / 4, 1 / 16, agents.Decay(0.75), agents.Decay(0.75, 4), agents.Decay(1, 4)),
        (0.1, 0.3, 1.0),
        (0.0, 1.0),
    )
]
TASKS = {
    "four rooms, goal (7,9)": ("sojourn/FourRooms-v0", {}, options.standard),
    "four rooms, goal (9,9)": ("sojourn/FourRooms-v0", {"goal": (9, 9)}, options.standard),
    "3 x 3 rooms": ("sojourn/Rooms-v0", {}, options.standard),
    "four rooms, primitives only": ("sojourn/FourRooms-v0", {}, options.primitives),
    "3 x 3 rooms, primitives only": ("sojourn/Rooms-v0", {}, options.primitives),
}


def median_steps(task, learner, settings, give_up=np.inf):
    """The first check at which half of the seeds have been within 1%."""
    name, kwargs, build = TASKS[task]
    env = gym.make(name, **kwargs)
    opts = build(env)
    model = planners.option_model(envs.to_mdp(env), opts, GAMMA)
    best = planners.solve(model, None).v[0]
    waiting = [learner(env, opts, GAMMA, seed, **settings) for seed in SEEDS]
    for steps in CHECKS[give_up >= CHECKS]:
        policies = [agent.learn(steps - agent.steps).policy for agent in waiting]
        values = [planners.evaluate(model, policy, None).v[0] for policy in policies]
        waiting = [agent for agent, v in zip(waiting, values, strict=True) if v < 0.99 * best]
        if len(waiting) <= len(SEEDS) / 2:
            return steps
    return np.inf


def compare(task):
    tuned, settings = np.inf, None
    for candidate in reversed(GRID):
        if (steps := median_steps(task, agents.SMDPQLearning, candidate, tuned)) < tuned:
            tuned, settings = steps, candidate
    ours = median_steps(task, agents.ModelBased, {})
    return f"{task}: {ours:,} steps against {tuned:,} ({tuned / ours:.1f}x), tuned to {settings}"


def main():
    for line in Parallel(-1, return_as="generator")(delayed(compare)(task) for task in TASKS):
        print(line, flush=True)
