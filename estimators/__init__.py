"""From rollouts and logs to option models, with intervals, and what their errors cost."""

from .assumption import AssumptionCheck, check_semi_markov
from .certainty import certainty_equivalent
from .fit import Fit
from .intra_option import intra_option
from .logs import read_log
from .monte_carlo import discount_once, expected_duration, monte_carlo
from .propagate import propagate, regret
from .rollout import rollout
from .sensitivity import sensitivity

__all__ = [
    "AssumptionCheck",
    "Fit",
    "certainty_equivalent",
    "check_semi_markov",
    "discount_once",
    "expected_duration",
    "intra_option",
    "monte_carlo",
    "propagate",
    "read_log",
    "regret",
    "rollout",
    "sensitivity",
]
