import numpy as np

from sojourn import equations


def test_the_eigenpurpose_pays_for_climbing_the_eigenvector():
    now = np.array([0.5, 0.5, -1.0])
    following = np.array([0.75, -0.25, -1.0])
    assert equations.eigenpurpose_reward(now, following).tolist() == [0.25, -0.75, 0]
