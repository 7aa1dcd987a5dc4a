"""Reinforcement learning with options: actions that last a random time.

Importing the package registers its environments. Everything else loads on first use: the public
names are those that `__init__.pyi` imports.
"""

import gymnasium
import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _name in ("FourRooms", "GridWorld", "Rooms", "Sepsis", "ICUSepsis", "Dosing", "Monitoring"):
    gymnasium.register(
        f"sojourn/{_name}-v0",
        entry_point=f"sojourn.envs:{_name}",
        vector_entry_point=f"sojourn.envs:{_name}Vector",
    )
