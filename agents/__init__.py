"""Learners. Each is a rule that the compiled driver or the Python driver runs."""

from .intra_option_q import IntraOptionQLearning
from .learner import Learner
from .model_based import ModelBased
from .offline import learn_offline
from .option_critic import OptionCritic
from .schedules import Decay
from .smdp_q import SMDPQLearning

__all__ = [
    "Decay",
    "IntraOptionQLearning",
    "Learner",
    "ModelBased",
    "OptionCritic",
    "SMDPQLearning",
    "learn_offline",
]
