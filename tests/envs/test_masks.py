"""Action masks of environments that have no table."""

import gymnasium as gym
import numpy as np
import pytest
from support import as_env, stepwise

from sojourn import Option, SojournError, envs, estimators, options
from sojourn.agents import IntraOptionQLearning, ModelBased, OptionCritic, SMDPQLearning

LEARNERS = [SMDPQLearning, IntraOptionQLearning, ModelBased]
FREE, WALK = 0, 1


class Corridor(gym.Env):
    """Two steps cost 1 each. The free action does nothing, and is masked where `hidden`."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, hidden=(0, 1)):
        self.hidden = hidden

    def mask(self):
        return [self.place not in self.hidden, self.place < 2]

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        self.place = (options or {}).get("state", 0)
        return self.place, self.info()

    def step(self, action):
        assert self.mask()[action]
        self.place += action
        return self.place, -float(action), self.place == 2, False, self.info()


class ByMethod(Corridor):
    def action_masks(self):
        return self.mask()


class ByInfo(Corridor):
    def info(self):
        return {"action_mask": np.array(self.mask(), np.int8)}


@pytest.fixture(params=[ByMethod, ByInfo])
def corridor(request):
    return lambda *hidden: stepwise(request.param(*hidden))


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("horizon", [None, 3])
def test_a_masked_option_is_not_available(corridor, learner, horizon):
    env = corridor()
    settings = {} if learner is ModelBased else {"step_size": 1}
    agent = learner(env, options.primitives(env), 0.9, 0, horizon=horizon, **settings).learn(100)
    q = agent.q[0] if horizon else agent.q
    assert q[0] == pytest.approx([-np.inf, -1.9])
    assert q[1, FREE] == -np.inf


def test_option_critic_keeps_to_the_masks(corridor):
    agent = OptionCritic(corridor(), 2, 0.9, 0, step_size=1).learn(200)
    assert agent.v[0] == pytest.approx(-1.9)
    assert not agent.options[0].policy[:2, FREE].any()


def test_rollouts_keep_to_the_masks(corridor):
    env = corridor()
    data = estimators.rollout(env, options.primitives(env), 100, 0)
    assert data.available[:2].tolist() == [[False, True]] * 2
    fit = estimators.certainty_equivalent(data, options.primitives(env), 0.9)
    assert fit.model.reward[0].tolist() == [-np.inf, -1]
    with pytest.raises(SojournError, match="chooses option '0' in state 0, where its first action"):
        estimators.rollout(env, options.primitives(env), 100, 0, policy=[FREE] * 3)


def test_uniform_starts_pass_over_a_state_that_allows_nothing(corridor):
    env = corridor((0, 1, 2))
    data = estimators.rollout(env, options.primitives(env), 100, 0, starts="uniform")
    assert set(data.runs.state) == {0, 1}


def test_the_wrappers_mask(corridor):
    either = Option(lambda _: [0.5, 0.5], 1.0)
    env = envs.OptionsWrapper(corridor(), [Option(FREE, 1.0), Option(WALK, 1.0), either], 0.9)
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [0, 1, 0]
    assert env.action_masks().tolist() == [False, True, False]
    with pytest.raises(SojournError, match="not available in state 0"):
        env.step(0)
    agent = SMDPQLearning(env, options.primitives(env), 0.9, 0, step_size=1).learn(50)
    assert agent.q[0] == pytest.approx([-np.inf, -1.9, -np.inf])


def test_a_masked_action_in_mid_run_is_refused(corridor):
    env, dawdle = corridor(), Option([WALK, FREE, FREE], 0.0, name="dawdle")
    cause = "option 'dawdle' would take action 0 in state 1"
    with pytest.raises(SojournError, match=cause):
        estimators.rollout(env, [dawdle], 10, 0)
    never_run = IntraOptionQLearning(env, [Option(WALK, 1.0), dawdle], 0.9, 0, behaviour=[0] * 3)
    with pytest.raises(SojournError, match=cause):
        never_run.learn(10)
    wrapped = envs.OptionsWrapper(env, [dawdle], 0.9)
    wrapped.reset(seed=0)
    with pytest.raises(SojournError, match=cause):
        wrapped.step(0)


def test_a_mask_that_changes_is_refused():
    class Tiring(ByInfo):
        def reset(self, *, seed=None, options=None):
            self.hidden = () if self.hidden else (0,)
            return super().reset()

    with pytest.raises(SojournError, match="differs between visits to state 0, at action 0"):
        SMDPQLearning(Tiring, options.primitives(Tiring()), 0.9, 0).learn(500)


def test_a_mask_from_beneath_an_action_wrapper_is_refused(corridor):
    env = gym.wrappers.TransformAction(corridor(), lambda action: 1 - action, None)
    with pytest.raises(SojournError, match="beneath TransformAction"):
        SMDPQLearning(env, options.primitives(env), 0.9, 0).learn(10)


@pytest.mark.parametrize("mask", [[1], [1, 2], "ab", [[1, 1]]])
def test_a_malformed_mask_is_refused(mask):
    env = ByMethod()
    env.action_masks = lambda: mask
    with pytest.raises(SojournError, match="action_masks"):
        SMDPQLearning(env, options.primitives(env), 0.9, 0).learn(10)


def test_a_table_decides_unless_a_wrapper_has_a_mask_of_its_own():
    class NoDropping(gym.Wrapper):
        def action_masks(self):
            return np.arange(6) < 5

    taxi = gym.make("Taxi-v4")
    actions = options.primitives(taxi)
    assert estimators.rollout(stepwise(taxi), actions, 500, 0).available.all()
    assert set(estimators.rollout(NoDropping(taxi), actions, 500, 0).steps.action) == set(range(5))


def test_a_table_behind_an_observation_wrapper_still_masks():
    table = {0: {1: [(1.0, 0, -1.0, True)]}}
    env = gym.wrappers.TransformObservation(as_env(table), int, None)
    agent = SMDPQLearning(env, options.primitives(env), 0.9, 0).learn(20)
    assert agent.q[0].tolist() == [-np.inf, -1]
