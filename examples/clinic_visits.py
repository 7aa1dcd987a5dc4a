"""A spreadsheet of irregular visits, through to a choice with intervals.

The visits are simulated, and saved as a spreadsheet in much of Europe would save them.

    python examples/clinic_visits.py OUT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from sojourn import experiments

# For each status and plan: the mean weeks to the next visit, and the chance of being stable then.
PLANS = {
    ("stable", "watch"): (12, 0.85),
    ("stable", "treat"): (8, 0.9),
    ("flaring", "watch"): (6, 0.15),
    ("flaring", "treat"): (3, 0.7),
}


def simulate(path):
    rng, rows = np.random.default_rng(0), []
    for patient in range(600):
        status, weeks_left = "flaring", 104.0
        while weeks_left > 0:
            plan = rng.choice(["watch", "treat"])
            mean_weeks, stable = PLANS[status, plan]
            weeks = round(1 + rng.gamma(4, (mean_weeks - 1) / 4), 1)
            seen, lost = "stable" if rng.random() < stable else "flaring", weeks > weeks_left
            wellbeing = (0.9 if status == "stable" else 0.4) - 0.2 * (plan == "treat")
            stay = ("", weeks_left, "yes") if lost else (seen, weeks, "no")
            rows.append((patient, status, plan, *stay, round(wellbeing, 1)))
            status, weeks_left = seen, round(weeks_left - weeks, 1)
    header = ["Patient", "Status", "Plan", "Next status", "Weeks", "Lost", "Wellbeing"]
    pd.DataFrame(rows, columns=header).to_csv(path, sep=";", decimal=",", index=False)


out = Path(sys.argv[1])
out.mkdir(parents=True, exist_ok=True)
simulate(out / "visits.csv")
columns = {
    "episode": "Patient",
    "state": "Status",
    "option": "Plan",
    "next_state": "Next status",
    "duration": "Weeks",
    "censored": "Lost",
    "reward_rate": "Wellbeing",
}
values = experiments.estimate(
    out / "visits.csv", 0.95, out, columns=columns, reward_range=(0, 1), verbose=True
)
