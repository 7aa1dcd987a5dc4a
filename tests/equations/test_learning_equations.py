"""The update rules, on numbers that can be checked by hand."""

import math

import numpy as np
import pytest
from scipy.special import softmax

from sojourn import equations


def test_td_update():
    assert equations.td_update(value=2.0, target=10.0, step_size=0.25) == 4.0


def test_smdp_target():
    # Three rewards of 1 at γ = 0.5, and then a state worth 8.
    assert equations.smdp_target(reward=1.75, discount=0.125, next_value=8.0) == 2.75


@pytest.mark.parametrize(("beta", "expected"), [(0.0, 4.0), (0.25, 5.0), (1.0, 8.0)])
def test_arrival_value(beta, expected):
    assert equations.arrival_value(beta, q=4.0, v=8.0) == expected


def test_an_option_is_interrupted_only_where_it_is_worse():
    assert equations.interrupted_arrival_value(beta=0.25, q=4.0, v=8.0) == 8.0
    assert equations.interrupted_arrival_value(beta=0.25, q=8.0, v=4.0) == 7.0


def test_intra_option_target():
    assert equations.intra_option_target(reward=1.0, discount=0.5, beta=0.25, q=4.0, v=8.0) == 3.5


def test_weighted_mean_update():
    # Terms 4 and 8 with weights 1 and 3 have mean 7. With 0 in place of the 4, it is 6.
    assert equations.weighted_mean_update(mean=7.0, change=-4.0, weight=1, total_weight=4) == 6.0


def test_termination_probability():
    assert equations.termination_probability(math.log(3)) == pytest.approx(0.75)


def test_termination_gradient():
    gradient = equations.termination_gradient(beta=0.75, advantage=-2.0, margin=0.4)
    assert gradient == pytest.approx(-0.3)


def test_the_termination_gradient_is_that_of_minus_the_arrival_value():
    def arrival(preference):
        return equations.arrival_value(equations.termination_probability(preference), q=1, v=3)

    slope = (arrival(0.7 + 1e-6) - arrival(0.7 - 1e-6)) / 2e-6
    beta = equations.termination_probability(0.7)
    assert equations.termination_gradient(beta, advantage=-2, margin=0) == pytest.approx(-slope)


def test_natural_policy_step():
    assert equations.natural_policy_step(preference=1.0, advantage=-2.0, step_size=0.25) == 0.5


def test_the_fisher_matrix_turns_the_natural_step_into_the_gradient():
    preferences = np.array([0.3, -1.0, 0.5])
    q = np.array([1.0, 4.0, 2.0])
    policy = softmax(preferences)
    nudges = 1e-6 * np.eye(3)
    gradient = [(softmax(preferences + d) - softmax(preferences - d)) @ q / 2e-6 for d in nudges]
    step = [equations.natural_policy_step(0.0, value - policy @ q, 1.0) for value in q]
    fisher = np.diag(policy) - np.outer(policy, policy)
    assert fisher @ step == pytest.approx(gradient)


def test_confidence_radius():
    assert equations.confidence_radius(0.5, log_visits=4, tries=16) == pytest.approx(0.25)
    assert equations.confidence_radius(0.5, log_visits=16, tries=1) == 1.0


def test_unseen_probability():
    assert [equations.unseen_probability(tries) for tries in (0, 3, 10**6)] == [1.0, 0.125, 0.0]


def test_optimistic_value():
    # A quarter of the way from the mean 2 to 6 is 3, and half of the way from there to 11 is 7.
    value = equations.optimistic_value(8.0, 4, best_seen=6.0, radius=0.25, ceiling=11.0, unseen=0.5)
    assert value == 7.0
