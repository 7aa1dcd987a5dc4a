"""Trials and records with known values, and the textbook estimators that ours are held against.

benchmarks/regimes.py uses these too.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn import estimators

HORIZON = 5.0


class Mean(NamedTuple):
    value: float
    standard_error: float


def survival_trial(rng, n_per_arm, hazards):
    """Exponential lives. Follow-up is uniform from 1 to 9, so half are cut before the horizon."""
    hazard = np.repeat(list(hazards.values()), n_per_arm)
    life = rng.exponential(1 / hazard)
    follow_up = rng.uniform(1, 9, len(life))
    return pd.DataFrame(
        {
            "episode": np.arange(len(life)),
            "state": "alive",
            "option": np.repeat(list(hazards), n_per_arm),
            "next_state": "dead",
            "duration": np.minimum(life, follow_up),
            "censored": follow_up < life,
            "reward_rate": 1.0,
        }
    )


def restricted_mean(hazard, horizon=HORIZON):
    return -np.expm1(-hazard * horizon) / hazard


def kaplan_meier_mean(arm, horizon=HORIZON):
    """The area under the Kaplan-Meier curve, with Greenwood's standard error."""
    deaths = arm["duration"][~arm["censored"] & (arm["duration"] <= horizon)]
    times, died = np.unique(deaths, return_counts=True)
    at_risk = (arm["duration"].to_numpy() >= times[:, None]).sum(axis=1)
    survival = np.cumprod(1 - died / at_risk)
    areas = np.diff([0, *times, horizon]) * np.append(1, survival)
    area_after = np.cumsum(areas[::-1])[::-1][1:]
    greenwood = died / (at_risk * np.maximum(at_risk - died, 1))
    return Mean(areas.sum(), np.sqrt(area_after**2 @ greenwood))


TIED_VALUE = 10.0


def tied_treatments(rng, n_patients=80):
    """Five states and four treatments that do the same. A run lasts 1 on average, and 10% end."""
    n_runs = rng.geometric(0.1, n_patients)
    is_last = np.zeros(n_runs.sum(), bool)
    is_last[np.cumsum(n_runs) - 1] = True
    state = rng.integers(5, size=len(is_last))
    return pd.DataFrame(
        {
            "episode": np.repeat(np.arange(n_patients), n_runs),
            "state": state,
            "option": rng.choice(list("ABCD"), len(state)),
            "next_state": np.roll(state, -1),
            "duration": rng.exponential(1, len(state)),
            "terminated": is_last,
            "reward_rate": 1.0,
        }
    )


# A frail half of the patients is not recorded. By induction: the probability of responding for the
# fit and for the frail. By rescue: the mean life of each, in years.
_RESPONSE = {"A": (0.8, 0.1), "B": (0.1, 0.6)}
_LIFE = {"maintain": (6.0, 2.0), "C": (5.0, 0.5), "D": (3.0, 1.0)}
_INDUCTION_TIME = 0.5


def two_stage_trial(rng, n_patients):
    """Only those who do not respond to the first treatment are randomised again."""
    frail = rng.integers(2, size=n_patients)
    induction = rng.choice(list(_RESPONSE), n_patients)
    responds = rng.random(n_patients) < _by_frailty(_RESPONSE, induction, frail)
    second_state = np.where(responds, "responded", "no response")
    second = np.where(responds, "maintain", rng.choice(["C", "D"], n_patients))
    life = rng.exponential(_by_frailty(_LIFE, second, frail))
    follow_up = rng.uniform(1, 9, n_patients)
    first_stage = {"state": "new", "option": induction, "next_state": second_state}
    second_stage = {"state": second_state, "option": second, "next_state": "dead"}
    stages = [
        pd.DataFrame({**first_stage, "duration": _INDUCTION_TIME, "censored": False}),
        pd.DataFrame(
            {**second_stage, "duration": np.minimum(life, follow_up), "censored": follow_up < life}
        ),
    ]
    frame = pd.concat(stages).rename_axis("episode").sort_index(kind="stable").reset_index()
    return frame.assign(reward_rate=1.0)


def _by_frailty(table, option, frail):
    return pd.DataFrame(table).T.loc[option].to_numpy()[np.arange(len(frail)), frail]


def two_stage_value(induction, rescue, horizon=HORIZON):
    time_left = horizon - _INDUCTION_TIME
    response = np.array(_RESPONSE[induction])
    if_responding = restricted_mean(1 / np.array(_LIFE["maintain"]), time_left)
    if_not = restricted_mean(1 / np.array(_LIFE[rescue]), time_left)
    return _INDUCTION_TIME + (response * if_responding + (1 - response) * if_not).mean()


MEAN_TIME_WELL = 1 / 0.6


def visits_until_ill(rng, n_patients, gap):
    """Patients are well for an exponential time, and are seen about every `gap` years."""
    falls_ill = rng.exponential(MEAN_TIME_WELL, n_patients)
    n_visits = int(2 * falls_ill.max() / gap) + 3
    gaps = rng.uniform(0.75 * gap, 1.25 * gap, (n_patients, n_visits))
    time = np.cumsum(gaps, axis=1) - gaps
    is_ill = time > falls_ill[:, None]
    episode, visit = np.nonzero(np.cumsum(is_ill, axis=1) <= 2)  # the second is at the end
    n_times_ill = np.cumsum(is_ill, axis=1)[episode, visit]
    return pd.DataFrame(
        {
            "episode": episode,
            "time": time[episode, visit],
            "state": np.array(["well", "ill", "dead"])[n_times_ill],
            "option": "watch",
            "reward_rate": 1.0 * (n_times_ill == 0),
        }
    )


def weighted_importance_sampling(data, gamma, target, behaviour):
    """Per decision (Precup, Sutton and Singh, 2000). An episode that has ended keeps its weight."""
    runs = data.runs
    frame = pd.DataFrame({"ratio": (target / behaviour)[runs.state, runs.option]})
    by_episode = frame.assign(duration=runs.duration).groupby(runs.episode)
    weight = by_episode["ratio"].cumprod().to_numpy()
    decision = by_episode.cumcount().to_numpy()
    elapsed = by_episode["duration"].cumsum().to_numpy() - runs.duration
    earned = np.bincount(decision, weight * gamma**elapsed * data.rewards(gamma))
    ended = np.bincount(decision + 1, weight * runs.terminated, len(earned) + 1)
    total_weight = np.bincount(decision, weight) + np.cumsum(ended)[:-1]
    return (earned / np.where(total_weight > 0, total_weight, np.inf)).sum()


def read(frame):
    has_deaths = "dead" in set(frame.get("next_state", frame["state"]))
    return estimators.read_log(frame, terminal=["dead"] if has_deaths else [])
