"""A copy of an environment or of a learner acts as the original does, or is refused."""

import copy
import functools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import joblib
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TransformReward
from support import random_problem, stepwise

from sojourn import Option, SojournError, options
from sojourn.agents import IntraOptionQLearning, ModelBased, OptionCritic, SMDPQLearning

STEP = [Option(0, 1.0)]
current = None


class Ledge(gym.Env):
    """Two steps, the second of which falls. It pays nothing itself."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.Discrete(1)

    def __init__(self):
        self.place = np.zeros(1, int)
        self.seen = self.place[:1]
        self.marks = {"fallen": False}

    def fallen(self):
        return bool(self.place[0] == 2)

    def reset(self, *, seed=None, options=None):
        self.place[0] = 0
        return 0, {}

    def step(self, action):
        self.place[0] += 1
        self.marks["fallen"] = self.fallen()
        return int(self.seen[0]), 0.0, self.fallen(), False, {}


def reads_a_global(reward):
    return reward - current.fallen()


class ReadsAGlobal(gym.RewardWrapper):
    def reward(self, reward):
        return reward - current.fallen()


class Penalised(gym.RewardWrapper):
    def __init__(self, env, fallen):
        super().__init__(env)
        self.fallen = fallen

    def reward(self, reward):
        return reward - self.fallen()


def by_part(base):
    place = base.place
    return TransformReward(base, lambda reward: reward - (place[0] == 2))


def by_weak_reference(base):
    reference = weakref.ref(base)
    return Penalised(base, lambda: reference().fallen())


def by_class_attribute(base):
    class Watching(gym.RewardWrapper):
        watched = base

        def reward(self, reward):
            return reward - self.watched.fallen()

    return Watching(base)


TIES = {
    "closure": lambda base: TransformReward(base, lambda reward: reward - base.fallen()),
    "default": lambda base: TransformReward(base, lambda reward, b=base: reward - b.fallen()),
    "global": lambda base: TransformReward(base, reads_a_global),
    "method": lambda base: Penalised(base, base.fallen),
    "built-in method": lambda base: Penalised(base, functools.partial(base.marks.get, "fallen")),
    "part": by_part,
}


@pytest.fixture
def base(monkeypatch):
    monkeypatch.setitem(globals(), "current", Ledge())
    return current


def learner_on(env):
    return SMDPQLearning(env, STEP, 0.9, 0, step_size=0.5)


@pytest.mark.parametrize("tie", TIES.values(), ids=TIES)
def test_a_function_that_reads_the_original_reads_the_copy(base, tie):
    agent = learner_on(tie(base)).learn(1)
    twins = [copy.deepcopy(agent), copy.copy(agent), agent]
    for twin in twins:
        assert twin.learn(199).q[:2, 0] == pytest.approx([-0.9, -1])
        assert twin.steps == 200
    assert base.place[0] == 0


@pytest.mark.parametrize("tie", [ReadsAGlobal, by_class_attribute, by_weak_reference])
def test_what_cannot_be_rebuilt_needs_a_factory(base, tie):
    env = tie(base)
    with pytest.raises(SojournError, match="pass a function that makes the environment"):
        learner_on(env)
    agent = learner_on(lambda: env).learn(200)
    assert agent.q[1, 0] == pytest.approx(-1)
    with pytest.raises(SojournError, match="original"):
        copy.deepcopy(agent)


@pytest.mark.parametrize("tie", [ReadsAGlobal, TIES["global"]])
def test_a_pickle_that_would_read_the_original_is_refused(base, tie):
    with pytest.raises(SojournError, match=r"self\.env"):
        pickle.dumps(learner_on(lambda: tie(base)))


def test_harmless_lambdas_are_shared():
    paid, lake = [], gym.make("FrozenLake-v1", is_slippery=False)
    env = TransformReward(lake, lambda reward: paid.append(reward) or -lake.unwrapped.ncol)
    assert SMDPQLearning(env, STEP, 0, 0).learn(7).q[0, 0] == -4
    assert len(paid) == 7


class Rebuilt(Ledge, gym.utils.EzPickle):
    def __init__(self):
        Ledge.__init__(self)
        gym.utils.EzPickle.__init__(self)
        self.prize = 0.0

    def step(self, action):
        terminated, truncated, info = super().step(action)[2:]
        self.seen = self.place
        return int(self.place[0]), self.prize * terminated, terminated, truncated, info


def test_an_environment_that_pickles_as_its_arguments_keeps_its_state():
    env = Rebuilt()
    env.prize = 5.0
    agent = pickle.loads(pickle.dumps(learner_on(env).learn(1))).learn(199)
    assert agent.episodes.to_numpy().tolist() == [[2, 5, True]] * 100


def test_a_factorys_environment_is_stepped_where_it_is_watched():
    env = RecordEpisodeStatistics(gym.make("FrozenLake-v1"))
    actions = options.primitives(env)
    on_a_copy = SMDPQLearning(env, actions, 0.9, 0).learn(2000)
    assert on_a_copy.compiled and env.episode_count == 0
    on_its_own = SMDPQLearning(lambda: env, actions, 0.9, 0).learn(2000)
    assert env.episode_count == len(on_its_own.episodes) > 100
    np.testing.assert_array_equal(on_its_own.q, on_a_copy.q)


@pytest.mark.parametrize("learner", [SMDPQLearning, IntraOptionQLearning, ModelBased, OptionCritic])
@pytest.mark.parametrize("path", [lambda env: env, stepwise], ids=["table", "step"])
def test_a_learner_mapped_read_only_learns(tmp_path, learner, path):
    env, _, opts = random_problem(0, timeout=None)
    agent = learner(path(env), 2 if learner is OptionCritic else opts, 0.9, 0).learn(100)
    joblib.dump(agent, tmp_path / "agent")
    mapped = joblib.load(tmp_path / "agent", mmap_mode="r")
    np.testing.assert_array_equal(mapped.learn(500).q, agent.learn(500).q)


def test_an_environment_mapped_read_only_is_stepped(tmp_path):
    joblib.dump(learner_on(Rebuilt()), tmp_path / "agent")
    assert len(joblib.load(tmp_path / "agent", mmap_mode="r").learn(10).episodes) == 5


def test_a_vector_environment_mapped_read_only_is_stepped(tmp_path):
    vector = gym.make_vec("sojourn/FourRooms-v0", 3)
    vector.reset(seed=0)
    joblib.dump(vector, tmp_path / "vector")
    mapped = joblib.load(tmp_path / "vector", mmap_mode="r")
    for _ in range(20):
        np.testing.assert_array_equal(mapped.step([1, 2, 1])[0], vector.step([1, 2, 1])[0])


def test_threads_take_turns(rooms):
    shared, alone = (ModelBased(rooms[0], rooms[2], 0.9, 0) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda steps: shared.learn(steps).q, [20_000] * 4))
    np.testing.assert_array_equal(shared.q, alone.learn(80_000).q)
