"""Your own map and options, learned against exact."""

import gymnasium as gym
import numpy as np

from sojourn import agents, envs, options, planners

WAREHOUSE = """
    S...#....
    ....#..X.
    .........
    ....#....
    ##.###.##
    ....#...G
"""

env = gym.make("sojourn/GridWorld-v0", layout=WAREHOUSE, slip=0.1, step_cost=0.01)
mdp = envs.to_mdp(env)
opts = [
    *options.primitives(mdp),
    options.subgoal(mdp, ["(2,4)"], name="to the passage"),
    options.subgoal(mdp, ["(4,6)"], name="to the dock"),
]

model = planners.option_model(mdp, opts, gamma=0.95)
best = planners.solve(model)
agent = agents.SMDPQLearning(env, opts, gamma=0.95, seed=0, starts="uniform").learn(5_000_000)

start = env.unwrapped.state_at(0, 0)
regret = best.v[start] - planners.evaluate(model, agent.policy).v[start]
print(f"The start is worth {best.v[start]:.4f}, and was learned as {agent.v[start]:.4f}.")
print(f"The largest error in V is {np.abs(agent.v - best.v).max():.4f}; regret is {regret:.4f}.")
