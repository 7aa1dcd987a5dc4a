"""The formulas behind `compare`, on literal numbers and by differences."""

import numpy as np
import pytest

from sojourn import equations


def test_a_rate_of_1_over_one_step():
    assert equations.step_equivalent(0.5) == pytest.approx(0.721348)
    assert equations.step_equivalent(1) == 1
    assert equations.step_equivalent(0) == 0


def test_the_influence_of_a_run_is_the_derivative_by_its_case_weight():
    outcome = np.array([1.0, 0.0, 4.0, 0.0, 0.0, 2.0, 9.0])
    is_cut = outcome == 0

    def weights(counted):
        return (
            counted
            * ~is_cut
            * equations.aalen_johansen_weights(
                finished=counted * ~is_cut, censored=counted * is_cut
            )
        )

    case_weight = np.array([1, 2, 0.5, 1, 3, 1, 1])
    mean = weights(case_weight) @ outcome
    nudged = case_weight * (1 + 1e-7 * np.eye(len(outcome)))
    derivative = [(weights(each) @ outcome - mean) / 1e-7 for each in nudged]
    twice = equations.aalen_johansen_influence(
        deviation=np.tile(outcome - mean, 2),
        weight=np.tile(weights(case_weight), 2),
        counts=[7, 7],
        case_weight=np.tile(case_weight, 2),
    )
    assert twice == pytest.approx(np.tile(derivative, 2), abs=1e-5)
