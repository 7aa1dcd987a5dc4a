"""Environments, their tables, and the wrappers that turn options into actions."""

from functools import partial

from .dosing import Dosing
from .fixed_discount import FixedDiscount
from .grid import FourRooms, GridWorld, Rooms, rooms_map
from .icu_sepsis import ICUSepsis
from .monitoring import Monitoring
from .options_wrapper import OptionsWrapper
from .sepsis import Sepsis
from .tables import to_mdp
from .tabular import TabularEnv
from .vector import TabularVectorEnv, vectorize

__all__ = [
    "Dosing",
    "FixedDiscount",
    "FourRooms",
    "GridWorld",
    "ICUSepsis",
    "Monitoring",
    "OptionsWrapper",
    "Rooms",
    "Sepsis",
    "TabularEnv",
    "TabularVectorEnv",
    "rooms_map",
    "to_mdp",
]

# Gymnasium finds vector entry points by name.
FourRoomsVector = partial(vectorize, FourRooms)
GridWorldVector = partial(vectorize, GridWorld)
RoomsVector = partial(vectorize, Rooms)
SepsisVector = partial(vectorize, Sepsis)
ICUSepsisVector = partial(vectorize, ICUSepsis)
DosingVector = partial(vectorize, Dosing)
MonitoringVector = partial(vectorize, Monitoring)
