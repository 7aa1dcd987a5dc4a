"""Each formula of planning, on numbers that can be checked by hand."""

import numpy as np
import pytest
from scipy import sparse

from sojourn import equations
from sojourn.equations import Bounds, Occupancy

# From its first state the option always goes on to its second. There it stays or stops, evenly.
CONTINUATION = np.array([[0.0, 1.0], [0.0, 0.5]])
TERMINATION = np.array([[0.0], [0.5]])
STEP_REWARD = np.array([2.0, 3.0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_fundamental_matrix(form):
    visits = equations.fundamental_matrix(form(CONTINUATION), gamma=0.5) @ np.eye(2)
    assert visits == pytest.approx(np.array([[1, 2 / 3], [0, 4 / 3]]))


def test_reward_model():
    # r₂ = 3 + 0.5 · 0.5 r₂ = 4, and r₁ = 2 + 0.5 · 4.
    fundamental = equations.fundamental_matrix(CONTINUATION, gamma=0.5)
    assert equations.reward_model(fundamental, STEP_REWARD) == pytest.approx([4, 4])


def test_transition_model():
    # p₂ = Σ_k 0.5^k · 0.5^k = 1/3, and p₁ takes one more step.
    fundamental = equations.fundamental_matrix(CONTINUATION, gamma=0.5)
    found = equations.transition_model(fundamental, TERMINATION, gamma=0.5)
    assert found[:, 0] == pytest.approx([1 / 6, 1 / 3])


def test_expected_duration():
    fundamental = equations.fundamental_matrix(CONTINUATION)
    assert equations.expected_duration(fundamental) == pytest.approx([3, 2])


def test_forward_step():
    # Half of the runs are here, having earned 4 each. A quarter of those move, and are paid 8.
    before = Occupancy(probability=np.array([0.5]), reward=np.array([2.0]))
    after = equations.forward_step(before, np.array([[0.25]]), np.array([[2.0]]), discount=0.5)
    assert after.probability == pytest.approx([0.125])
    assert after.reward / after.probability == pytest.approx([4 + 0.5 * 8])


def test_discounted_probability():
    found = equations.discounted_probability(np.array([0.6, 0.4]), np.array([1, 2]), gamma=0.9)
    assert found == pytest.approx([0.54, 0.324])


@pytest.mark.parametrize(("gamma", "time"), [(0, 1), (0.5, 1.75), (1, 3)])
def test_discounted_time(gamma, time):
    assert equations.discounted_time(np.array([0, 3]), gamma) == pytest.approx([0, time])


@pytest.mark.parametrize(
    ("reward", "discount", "total"), [(2, 0.75, 8), (2, 1, np.inf), (-2, 1, -np.inf), (0, 1, 0)]
)
def test_perpetuity(reward, discount, total):
    assert equations.perpetuity(reward, discount) == total


def test_bellman_backup():
    q = equations.bellman_backup(np.array([1.2]), np.array([[0.54, 0.324]]), np.array([2.0, 3.0]))
    assert q == pytest.approx([3.252])


def test_optimal_value_and_policy_value():
    q = np.array([[1.0, 3.0, -np.inf]])
    assert equations.optimal_value(q).tolist() == [3]
    assert equations.policy_value(np.array([[0.25, 0.75, 0.0]]), q).tolist() == [2.5]


@pytest.mark.parametrize(
    ("change", "bounds"), [((1, 2), (1, 18)), ((-1, 2), (-9, 18)), ((-2, -1), (-18, -1))]
)
def test_macqueen_bounds(change, bounds):
    # Later backups repeat a change between 0.5/0.5 = 1 and 0.9/0.1 = 9 more times.
    found = equations.macqueen_bounds(Bounds(*change), kill_probability=Bounds(0.1, 0.5))
    assert found == pytest.approx(bounds)
