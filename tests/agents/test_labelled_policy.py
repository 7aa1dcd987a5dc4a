import gymnasium as gym
import pytest

from sojourn import agents, envs, options, planners


def test_a_learners_policy_is_matched_by_label():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    mdp = envs.to_mdp(env)
    actions = options.primitives(mdp)
    learner = agents.SMDPQLearning(env, actions, 0.9, seed=0).learn(200_000)
    reordered = planners.option_model(mdp, actions[::-1], 0.9)
    assert planners.evaluate(reordered, learner.policy).v[0] == pytest.approx(0.9**5)
