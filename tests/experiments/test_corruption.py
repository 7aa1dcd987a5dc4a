"""The errors in durations that the study `duration-error` applies."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_mean

from sojourn import OptionModel, OutcomeDistribution, envs, options, planners
from sojourn.experiments.studies import _corruption
from sojourn.experiments.studies._corruption import CORRUPTIONS, TimedOutcomes

GAMMA = 0.9


def runs_lasting(*durations):
    """One pair with equally likely outcomes, each of which pays 1 at every step."""
    duration = np.array(durations)
    zeros = np.zeros(len(duration), int)
    outcomes = OutcomeDistribution(
        state=zeros,
        option=zeros,
        next_state=zeros,
        duration=duration,
        reward=(1 - GAMMA**duration) / (1 - GAMMA),
        terminated=zeros.astype(bool),
        probability=np.full(len(duration), 1 / len(duration)),
        state_labels=("s",),
        option_labels=("o",),
    )
    return TimedOutcomes.of(outcomes, undiscounted=duration.astype(float), gamma=GAMMA)


def mean_discount(outcomes):
    return outcomes.probability @ GAMMA**outcomes.duration


@pytest.mark.parametrize(
    ("name", "discount"),
    [
        ("shift", (0.9**4 + 0.9**8) / 2),
        ("scale", (0.9**2.4 + 0.9**7.2) / 2),
        ("jitter", (0.9**0.5 + 0.9**3.5 + 0.9**4 + 0.9**8) / 4),
        ("visit intervals", (0.9**5 + 0.9**10) / 2),
        ("cut runs dropped", (0.96 * 0.9**2 + 0.96**5 * 0.9**6) / (0.96 + 0.96**5)),
        ("γ^E[k]", 0.9**4),
        ("discount once", 0.9),
    ],
)
def test_an_error_of_size_two_on_runs_of_two_and_six_steps(name, discount):
    assert mean_discount(CORRUPTIONS[name](runs_lasting(2, 6), 2.0, None)) == pytest.approx(
        discount
    )


def test_a_steady_reward_is_spread_over_the_recorded_duration():
    shifted = CORRUPTIONS["shift"](runs_lasting(2), 1.0, None)
    assert shifted.reward == pytest.approx([2 / 3 * (1 + 0.9 + 0.81)])


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_corruption_of_samples_approaches_that_of_the_distribution(name):
    env = envs.Monitoring(intervals=(1, 6))
    waits = options.standard(env)[:-1]
    undiscounted = planners.joint_law(env.mdp, waits, 1).reward
    exact = TimedOutcomes.of(planners.joint_law(env.mdp, waits, GAMMA), undiscounted, GAMMA)

    def totals(timed, rng):
        model = OptionModel.from_outcomes(CORRUPTIONS[name](timed, 2.0, rng), GAMMA)
        return [model.reward[model.available].sum(), model.transition.sum()]

    rngs = [np.random.default_rng(seed) for seed in range(20)]
    assert_mean([totals(exact.sample(500, rng), rng) for rng in rngs], totals(exact, None))


def test_a_cut_run_hands_its_weight_to_those_that_outlast_it():
    """The second of four runs is cut after 2 steps, when the last two are still going."""
    cuts = SimpleNamespace(geometric=lambda *_: np.array([9, 2, 9, 9]))
    corrected = CORRUPTIONS["cuts corrected"](runs_lasting(1, 5, 3, 4), 1.0, cuts)
    assert corrected.probability == pytest.approx([1 / 4, 0, 3 / 8, 3 / 8])


def assert_that_corrected_samples_recover_the_discount():
    exact = runs_lasting(2, 6, 12)
    estimates = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        corrected = CORRUPTIONS["cuts corrected"](exact.sample(400, rng), 5.0, rng)
        estimates.append(mean_discount(corrected))
    assert_mean(estimates, (0.9**2 + 0.9**6 + 0.9**12) / 3)


def test_corrected_samples_recover_the_discount():
    assert_that_corrected_samples_recover_the_discount()


@pytest.mark.parametrize("weight_of_a_cut_run", [0.0, 1.0])
def test_that_check_fails_if_cut_runs_are_dropped_or_taken_as_ended(
    weight_of_a_cut_run, monkeypatch
):
    correct = _corruption.corrected_outcomes

    def uncorrected(log, gamma):
        estimate = correct(log, gamma).outcomes
        weight = np.where(log.runs.censored, weight_of_a_cut_run, 1.0)
        return SimpleNamespace(outcomes=replace(estimate, probability=weight / weight.sum()))

    monkeypatch.setattr(_corruption, "corrected_outcomes", uncorrected)
    with pytest.raises(AssertionError):
        assert_that_corrected_samples_recover_the_discount()
