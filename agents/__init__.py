"""Learners. Each is a rule that the compiled driver or the Python driver runs."""

from .intra import IntraOptionQLearning
from .learner import Learner
from .model_based import ModelBased
from .offline import learn_offline
from .option_critic import OptionCritic
from .schedules import Decay
from .smdp import SMDPQLearning

__all__ = [
    "Decay",
    "IntraOptionQLearning",
    "Learner",
    "ModelBased",
    "OptionCritic",
    "SMDPQLearning",
    "learn_offline",
]
