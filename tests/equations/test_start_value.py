import numpy as np

from sojourn.equations.starts import start_value


def test_only_the_states_in_which_episodes_start_count():
    initial = np.array([0.25, 0.75, 0.0, 0.0])
    assert start_value(initial, np.array([4.0, 8.0, -np.inf, np.nan])) == 7
