"""A simulated trial in two stages, in which only those who do not respond are randomised again.

Induction is A or B, and lasts 3 months. Responders go on to maintenance, and the others get salvage
C or D. More respond to A, but D works only after B, so the best regime does not begin with A.

    python examples/two_stage_trial.py OUT
"""

import sys

import numpy as np
import pandas as pd

from sojourn import experiments

INDUCTION_MONTHS = 3.0
RESPONSE_PROBABILITY = {"A": 0.5, "B": 0.4}
# The mean months of life after induction, by induction and what follows it.
MEAN_LIFE = {
    ("A", "maintenance"): 40,
    ("A", "C"): 12,
    ("A", "D"): 8,
    ("B", "maintenance"): 40,
    ("B", "C"): 12,
    ("B", "D"): 30,
}


def runs(patient, rng):
    """One patient's two rows. The state holds the induction, since what follows depends on it."""
    induction = rng.choice(["A", "B"])
    if rng.random() < RESPONSE_PROBABILITY[induction]:
        state = f"response to {induction}"
        treatment = "maintenance"
    else:
        state = f"no response to {induction}"
        treatment = rng.choice(["C", "D"])
    life = rng.exponential(MEAN_LIFE[induction, treatment])
    follow_up = rng.uniform(36, 84)
    yield patient, "untreated", induction, state, INDUCTION_MONTHS, False
    yield patient, state, treatment, "dead", min(life, follow_up), follow_up < life


rng = np.random.default_rng(0)
log = pd.DataFrame(
    [row for patient in range(1600) for row in runs(patient, rng)],
    columns=["episode", "state", "option", "next_state", "duration", "censored"],
)
regimes = {
    f"{induction} then {salvage}": {"untreated": induction, f"no response to {induction}": salvage}
    for induction in "AB"
    for salvage in "CD"
}
values = experiments.estimate(
    log.assign(reward_rate=1),
    out=sys.argv[1],
    horizon=60,
    unit="months",
    regimes=regimes,
    terminal="dead",
    verbose=True,
)
