"""The formulas of estimation, on numbers that can be checked by hand."""

import numpy as np
import pytest

from sojourn.equations import estimation


def test_product_limit_factor():
    assert estimation.product_limit_factor(events=3, at_risk=12) == 0.75


def test_without_censoring_every_run_weighs_the_same():
    weights = estimation.aalen_johansen_weights(np.array([2, 1, 2]), censored=np.zeros(3, int))
    assert weights == pytest.approx([0.2, 0.2, 0.2])


def test_aalen_johansen_weights():
    """n is 10, 7 and 4. S is 0.8 after the first duration, and 0.8 · 6/7 after the second."""
    finished = np.array([2, 1, 3, 0])
    censored = np.array([1, 2, 1, 0])
    weights = estimation.aalen_johansen_weights(finished, censored)
    assert weights == pytest.approx([1 / 10, 0.8 / 7, 0.8 * 6 / 7 / 4, 0])
    still_running = 0.8 * 6 / 7 * 1 / 4
    assert weights @ finished == pytest.approx(1 - still_running)


def test_a_duration_with_no_censored_run_may_be_pooled_with_the_next():
    apart = estimation.aalen_johansen_weights(np.array([2, 1, 3]), np.array([0, 2, 0]))
    pooled = estimation.aalen_johansen_weights(np.array([3, 3]), np.array([2, 0]))
    assert apart == pytest.approx([1 / 8, 1 / 8, 5 / 24])
    assert pooled == pytest.approx([1 / 8, 5 / 24])


def test_intra_option_reward_target():
    target = estimation.intra_option_reward_target(reward=1, discount=0.5, beta=0.25, next_reward=8)
    assert target == 4


@pytest.mark.parametrize(("arrived", "expected"), [(False, 0.15), (True, 0.275)])
def test_intra_option_transition_target(arrived, expected):
    target = estimation.intra_option_transition_target(
        arrived, discount=0.5, beta=0.25, next_transition=0.4
    )
    assert target == pytest.approx(expected)


def test_value_error_terms():
    """The true d is (0.8, 0.6, none) and the estimated d is (0.5, none, 0.4)."""
    true = estimation.ModelArrays(
        reward=np.array([1.0]), transition=np.array([[0.4, 0.3, 0]]), exit=np.array([[0.5, 0.5, 0]])
    )
    estimated = estimation.ModelArrays(
        reward=np.array([0.5]),
        transition=np.array([[0.4, 0, 0.08]]),
        exit=np.array([[0.8, 0, 0.2]]),
    )
    terms = estimation.value_error_terms(true, estimated, v=np.array([10.0, 20.0, -5.0]))
    assert terms.reward == pytest.approx([-0.5])
    assert terms.exit == pytest.approx([0.3 * 0.8 * 10 - 0.5 * 0.6 * 20 - 0.2 * 0.4 * 5])
    assert terms.discount == pytest.approx([0.8 * (0.5 - 0.8) * 10])
    assert terms.gross == pytest.approx([0.5 + 0.3 * 20 + 0.08 * 5])


def test_duration_slope():
    assert estimation.duration_slope(np.array([4.0]), gamma=0.5) == pytest.approx([-2.772589])


def test_delay_to_reach():
    """1 + 0.5^δ · 8 is 3 at δ = 2 and 17 at δ = −1, and is never below 1."""
    delay = estimation.delay_to_reach(
        q=np.array([3.0, 17.0, 0.0]), reward=np.ones(3), onward_value=np.full(3, 8.0), gamma=0.5
    )
    assert delay == pytest.approx([2, -1, np.nan], nan_ok=True)
