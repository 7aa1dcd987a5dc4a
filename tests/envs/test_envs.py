import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from scipy import stats
from support import as_env, exact

from sojourn import SojournError, envs, estimators, options, planners

NAMES = [name for name in gym.registry if name.startswith("sojourn/")]


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in NAMES), ("sojourn/Sepsis-v0", {"hide_diabetes": True})],
)
def test_each_is_a_good_gymnasium_environment(name, settings):
    env = gym.make(name, render_mode="rgb_array", **settings)
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
    env.reset(seed=0)
    twin = pickle.loads(pickle.dumps(env))
    assert data_equivalence(twin.step(1), env.step(1))
    assert env.render().ndim == 3
    assert all(isinstance(label, str) for label in env.unwrapped.state_labels)


@pytest.mark.parametrize("name", NAMES)
def test_steps_follow_the_table(name):
    env, rng = gym.make(name), np.random.default_rng(0)
    mdp = envs.to_mdp(env)
    env.reset(seed=0)
    for state, action in rng.permutation(np.argwhere(mdp.feasible))[:12]:
        chances = {}
        for p, *outcome in mdp.listed_outcomes(state, action):
            chances[tuple(outcome)] = chances.get(tuple(outcome), 0) + p
        seen = dict.fromkeys(chances, 0)
        for _ in range(1000):
            env.reset(options={"state": state})
            seen[env.step(action)[:3]] += 1
        law = stats.binom(1000, np.minimum(list(chances.values()), 1))
        counts = np.array(list(seen.values()))
        assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 1e-6


@pytest.mark.parametrize("name", NAMES)
def test_option_runs_follow_the_exact_model(name):
    env = gym.make(name)
    opts = options.standard(env)
    model, best = exact(env, opts, 0.9)
    data = estimators.rollout(env, opts, 300_000, 0)
    runs = data.runs
    surprise = data.rewards(0.9) + ~runs.terminated * 0.9**runs.duration * best.v[runs.next_state]
    surprise -= best.q[runs.state, runs.option]
    for excess in (surprise, runs.duration - model.duration[runs.state, runs.option]):
        for option in np.unique(runs.option):
            own = excess[(runs.option == option) & ~runs.censored]
            assert abs(own.sum()) <= 5 * np.sqrt((own**2).sum()) + 1e-6 * len(own)


def test_moves_from_the_corner(rooms):
    mdp = rooms[1]
    row = mdp.transition.toarray()[mdp.action_labels.index("right")]
    assert {mdp.state_labels[s]: row[s] for s in row.nonzero()[0]} == pytest.approx(
        {"(1,2)": 2 / 3, "(2,1)": 1 / 9, "(1,1)": 2 / 9}
    )


def test_outcomes_that_share_a_state_keep_their_rewards():
    env = as_env([[[(0.5, 0, -1.0, False), (0.5, 0, 3.0, False)]]])
    env.reset(seed=0)
    assert {env.step(0)[1] for _ in range(50)} == {-1, 3}
    assert set(estimators.rollout(env, options.primitives(env), 50, 0).steps.reward) == {-1, 3}


def test_an_infeasible_action_acts_as_the_first_feasible_one():
    env = as_env({0: {1: [(1.0, 0, 5.0, False)], 2: [(1.0, 0, 7.0, False)]}})
    env.reset(seed=0)
    _, reward, _, _, info = env.step(0)
    assert (reward, info["infeasible"], info["action_mask"].tolist()) == (5, True, [0, 1, 1])


def test_pits_and_step_costs():
    env = envs.GridWorld("XS.G", slip=0, step_cost=0.5, goal_reward=10, pit_reward=-3)
    assert exact(env, options.primitives(env), 1)[1].q[1].tolist() == [8.5, 9, 8.5, -3.5]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: envs.GridWorld("..\n.?"), "row 1, column 1"),
        (lambda: envs.GridWorld("...\n.."), "row 1 has 2 columns"),
        (lambda: envs.GridWorld("##"), "no floor"),
        (lambda: envs.FourRooms(goal=(0, 0)), "row 0, column 0 is a wall"),
        (lambda: envs.FourRooms(slip=2), "slip"),
        (lambda: envs.Rooms(10**4, 10**4), "past"),
        (lambda: envs.Dosing(cycles=0), "cycles"),
        (lambda: envs.Monitoring(intervals=[0]), "intervals"),
        (lambda: envs.Sepsis(render_mode="film"), "render_mode"),
    ],
)
def test_bad_parameters_are_named(make, cause):
    with pytest.raises(SojournError, match=cause):
        make()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_map_file_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "map.txt").write_bytes("S.# \r\n..G\r\n\r\n".encode(encoding))
    assert envs.GridWorld(map_file=tmp_path / "map.txt").layout.tolist() == [
        list("S.#"),
        list("..G"),
    ]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: gym.make("sojourn/Sepsis-v0", hide_diabetes=True), "hides diabetes"),
        (lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs), "TransformReward"),
        (lambda: gym.make("Blackjack-v1"), "no P"),
    ],
)
def test_to_mdp_refuses_what_the_table_does_not_describe(make, cause):
    with pytest.raises(SojournError, match=cause):
        envs.to_mdp(make())


@pytest.mark.parametrize("name", ["sojourn/FourRooms-v0", "sojourn/Dosing-v0"])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_vector_environment_equals_gymnasiums(name, mode):
    ours = gym.make_vec(name, 3, max_episode_steps=9, autoreset_mode=mode)
    theirs = gym.make_vec(name, 3, "sync", {"autoreset_mode": mode}, max_episode_steps=9)
    assert isinstance(ours, envs.TabularVectorEnv)
    assert data_equivalence(ours.reset(seed=5), theirs.reset(seed=5))
    for actions in np.random.default_rng(0).integers(4, size=(60, 3)):
        step = ours.step(actions)
        assert data_equivalence(step, theirs.step(actions))
        if mode is AutoresetMode.DISABLED and (over := step[2] | step[3]).any():
            assert data_equivalence(
                *(each.reset(options={"reset_mask": over}) for each in (ours, theirs))
            )


@pytest.mark.parametrize(
    ("published", "optimal", "horizon", "random", "entries"),
    [
        (True, 0.47563557, 0.44830870, -0.80955261, 47176),
        (False, 0.74370082, 0.58079787, -0.76677138, 49238),
    ],
)
def test_sepsis_reference_values(published, optimal, horizon, random, entries):
    env = gym.make("sojourn/Sepsis-v0", published=published)
    mdp = envs.to_mdp(env)
    model, best = exact(env, options.primitives(mdp), 0.99)
    found = [
        best.mean(mdp.initial),
        planners.solve_horizon(mdp, options.primitives(mdp), 20).v[0] @ mdp.initial,
        planners.evaluate(model, np.full((1440, 8), 1 / 8)).mean(mdp.initial),
        planners.evaluate(model, np.full(1440, 7)).mean(mdp.initial),
    ]
    assert found == pytest.approx([optimal, horizon, random, -0.127331], abs=2e-8)
    assert mdp.outcomes.to_sparse().nnz - 834 * 8 == entries
    assert mdp.initial[720:].sum() == pytest.approx(0.189729, abs=1e-6)
    if published:
        assert mdp.reward[[624, 1140, 391], [6, 1, 0]] == pytest.approx([0, -0.5, 0.02808])


def test_icu_sepsis_reference_values():
    env = gym.make("sojourn/ICUSepsis-v0")
    icu = env.unwrapped
    model, best = exact(env, options.primitives(env), 1)
    others = (
        planners.evaluate(model, mu) for mu in (icu.clinician_policy, np.full((716, 25), 0.04))
    )
    found = [values.mean(icu.mdp.initial) for values in (best, *others)]
    assert found == pytest.approx([0.8751, 0.7818, 0.7801], abs=5e-5)
    assert icu.admissible[:713].sum() == 2238
    share = options.unsupported_share(env, options.primitives(env)[:2])
    assert share.to_numpy() == pytest.approx(icu.mdp.initial @ ~icu.admissible[:, :2])


def test_the_greedy_rule_loses_on_dosing():
    mdp = envs.Dosing().mdp
    best = planners.solve_horizon(mdp, options.primitives(mdp), 8)
    assert best.evaluate(best.greedy_policy)[0] @ mdp.initial < 0.6 * best.v[0] @ mdp.initial
    assert not mdp.feasible[mdp.variables.eval("toxicity == 4 and cycle < 8"), 1:].any()
