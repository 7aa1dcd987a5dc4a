"""Estimators: speed against pandas, and the steps that each needs for the same error."""

import gymnasium as gym
import numpy as np
from timing import race, show, show_times

from sojourn import envs, estimators, options, planners

GAMMA = 0.9


def group_by(frame):
    """The same means, with no correction for censoring."""
    weighted = frame.assign(discount=GAMMA ** frame["duration"] * ~frame["terminated"])
    pairs = weighted.groupby(["state", "option"], observed=True)["reward"].agg(["mean", "size"])
    sums = weighted.groupby(["state", "option", "next_state"], observed=True)["discount"].sum()
    return pairs["mean"], sums / pairs["size"]


def speed(env, steps):
    frame = estimators.rollout(env, options.standard(env), steps, 0).to_frame(GAMMA)
    frame = frame[~frame["censored"]]
    data = estimators.read_log(frame)
    assert np.isclose(
        group_by(frame)[1].sum(), estimators.monte_carlo(data, GAMMA).model.transition.sum()
    )
    times = race(lambda: estimators.monte_carlo(data, GAMMA), lambda: group_by(frame))
    show_times(f"monte_carlo / pandas group-by, {len(frame):,} runs", *times, 2)


def steps_needed(env, running, starts, goal):
    """Errors are over all hallway pairs; one that is still unknown counts as a row of zeros."""
    hallways = options.hallways(env)
    truth = (
        planners.option_model(envs.to_mdp(env), hallways, GAMMA)
        .transition.toarray()
        .reshape(104, 8, 104)
    )
    live = np.arange(104) != env.unwrapped.state_at(7, 9)

    def error(method, steps):
        samples = (
            estimators.rollout(env, running, steps, seed, starts=starts) for seed in range(20)
        )
        found = (
            method(data).model.transition.toarray().reshape(104, -1, 104)[:, -8:]
            for data in samples
        )
        return np.mean([np.abs(each - truth)[live].sum() for each in found])

    target = error(lambda data: estimators.certainty_equivalent(data, hallways, GAMMA), 100_000)
    sizes = 100_000 * 2 ** np.arange(8)
    errors = [error(lambda data: estimators.monte_carlo(data, GAMMA), steps) for steps in sizes]
    needed = np.exp(np.interp(-np.log(target), -np.log(errors), np.log(sizes)))
    name = f"steps for equal error, {len(running)} options, {starts or 'usual'} starts"
    show(name, "100,000", f"{needed:,.0f}", needed / 100_000, goal)


def main():
    env = gym.make("sojourn/FourRooms-v0")
    for steps in (400_000, 4_000_000, 40_000_000):
        speed(env, steps)
    for starts in (None, "uniform"):
        steps_needed(env, options.standard(env), starts, 30)
        steps_needed(env, options.hallways(env), starts, None)
