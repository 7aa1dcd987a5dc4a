import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import Outcome, dense, random_table

from sojourn import MDP, Option, OptionModel, SojournError, options, planners

COLUMNS = ["state", "option", "next_state", "duration", "reward", "probability"]


def worked_model(*rows):
    return OptionModel.from_outcomes(pd.DataFrame(rows, columns=COLUMNS), 0.9)


def test_one_option_with_two_outcomes():
    model = worked_model(("A", "go", "B", 1, 1.0, 0.6), ("A", "go", "C", 2, 1.5, 0.4))
    assert model.reward[0, 0] == pytest.approx(0.6 * 1.0 + 0.4 * 1.5)
    assert model.transition.toarray()[0] == pytest.approx([0, 0.6 * 0.9, 0.4 * 0.9**2])
    assert model.exit.toarray()[0] == pytest.approx([0, 0.6, 0.4])
    assert model.duration[0, 0] == pytest.approx(1.4)
    solution = planners.solve(model, unknown={"B": 2, "C": 3})
    assert solution.q[0, 0] == pytest.approx(1.2 + 0.54 * 2 + 0.324 * 3)


@pytest.mark.parametrize(("slow", "q", "best"), [(1.5, 3.93, [0, 1]), (0.37, 2.8, [1, 1])])
def test_two_options(slow, q, best):
    model = worked_model(("A", "fast", "B", 1, 1.0, 1), ("A", "slow", "C", 2, slow, 1))
    solution = planners.solve(model, unknown={"B": 2, "C": 3})
    assert solution.q[0] == pytest.approx([1 + 0.9 * 2, q])  # q is slow + 0.9² · 3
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
        ([Outcome(0.6), Outcome(0.5, next_state=1)], "sum to 1.1"),
        ([Outcome(1.2), Outcome(-0.2, next_state=1)], "negative"),
        ([Outcome(reward=np.nan)], "reward"),
        ([Outcome(next_state=7)], "next state 7"),
        ([], "sum to 0"),
        ([(1.0, 0)], "expected a list"),
    ],
)
def test_bad_tables_name_the_state_and_action(outcomes, cause):
    fine = [Outcome()]
    with pytest.raises(SojournError, match=f"state 1, action 2.*{cause}"):
        MDP.from_table({0: {0: fine}, 1: {0: fine, 2: outcomes}})


@pytest.mark.parametrize("form", ["dense", "sparse", "by outcome", "shared"])
def test_arrays_give_what_the_table_gives(form):
    table = random_table(np.random.default_rng(0), n_states=3, ending=0)
    transition, reward = dense(table)
    given = sparse.coo_array(transition.reshape(9, 3)) if form == "sparse" else transition.copy()
    paid = np.repeat(reward[..., None], 3, axis=2) if form == "by outcome" else reward
    mdp = MDP.from_arrays(given, paid, copy=form != "shared")
    if form == "dense":
        given[:] = 0  # the MDP has its own copy
    assert mdp.transition.toarray() == pytest.approx(MDP.from_table(table).transition.toarray())
    assert mdp.reward == pytest.approx(reward)


def test_terminal_and_feasible_arrays():
    transition = np.zeros((2, 2, 2))
    transition[0, 0, 1] = transition[1, :, 1] = 1
    mdp = MDP.from_arrays(
        transition, np.ones((2, 2)), terminal=[False, True], feasible=[[1, 0], [1, 1]]
    )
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
    mdp = MDP.from_table([[[Outcome(next_state=1)]]] * 2)
    with pytest.raises(SojournError, match=cause):
        planners.option_model(mdp, [option()], 0.9)
