"""A user's study, options and agent, for the runner's tests to import by name."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from filelock import FileLock

from sojourn import agents, options
from sojourn.experiments import Findings, Setting, Study


class Settings(Setting):
    x: int = 1
    pause: float = 0.0
    fault: str = ""
    locks: str = ""  # a folder, where each worker holds a lock for as long as it lives
    die_once: str = ""  # a file; the worker that creates it then dies


def each_seed(setting, seed):
    if setting.x < 0:
        raise RuntimeError("x is negative")
    if setting.fault == "memory":
        np.empty(2**60, np.uint8)
    if setting.fault == "disk":
        Path("/dev/full").write_text("x")
    if setting.locks:
        with FileLock(Path(setting.locks, f"{seed}.lock")):
            Path(setting.locks, f"{seed}.held").touch()
            time.sleep(60)
    if setting.die_once and seed == 3 and not Path(setting.die_once).exists():
        Path(setting.die_once).touch()
        os._exit(1)
    time.sleep(setting.pause)
    return [{"value": setting.x * np.random.default_rng(seed).random(), "text": "=1+1"}]


STUDY = Study("a test", Settings, lambda _, rows: Findings(f"{len(rows)} <rows>"), None, each_seed)


def to_the_corner(env):
    mdp = env.unwrapped.mdp
    return [*options.primitives(mdp), options.subgoal(mdp, [mdp.n_states - 1])]


def hasty(env, given, gamma, seed):
    return agents.SMDPQLearning(env, given, gamma, seed, step_size=0.5)


class Stubborn:
    """A learner that is a class. It prefers the last option, whatever it sees."""

    def __init__(self, env, given, gamma, seed):
        self.q = np.zeros((env.observation_space.n, len(given)))
        self.q[:, -1] = 1
        self.episodes = pd.DataFrame({"steps": [9, 8, 7, 6, 5, 4, 2, 4]})

    def learn(self, steps):
        """It learns nothing, and returns nothing."""


class OneOption(NamedTuple):
    """Only an update rule, which a study has to put in a `Learner`."""

    option: int

    @classmethod
    def create(cls, problem, option=0):
        return cls(option)

    def choose(self, context):
        return self.option

    def observe(self, context, step):
        pass

    def values(self, problem):
        q = np.zeros(problem.available.shape)
        q[:, self.option] = 1
        return q


def huge_action():
    env = gym.make("FrozenLake-v1").unwrapped
    env.P[0][10**9] = env.P[0][0]
    return env


gym.register("HugeAction-v0", huge_action)
