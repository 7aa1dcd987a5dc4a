import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flat_values, random_problem, random_table

from sojourn import MDP, SojournError, envs, options, planners
from sojourn.planners import Stage


@pytest.mark.parametrize(
    ("actions", "final", "totals", "optimal", "greedy"),
    [
        (
            {"A": (6, "m"), "B": (3, {"h": 0.8, "z": 0.2})},
            {"m": 2, "h": 10, "z": 0},
            [8, 11],
            [0, 1],
            0,
        ),
        ({"A": (8, "z"), "B": (3, {"h": 0.8, "z": 0.2})}, {"h": 10, "z": 0}, [8, 11], [0, 1], 0),
        (
            {"C": (1, {"X": 0.8, "z": 0.2}), "D": (5, {"X": 0.2, "z": 0.8})},
            {"X": 8, "z": 0},
            [7.4, 6.6],
            [1, 0],
            1,
        ),
        ({"A": (4, "a"), "B": (5, "b")}, {"a": 3, "b": 2}, [7, 7], [1, 1], 1),
    ],
)
def test_worked_stages(actions, final, totals, optimal, greedy):
    best = planners.solve_stages([Stage({"start": actions})], final)
    table = best.to_frame()
    assert table["total"].tolist() == pytest.approx(totals)
    assert table["optimal"].tolist() == optimal
    assert table["greedy"].idxmax() == best.greedy_policy[0][0] == greedy
    assert table["loss"][greedy] == pytest.approx(max(totals) - totals[greedy])
    assert best.evaluate([{"start": next(iter(actions))}])[0] == pytest.approx(totals[:1])


@given(st.integers(0, 2**32))
def test_induction_equals_enumeration(seed):
    mdp = MDP.from_table(random_table(np.random.default_rng(seed), 3, 2))
    best = planners.solve_horizon(mdp, options.primitives(mdp), 3, 0.9, [1.0, -2.0, 0.5])
    regimes = best.enumerate()
    assert len(regimes) == 2**9
    assert np.abs(regimes.max().to_numpy() - best.v[0]).max() <= best.error_bound + 1e-15
    with pytest.raises(SojournError, match="limit of 100"):
        best.enumerate(limit=100)


@given(st.integers(0, 2**32), st.integers(1, 7))
def test_the_horizon_cuts_running_options(seed, horizon):
    env, table, opts = random_problem(seed)
    final = np.arange(5.0)
    best = planners.solve_horizon(envs.to_mdp(env), opts, horizon, 0.95, final)
    assert best.v.shape == (horizon + 1, 5)
    assert best.q[0] == pytest.approx(flat_values(table, opts, 0.95, sweeps=horizon, final=final))
    assert best.evaluate(best.policy) == pytest.approx(best.v)


def test_known_horizon_values():
    lake, loop = envs.to_mdp(gym.make("FrozenLake-v1")), MDP.from_table([[[(1.0, 0, 1, False)]]])
    assert planners.solve_horizon(lake, options.primitives(lake), 100).v[0, 0] == pytest.approx(
        0.744190, abs=1e-6
    )
    assert planners.solve_horizon(loop, options.primitives(loop), 7).v[:, 0].tolist() == [
        7,
        6,
        5,
        4,
        3,
        2,
        1,
        0,
    ]
