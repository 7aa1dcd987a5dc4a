import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import dense, random_table

from sojourn import MDP, Option, OptionModel, SojournError, options, planners

COLUMNS = ["state", "option", "next_state", "duration", "reward", "probability"]


def worked_model(*rows):
    return OptionModel.from_outcomes(pd.DataFrame(rows, columns=COLUMNS), 0.9)


def test_one_option_with_two_outcomes():
    model = worked_model(("A", "go", "B", 1, 1.0, 0.6), ("A", "go", "C", 2, 1.5, 0.4))
    assert model.reward[0, 0] == pytest.approx(1.2)
    assert model.transition.toarray()[0] == pytest.approx([0, 0.54, 0.324])
    assert model.exit.toarray()[0] == pytest.approx([0, 0.6, 0.4])
    assert model.duration[0, 0] == pytest.approx(1.4)
    assert planners.solve(model, unknown={"B": 2, "C": 3}).q[0, 0] == pytest.approx(3.252)


@pytest.mark.parametrize(("slow", "q", "best"), [(1.5, 3.93, [0, 1]), (0.37, 2.8, [1, 1])])
def test_two_options(slow, q, best):
    model = worked_model(("A", "fast", "B", 1, 1.0, 1), ("A", "slow", "C", 2, slow, 1))
    solution = planners.solve(model, unknown={"B": 2, "C": 3})
    assert solution.q[0] == pytest.approx([2.8, q])
    assert solution.optimal[0].tolist() == best


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (("A", "go", "B", 1, 0, 0.9), "sum to 0.9"),
        (("A", "go", "B", 0, 0, 1), "duration 0"),
        (("A", "go", "B", 1, np.nan, 1), "reward nan"),
    ],
)
def test_bad_outcomes_name_the_pair(row, cause):
    with pytest.raises(SojournError, match=f"state 'A', option 'go'.*{cause}"):
        worked_model(row)


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([(0.6, 0, 0, False), (0.5, 1, 0, False)], "sum to 1.1"),
        ([(1.2, 0, 0, False), (-0.2, 1, 0, False)], "negative"),
        ([(1.0, 0, np.nan, False)], "reward"),
        ([(1.0, 7, 0, False)], "next state 7"),
        ([], "sum to 0"),
        ([(1.0, 0)], "expected a list"),
    ],
)
def test_bad_tables_name_the_state_and_action(outcomes, cause):
    fine = [(1.0, 0, 0.0, False)]
    with pytest.raises(SojournError, match=f"state 1, action 2.*{cause}"):
        MDP.from_table({0: {0: fine}, 1: {0: fine, 2: outcomes}})


@pytest.mark.parametrize("form", ["dense", "sparse", "by outcome", "shared"])
def test_arrays_give_what_the_table_gives(form):
    table = random_table(np.random.default_rng(0), n_states=3, ending=0)
    moves, reward = dense(table)
    given = sparse.coo_array(moves.reshape(9, 3)) if form == "sparse" else moves.copy()
    paid = np.repeat(reward[..., None], 3, axis=2) if form == "by outcome" else reward
    mdp = MDP.from_arrays(given, paid, copy=form != "shared")
    if form == "dense":
        given[:] = 0  # the MDP has its own copy
    assert mdp.transition.toarray() == pytest.approx(MDP.from_table(table).transition.toarray())
    assert mdp.reward == pytest.approx(reward)


def test_terminal_and_feasible_arrays():
    moves = np.zeros((2, 2, 2))
    moves[0, 0, 1] = moves[1, :, 1] = 1
    mdp = MDP.from_arrays(moves, np.ones((2, 2)), terminal=[False, True], feasible=[[1, 0], [1, 1]])
    best = planners.solve(planners.option_model(mdp, options.primitives(mdp), 0.9))
    assert best.q.tolist() == [[1, -np.inf], [0, 0]]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (lambda: Option(5, 1.0, name="o"), "option 'o'.*action"),
        (lambda: Option(0, 1.5, name="o"), "option 'o': termination"),
        (lambda: Option([0, 0, 0], 1.0, name="o"), "option 'o': policy has shape"),
        (lambda: Option([[1.0], [0.5]], 1.0, name="o"), "option 'o', state 1.*sum to 1"),
        (lambda: Option(0, [0, np.nan], name="o"), "option 'o', state 1.*termination"),
        (lambda: Option(0, 1.0, timeout=0, name="o"), "option 'o': timeout"),
    ],
)
def test_bad_options_are_named(option, cause):
    mdp = MDP.from_table([[[(1.0, 1, 0, False)]]] * 2)
    with pytest.raises(SojournError, match=cause):
        planners.option_model(mdp, [option()], 0.9)
