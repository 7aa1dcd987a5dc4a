"""Option models from whole runs, and the two shortcuts that people take with durations."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._util.frozen import frozen_copy
from .._util.validation import check_gamma
from ..core.outcome_distribution import OutcomeDistribution
from ..core.outcome_models import outcome_models
from ..core.trajectories import Rollouts, check_rollouts
from .aalen_johansen import corrected_law
from .fit import Fit
from .uncertainty.return_bounds import check_range, extremes
from .uncertainty.run_resampler import RunEvidence
from .unfinished import model_of_runs


def monte_carlo(data: Rollouts, gamma: float, reward_range: Any = None) -> Fit:
    """The mean r and γ^k·[ends in s'] of each pair's runs, corrected for censoring.

    `reward_range` is the (low, high) of one step's reward or, for a log, of the numbers in its
    reward columns. Intervals for r and Q need it where there is no table.
    """
    data, gamma = check_rollouts(data), check_gamma(gamma)
    law, counts = corrected_law(data, gamma)
    models = outcome_models(law, gamma)
    best_reward = None if reward_range is None else check_range("reward_range", reward_range)[1]
    model = model_of_runs(data, models, models.seen.pairs.column(counts), gamma, best_reward)
    cut = np.flatnonzero(data.runs.censored)
    unresolved = np.where(counts > 0, 0.0, np.nan)
    np.add.at(unresolved, (law.state[cut], law.option[cut]), law.probability[cut])
    # An environment's runs are independent given their start. People's runs may not be.
    episode = data.runs.episode
    episode = episode if data.steps is None and episode.any() else episode[:0]
    evidence = RunEvidence(law, gamma, frozen_copy(episode, episode.dtype))
    return Fit(model, counts, unresolved, evidence, extremes(data, model, reward_range))


def discount_once(data: Rollouts, gamma: float) -> Fit:
    """A baseline that is wrong on purpose: what follows an option is discounted by γ, not γ^k."""
    return _shortcut("discount_once", data, gamma, lambda law: 1.0)


def expected_duration(data: Rollouts, gamma: float) -> Fit:
    """A baseline that is wrong on purpose: what follows an option is discounted by γ^E[k]."""
    return _shortcut("expected_duration", data, gamma, mean_duration)


def mean_duration(law: OutcomeDistribution) -> np.ndarray:
    """For each row, the mean duration of its pair."""
    return law.per_pair(law.duration)[law.state, law.option]


def with_durations(law: OutcomeDistribution, duration: Any) -> OutcomeDistribution:
    """The law with other durations for the runs that ended, and the same rewards."""
    return replace(law, duration=np.where(law.running, law.duration, duration))


def _shortcut(name: str, data: Rollouts, gamma: float, duration: Any) -> Fit:
    fit = monte_carlo(data, gamma)
    assert isinstance(fit.evidence, RunEvidence)
    law = with_durations(fit.evidence.law, duration(fit.evidence.law))
    distorted = outcome_models(law, gamma)
    transition = distorted.seen.take(distorted.finished).transition
    known_pairs = fit.model.known_pairs.with_transition(transition, gamma)
    model = replace(fit.model, known_pairs=known_pairs, continued=None)
    return replace(fit, model=model, evidence=replace(fit.evidence, law=law), shortcut=name)
