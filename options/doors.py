"""Options that cross a room to one of its doors."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import ndimage

from .._util.errors import SojournError
from ..core.option import Option
from ..envs.suite.grid import GridWorld
from .subgoals import subgoal

_WIDEST_DOOR = 3


def hallways(env: gym.Env, gamma: float = 0.9) -> list[Option]:
    """An option for each room and each of its doors, all found from the map.

    It starts in the room or in another of its doors, runs while it is in the room, and follows
    the policy that maximises E[γ^k; it leaves by its own door]. It is planned without the goals,
    so it is the same option wherever they are.
    """
    grid = getattr(env, "unwrapped", None)
    if not isinstance(grid, GridWorld):
        raise SojournError(f"hallways needs a gridworld environment as env, not {env}")
    room_map, door_map, joins = _floor_plan(grid)
    if not len(joins):
        raise SojournError("the map has no door between two rooms, so it has no hallway options")
    room_of, door_of = (plan[tuple(grid.cells.T + 1)] for plan in (room_map, door_map))
    found, mdp = [], grid.without_goals()
    for room, door in joins.tolist():
        target, inside = door_of == door, room_of == room
        starts = inside | (np.isin(door_of, joins[joins[:, 0] == room, 1]) & ~target)
        name = f"room {room} to {mdp.state_labels[target.argmax()]}"
        found.append(subgoal(mdp, target, gamma, region=inside, initiation=starts, name=name))
    return found


def has_doors(grid: GridWorld) -> bool:
    return len(_floor_plan(grid)[2]) > 0


def _floor_plan(grid: GridWorld) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's room and door, numbered from 1, and the (room, door) pairs that touch."""
    free = np.pad(grid.layout != "#", 1)
    gaps = _gaps(free) | _gaps(free.T).T
    while True:
        rooms, doors = _label(free & ~gaps), _label(gaps)
        beside = [np.roll(rooms, shift, axis)[gaps] for axis in (0, 1) for shift in (-1, 1)]
        joins = np.unique(
            np.column_stack([np.concatenate(beside), np.tile(doors[gaps], 4)]), axis=0
        )
        joins = joins[joins[:, 0] > 0]
        # A gap with the same room on both sides, as beside a pillar, is only more floor.
        real = np.bincount(joins[:, 1], minlength=doors.max() + 1)[doors] >= 2
        if not (gaps & ~real).any():
            return rooms, doors, joins
        gaps &= real


def _gaps(free: np.ndarray) -> np.ndarray:
    """The openings in walls that run along rows. Of a corridor, only the middle is the opening."""
    through = free & np.roll(free, 1, axis=0) & np.roll(free, -1, axis=0)
    wall_end = ~free & np.roll(free, 1, axis=0) & np.roll(free, -1, axis=0)
    narrow, gaps = np.zeros_like(free), np.zeros_like(free)
    for row, span in ndimage.find_objects(_label(free, [[0, 0, 0], [1, 1, 1], [0, 0, 0]])):
        width = span.stop - span.start
        if width <= _WIDEST_DOOR and through[row, span].all():
            in_thin_wall = wall_end[row, span.start - 1] | wall_end[row, span.stop]
            narrow[row, span] = width == 1 or in_thin_wall.all()
    for rows, span in ndimage.find_objects(_label(narrow)):
        middle = (rows.start + rows.stop - 1) // 2
        gaps[middle, span] |= narrow[middle, span]
    return gaps


def _label(cells: np.ndarray, structure: Any = None) -> np.ndarray:
    labelled: Any = ndimage.label(cells, structure)
    return labelled[0]
