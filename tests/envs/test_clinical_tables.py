"""The clinical environments' tables, against their sources and against rows worked by hand."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import exact

from sojourn import envs, options, planners


def next_levels(mdp, state, action, variables):
    """The probability of each combination of these variables after one step."""
    found = {}
    for probability, next_state, _, _ in mdp.listed_outcomes(state, action):
        levels = tuple(mdp.variables.loc[next_state, variables])
        found[levels] = found.get(levels, 0) + probability
    return found


@pytest.mark.parametrize(("published", "after_a_rise"), [(True, "low"), (False, "very high")])
def test_sepsis_caps_a_rise_in_glucose_only_as_published(published, after_a_rise):
    mdp = envs.Sepsis(published=published).mdp
    found = next_levels(
        mdp, "heart rate high, glucose high", "antibiotics + ventilation", ["heart_rate", "glucose"]
    )
    glucose = {after_a_rise: 0.1, "normal": 0.1, "high": 0.8}
    assert found == pytest.approx(
        {(rate, level): 0.5 * glucose[level] for rate in ("normal", "high") for level in glucose}
    )


def test_sepsis_withdraws_antibiotics_before_vasopressors():
    mdp = envs.Sepsis(published=True).mdp
    state = "glucose high, on antibiotics, on ventilation, on vasopressors"
    # Pressure first rises with probability 0.1, and then falls with probability 0.1.
    assert next_levels(mdp, state, "nothing", ["pressure"]) == pytest.approx(
        {("low",): 0.9 * 0.1, ("normal",): 0.9 * 0.9 + 0.1 * 0.1, ("high",): 0.1 * 0.9}
    )
    discharge = 0.9 * 0.82 * 0.9 * 0.1  # each of the four signs ends up normal
    # Death needs three or four abnormal signs: all four, or all but one.
    abnormal = np.array([0.1, 0.18, 0.1, 0.9])
    death = abnormal.prod() * (1 + ((1 - abnormal) / abnormal).sum())
    assert mdp.reward[mdp.state_labels.index(state), 0] == pytest.approx(discharge - death)


def test_vasopressors_raise_a_diabetics_glucose_which_can_be_the_third_sign():
    mdp = envs.Sepsis().mdp
    state = "diabetic, pressure high, oxygen low, on antibiotics"
    assert next_levels(mdp, state, "vasopressors", ["glucose"]) == pytest.approx(
        {("normal",): 0.5, ("high",): 0.5}
    )
    assert mdp.state_labels[1140] == state  # the authors' numbering
    assert mdp.reward[1140, mdp.action_labels.index("vasopressors")] == pytest.approx(-0.5)


# From a separate enumeration of the authors' simulator, clinicalml/gumbel-max-scm, whose rows agree
# with its step function at d62995d. The corrected drift is that of its branch sim-v2, at f923f77.
SEPSIS_AS_PUBLISHED = {"optimal": 0.47563557, "20 steps": 0.44830870, "random": -0.80955261}
SEPSIS_CORRECTED = {"optimal": 0.74370082, "20 steps": 0.58079787, "random": -0.76677138}
ALWAYS_TREAT = -0.127331  # glucose never drifts, so it is the same in both


@pytest.mark.parametrize(
    ("published", "expected", "n_outcomes"),
    [(True, SEPSIS_AS_PUBLISHED, 47_176), (False, SEPSIS_CORRECTED, 49_238)],
)
def test_sepsis_reference_values(published, expected, n_outcomes):
    env = envs.Sepsis(published=published)
    mdp = env.mdp
    actions = options.primitives(mdp)
    model, best = exact(env, actions, 0.99)
    found = {
        "optimal": best.mean(mdp.initial),
        "20 steps": planners.solve_horizon(mdp, actions, 20).v[0] @ mdp.initial,
        "random": planners.evaluate(model, np.full((1440, 8), 1 / 8)).mean(mdp.initial),
        "always treat": planners.evaluate(model, np.full(1440, 7)).mean(mdp.initial),
    }
    assert found == pytest.approx({**expected, "always treat": ALWAYS_TREAT}, abs=2e-8)

    n_terminal = 832 + 2  # deaths and discharges, with one outcome for each action
    assert mdp.outcomes.to_sparse().nnz == n_outcomes + 8 * n_terminal
    # Of the draws at admission, 0.701 are not terminal, and 0.133 are that and diabetic.
    assert mdp.initial[mdp.variables["diabetic"]].sum() == pytest.approx(0.133 / 0.701)


def test_icu_sepsis_agrees_with_a_dense_solve_of_its_authors_arrays():
    assets = Path(find_spec("icu_sepsis").origin).parent / "envs" / "assets"
    clusters = slice(713)
    with np.load(assets / "dynamics.npz") as source:
        transition = source["tx_mat"][clusters]
        reward = np.einsum("sat,sat->sa", transition, source["r_mat"][clusters])
        initial = source["d_0"][clusters]
        clinicians = source["expert_policy"][clusters]
    transition = transition[..., clusters]

    def values(policy):
        followed = np.einsum("sa,sat->st", policy, transition)
        return np.linalg.solve(np.eye(713) - followed, (policy * reward).sum(axis=1))

    env = envs.ICUSepsis()
    model, best = exact(env, options.primitives(env), 1)
    usual_care = planners.evaluate(model, env.clinician_policy)
    assert usual_care.mean(env.mdp.initial) == pytest.approx(initial @ values(clinicians))

    optimal = values(np.eye(25)[best.q[clusters].argmax(axis=1)])
    assert (reward + transition @ optimal).max(axis=1) == pytest.approx(optimal)  # none improves
    assert best.mean(env.mdp.initial) == pytest.approx(initial @ optimal)

    # The file's first line, which the environment skips, counts each state's admissible actions.
    counts = (assets / "admissible_actions.txt").read_text().splitlines()[0].split()
    assert env.admissible.sum(axis=1).tolist() == [int(count) for count in counts]
    share = options.unsupported_share(env, options.primitives(env)[:2])
    assert share.to_numpy() == pytest.approx(env.mdp.initial @ ~env.admissible[:, :2])


def test_the_last_high_dose():
    mdp = envs.Dosing(cycles=1).mdp
    state = "cycle 0, tumour 4, toxicity 0"
    assert next_levels(mdp, state, "high", ["tumour", "toxicity"]) == pytest.approx(
        {(3, 0): 0.08, (3, 1): 0.72, (4, 0): 0.02, (4, 1): 0.18}
    )
    at_the_end = 10 - 2 * (4 - 0.8) - 0.9 / 2
    assert mdp.reward[mdp.state_labels.index(state), 3] == pytest.approx(0.8 + at_the_end)


def test_the_greedy_rule_loses_on_dosing():
    mdp = envs.Dosing().mdp
    best = planners.solve_horizon(mdp, options.primitives(mdp), 8)
    greedy_value = best.evaluate(best.greedy_policy)[0] @ mdp.initial
    assert greedy_value < 0.6 * best.v[0] @ mdp.initial
    assert not mdp.feasible[mdp.variables.eval("toxicity == 4 and cycle < 8"), 1:].any()


def test_a_crisis_brings_the_visit_forward_and_can_be_fatal():
    mdp = envs.Monitoring().mdp
    found = next_levels(mdp, "crisis", "strong for 4 wk", ["severity", "weeks_to_visit"])
    assert found == pytest.approx(
        {("dead", 0): 0.03, ("severe", 3): 0.97 * 0.4, ("crisis", 0): 0.97 * 0.6}
    )
    pair = mdp.state_labels.index("crisis"), mdp.action_labels.index("strong for 4 wk")
    assert mdp.reward[pair] == pytest.approx(-0.5 - 0.4 - 0.3)  # wellbeing, side effects, the visit
