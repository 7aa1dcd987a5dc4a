import gymnasium as gym
import pytest
from hypothesis import HealthCheck, settings

from sojourn import envs, options

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def rooms():
    """Four rooms: the environment, its MDP, and all twelve options."""
    env = gym.make("sojourn/FourRooms-v0")
    return env, envs.to_mdp(env), options.standard(env)
