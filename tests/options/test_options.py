import gymnasium as gym
import networkx as nx
import numpy as np
import pytest
from support import exact

from sojourn import MDP, SojournError, envs, estimators, options, planners
from sojourn.options.discovery import laplacian_eigenvectors


def test_hallways_are_found_from_the_map(rooms):
    targets = sorted(option.name.split()[-1] for option in rooms[2][4:])
    assert targets == sorted(["(3,6)", "(6,2)", "(7,9)", "(10,6)"] * 2)
    assert len(options.hallways(envs.Rooms(3, 4))) == 2 * (2 * 4 + 3 * 3)
    with pytest.raises(SojournError, match="no door"):
        options.hallways(envs.GridWorld("S..\n...\n..G"))


def test_a_subgoal_is_right_where_values_underflow():
    mdp = envs.GridWorld("." * 3000).mdp
    option = options.subgoal(mdp, [2999], gamma=0.5)
    assert (option.policy[:-1] == mdp.action_labels.index("right")).all()


def test_a_subgoal_maximises_the_discounted_chance_of_arriving(rooms):
    env, mdp, _ = rooms
    goal = env.unwrapped.state_at(7, 9)
    model = planners.option_model(mdp, [options.subgoal(mdp, ["(7,9)"])], 0.9)
    best = exact(env, options.primitives(mdp), 0.9)[1]
    assert np.delete(model.reward[:, 0], goal) == pytest.approx(np.delete(best.v, goal), rel=1e-8)


def test_taxi_navigation_takes_shortest_paths():
    env = gym.make("Taxi-v4")
    model = planners.option_model(envs.to_mdp(env), options.navigation(env), 0.9)
    red = env.unwrapped.encode(0, 0, 1, 2)
    assert model.duration[red, 1:] == pytest.approx([8, 4, 7])
    assert model.reward[red, 1] == pytest.approx(-(1 - 0.9**8) / 0.1)
    assert not model.available[red, 0]


def test_a_protocol_needs_a_fallback_where_its_action_is_not_feasible():
    mdp = envs.Dosing().mdp
    with pytest.raises(SojournError, match=r"option 'push'.*action 'high'.*not feasible"):
        options.protocol(mdp, "high", {"tumour": 0}, name="push")
    option = options.protocol(mdp, "high", {"tumour": 0}, 3, fallback="rest")
    assert (option.policy == np.where(mdp.feasible[:, 3], 3, 0)).all()
    assert (option.termination == (mdp.variables["tumour"] == 0)).all()
    assert option.timeout == 3
    with pytest.raises(SojournError, match="did you mean 'tumour'"):
        options.protocol(mdp, "rest", {"tumor": 0})


@pytest.fixture(scope="module")
def open_rooms():
    env = envs.FourRooms(goal=None)
    cells = map(tuple, env.cells.tolist())
    return env, nx.grid_2d_graph(13, 13).subgraph(cells)


def test_laplacian_eigenvalues(open_rooms):
    graph = nx.to_scipy_sparse_array(open_rooms[1], dtype=float)
    assert laplacian_eigenvectors(graph, 4)[0] == pytest.approx(
        [0.007007, 0.008495, 0.017414, 0.093982], abs=1e-6
    )


def test_eigenoptions_climb_their_eigenvector(open_rooms):
    env, graph = open_rooms
    found = options.eigenoptions(env.mdp, 4)
    model = planners.option_model(env.mdp, found, 0.9)
    laplacian = nx.normalized_laplacian_matrix(graph, sorted(graph)).toarray()
    vectors = np.linalg.eigh(laplacian)[1]
    for index in range(4):
        height, starts = vectors[:, 1 + index // 2], model.available[:, index]
        rise = (model.exit[index::4] @ height - height)[starts]
        assert np.isfinite(model.duration[starts, index]).all()
        assert (rise > 0).all() or (rise < 0).all()


@pytest.mark.parametrize("source", ["table", "rollouts"])
def test_betweenness_peaks_are_beside_the_hallways(open_rooms, source):
    env = open_rooms[0]
    data = (
        env.mdp
        if source == "table"
        else estimators.rollout(env, options.primitives(env), 50_000, 0)
    )
    names = [option.name for option in options.betweenness(data)]
    assert names[:2] == ["to (3,7)", "to (3,5)"]
    assert set(names[2:]) == {
        f"to {cell}" for cell in ("(5,2)", "(7,2)", "(6,9)", "(8,9)", "(10,5)", "(10,7)")
    }


def two_states(**naming):
    return MDP.from_table([[[(1.0, 0, 0, False)], [(1.0, 1, 0, False)]]] * 2, **naming)


@pytest.mark.parametrize("argument", ["target", "region", "initiation"])
def test_subgoal_refuses_states_that_could_be_a_mask_or_indices(argument):
    with pytest.raises(SojournError, match=f"{argument}=.* is ambiguous"):
        options.subgoal(two_states(), **{"target": [1], argument: [0, 1]})


def test_labels_are_never_taken_for_a_mask_or_indices():
    named = two_states(state_labels=["a", "b"])
    assert options.subgoal(named, "b", initiation=["a", "b"]).initiation.tolist() == [True, True]
    cells = two_states(state_labels=[(0, 1), (0, 0)])
    assert options.subgoal(cells, [(0, 0)]).termination.tolist() == [0, 1]
    with pytest.raises(SojournError, match="one label or several states"):
        options.subgoal(cells, (0, 0))


def test_builders_name_an_argument_of_the_wrong_kind(rooms):
    env, mdp, opts = rooms
    data = estimators.rollout(env, opts, steps=10, seed=0)
    for build, cause in [
        (lambda: options.subgoal(data, [0]), "mdp must be an MDP.*not Rollouts"),
        (lambda: options.subgoal(mdp, None), "target"),
        (lambda: options.subgoal(mdp, [0], region=lambda state: True), "region"),
        (lambda: options.protocol(env, 0, max_steps=2), "mdp must be an MDP"),
        (lambda: options.protocol(mdp, np.zeros(104), max_steps=2), "action must be one"),
        (lambda: options.protocol(mdp, 0, max_steps="two"), "max_steps"),
        (lambda: options.hallways(mdp), "gridworld environment as env"),
        (lambda: options.eigenoptions(env), "source must be"),
        (lambda: options.eigenoptions(mdp, count=10**12), "has only 206"),
        (lambda: options.betweenness(mdp, radius=[1]), "radius"),
    ]:
        with pytest.raises(SojournError, match=cause):
            build()
