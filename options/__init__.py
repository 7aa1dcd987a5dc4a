"""Ways to make options. Each returns plain `Option`s."""

from .discovery import betweenness, eigenoptions
from .hallways import hallways
from .primitives import primitives
from .protocol import protocol
from .standard import navigation, standard, unsupported_share
from .subgoal import subgoal

__all__ = [
    "betweenness",
    "eigenoptions",
    "hallways",
    "navigation",
    "primitives",
    "protocol",
    "standard",
    "subgoal",
    "unsupported_share",
]
