"""Functions that hold the environment, or a piece of it, from outside."""

import copy
import pickle
import threading
import weakref

import gymnasium as gym
import numpy as np
import pytest

from sojourn import Option, SojournError, agents, envs, estimators, options


class Chain(gym.Env):
    """Three steps to the end, which pay nothing."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(1)
    at = 0

    def __init__(self):
        self.position = np.zeros(2)
        self.doors = np.array([0, 0, 1, np.nan])
        self.has_key = False

    def reset(self, *, seed=None, options=None):
        self.at = self.position[0] = 0
        self.goal = 2
        return 0, {}

    def step(self, action):
        self.at += 1
        self.position[0] = self.at
        if self.at > 99:
            self.has_key = True
        return self.at, 0.0, self.at == 3, False, {}


LIVE = {
    "termination": lambda env: Option(0, lambda _: float(env.at == 2)),
    "never true on a walk": lambda env: Option(0, lambda _: float(env.position[0] == 50)),
    "never set on a walk": lambda env: Option(0, lambda _: float(bool(env.has_key))),
    "a piece": lambda env: Option(0, lambda _, position=env.position: float(position[0] == 2)),
    "policy": lambda env: Option(lambda _: env.at // 9, 1.0),
    "initiation": lambda env: Option(0, 1.0, lambda _: env.at < 2),
}


@pytest.mark.parametrize("make_option", LIVE.values(), ids=LIVE)
def test_an_option_that_reads_the_running_environment_is_refused(make_option):
    env = Chain()
    for source in (env, lambda: env):
        with pytest.raises(SojournError, match=r"option 0: \w+ reads something"):
            estimators.rollout(source, [make_option(env)], steps=6, seed=0)
    assert env.at == 0


def test_it_is_refused_with_a_table_and_beside_a_factory():
    env = gym.make("sojourn/FourRooms-v0")
    live = Option(0, lambda _: float(env.unwrapped.state == 100), name="far")
    for source in (env, lambda: gym.make("sojourn/FourRooms-v0")):
        with pytest.raises(SojournError, match="option 'far': termination reads"):
            agents.SMDPQLearning(source, [live], 0.9, seed=0)


def test_it_is_refused_where_the_environment_cannot_be_copied():
    env = Chain()
    env.lock = threading.Lock()
    with pytest.raises(SojournError, match="termination reads"):
        estimators.rollout(lambda: env, [LIVE["termination"](env)], steps=6, seed=0)
    env.reset()
    constant = Option(0, lambda seen: float(seen == env.goal))
    assert estimators.rollout(lambda: env, [constant], 3, seed=0).runs.duration.tolist() == [2, 1]


def test_it_is_honoured_beneath_an_options_wrapper():
    env = Chain()
    wrapped = envs.OptionsWrapper(env, [LIVE["termination"](env)], 0.9)
    data = estimators.rollout(wrapped, options.primitives(wrapped), steps=6, seed=0)
    assert data.runs.duration.tolist() == [2, 1, 2, 1]


def test_an_option_may_read_what_is_constant():
    env = Chain()
    env.reset()
    constant = Option(0, lambda seen: float(seen == env.goal and env.doors[seen] == 1))
    assert estimators.rollout(env, [constant], 6, seed=0).runs.duration.tolist() == [2, 1, 2, 1]

    lake = gym.make("FrozenLake-v1")
    rooms = gym.make("sojourn/FourRooms-v0")
    for source, beta in [
        (lake, lambda seen: float(lake.unwrapped.desc.flat[seen] == b"F")),
        (lake, lambda seen: float(len(lake.unwrapped.P[seen][0]) == 3)),
        (rooms, lambda seen: float(rooms.unwrapped.mdp.state_labels[seen] == "(3,6)")),
    ]:
        learner = agents.SMDPQLearning(source, [Option(1, beta)], 0.9, seed=0)
        assert pickle.loads(pickle.dumps(learner)).compiled


SHARING = {
    "view": lambda base: lambda _, view=base.position[:1]: float(view[0] == 3),
    "vars": lambda base: lambda _, fields=vars(base): float(fields["at"] == 3),  # noqa: B008
    "proxy": lambda base: lambda _, proxy=weakref.proxy(base): float(proxy.at == 3),  # noqa: B008
}


@pytest.mark.parametrize("make_reward", SHARING.values(), ids=SHARING)
def test_a_copy_keeps_what_is_shared(make_reward):
    base = Chain()
    env = gym.wrappers.TransformReward(base, make_reward(base))
    learner = agents.SMDPQLearning(env, [Option(0, 1.0)], 0.9, seed=0).learn(1)
    assert set(copy.deepcopy(learner).learn(29).episodes["reward"]) == {1}
    assert base.at == 0


def test_a_pickle_that_would_part_a_proxy_from_its_object_is_refused():
    env = Chain()
    env.itself = weakref.proxy(env)
    with pytest.raises(SojournError, match="proxy"):
        pickle.dumps(agents.SMDPQLearning(env, [Option(0, 1.0)], 0.9, seed=0))
