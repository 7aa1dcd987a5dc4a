"""One of each thing that can be saved.

Run as a script, this wrote format_1.tar.xz: the things, and what was shown of them then. Every
later version must open that file, so it is never written again.
"""

import datetime as dt
import functools
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import released_cases
from released_cases import MARKOV, MORE, TIMED, ring, write_archive

import sojourn
from sojourn import (
    MDP,
    OptionModel,
    OutcomeDistribution,
    Rollouts,
    agents,
    envs,
    estimators,
    planners,
)

FORMAT_1 = Path(__file__).with_name("format_1.tar.xz")
LEARNERS = ["smdp", "smdp behaviour", "intra", "model horizon", "critic"]


def log():
    """Option "slow" is never seen to finish."""
    rng = np.random.default_rng(0)
    days = [dt.date(2020, 1, 1), dt.date(2020, 2, 29)]
    slow = np.arange(40) % 4 == 3
    frame = {
        "episode": np.arange(40) // 4,
        "state": [days[row % 2] for row in range(40)],
        "option": np.where(slow, "slow", "quick"),
        "next_state": [days[(row + 1) % 2] for row in range(40)],
        "duration": rng.integers(1, 5, 40) / 2,
        "reward": rng.integers(2, size=40),
        "censored": slow,
    }
    return estimators.read_log(pd.DataFrame(frame))


def options_as_steps():
    return envs.OptionsWrapper(gym.wrappers.TimeLimit(ring(), 7), TIMED, gamma=0.9)


def stepping_learner():
    """It has seen masks, and steps that take time and are cut."""
    actions = sojourn.options.primitives(options_as_steps())
    return agents.SMDPQLearning(options_as_steps(), actions, 0.9, 0, step_size=0.5).learn(60)


@functools.cache
def things():
    mdp = envs.to_mdp(ring(["a", ("b", 1), 2.5]))
    data = estimators.rollout(gym.wrappers.TimeLimit(ring(), 7), MARKOV, steps=120, seed=0)
    return {
        "mdp": mdp,
        "options": TIMED,
        "model": planners.option_model(mdp, TIMED, 0.9),
        "distribution": planners.joint_law(mdp, TIMED[-1:], 0.9),
        "rollouts": data,
        "log": log(),
        "fit of a log": estimators.monte_carlo(log(), 0.9, reward_range=(0, 1)),
        "fit of steps": estimators.certainty_equivalent(data, TIMED, 0.9),
    }


def shown(thing):
    """Numbers that depend on all of a thing, by public means."""
    if isinstance(thing, agents.Learner):
        parts = [released_cases.shown(thing), released_cases.shown(thing.learn(MORE))]
    elif isinstance(thing, MDP):
        parts = [thing.transition.toarray(), thing.reward, thing.initial, thing.outcome_reward]
    elif isinstance(thing, list):
        parts = [shown(planners.option_model(envs.to_mdp(ring()), thing, 0.9))]
    elif isinstance(thing, OptionModel):
        parts = [thing.reward, thing.duration, thing.ending, thing.transition.toarray()]
    elif isinstance(thing, OutcomeDistribution):
        parts = [shown(OptionModel.from_outcomes(thing, 0.9))]
    elif isinstance(thing, Rollouts):
        parts = [*thing.runs, *(thing.steps or ()), thing.rewards(0.8)]
    else:
        parts = [shown(thing.model), thing.counts, *thing.reward_interval(), *thing.q_interval()]
    return np.concatenate(parts, axis=None).astype(float)


if __name__ == "__main__":
    cases = released_cases.cases()
    stored = things() | {f"learner {name}": cases[name].learn(103, [50]) for name in LEARNERS}
    stored["stepping learner"] = stepping_learner()
    files = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "thing")
        for name, thing in stored.items():
            sojourn.save(thing, path)
            files[f"{name}.sojourn"] = path.read_bytes()
            if name == "stepping learner":
                thing = sojourn.load(path, options_as_steps)
            files[f"{name}.shown"] = shown(thing).tobytes()
    write_archive(FORMAT_1, files)
