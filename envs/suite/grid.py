"""Gridworlds from ASCII maps."""

import textwrap
from os import PathLike
from typing import Any

import numpy as np

from ..._util.errors import SojournError
from ..._util.frozen import freeze
from ..._util.text import read_text
from ..._util.validation import check_count, check_number
from ...core.mdp import MDP
from ..rendering import grid_image, grid_text
from ..tabular_env import TabularEnv

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
MAX_CELLS = 4_000_000

FOUR_ROOMS = """
    #############
    #S....#.....#
    #.....#.....#
    #...........#
    #.....#.....#
    #.....#.....#
    ##.####.....#
    #.....###.###
    #.....#.....#
    #.....#.....#
    #...........#
    #.....#.....#
    #############
"""


class GridWorld(TabularEnv):
    """Any map, given as `layout` or read from `map_file`; four rooms with a goal by default.

    `#` is a wall, `.` floor, `S` a start, `G` a goal and `X` a pit. Without a start, episodes
    begin on any floor cell. A move goes astray with chance `slip`, shared among the other three
    ways, and a wall or the map's edge keeps you in place. Every step costs `step_cost`. Entering
    a goal or a pit also pays its reward and ends the episode. States are numbered row by row.
    """

    def __init__(
        self,
        layout: Any = None,
        *,
        map_file: str | PathLike[str] | None = None,
        slip: float = 1 / 3,
        step_cost: float = 0.0,
        goal_reward: float = 1.0,
        pit_reward: float = -1.0,
        render_mode: str | None = None,
    ) -> None:
        if layout is not None and map_file is not None:
            raise SojournError("give either layout or map_file, not both")
        if layout is None:
            layout = _with_goal(FOUR_ROOMS, (7, 9)) if map_file is None else read_text(map_file)
        self.layout = freeze(parse_map(layout))
        self.cells = freeze(np.argwhere(self.layout != "#"))
        self.slip = check_number("slip", slip, 0, 1)
        mdp = _grid_mdp(
            self.layout,
            self.cells,
            self.slip,
            check_number("step_cost", step_cost),
            check_number("goal_reward", goal_reward),
            check_number("pit_reward", pit_reward),
        )
        super().__init__(mdp, render_mode)

    def without_goals(self) -> MDP:
        """The same moves and pits, with each goal as plain floor and no rewards."""
        layout = np.where(self.layout == "G", ".", self.layout)
        return _grid_mdp(layout, self.cells, self.slip, 0.0, 0.0, 0.0)

    def state_at(self, row: int, column: int) -> int:
        found = np.flatnonzero((self.cells == (row, column)).all(axis=1))
        if not len(found):
            raise SojournError(f"row {row}, column {column} is a wall or off the map")
        return int(found[0])

    def picture(self, state: int) -> Any:
        if self.render_mode is None:
            return None
        draw = grid_text if self.render_mode == "ansi" else grid_image
        return draw(self.layout, tuple(self.cells[state]))


class FourRooms(GridWorld):
    """The four rooms of Sutton, Precup and Singh. `goal` is a (row, column), or None."""

    def __init__(self, goal: tuple[int, int] | None = (7, 9), **settings: Any) -> None:
        super().__init__(FOUR_ROOMS if goal is None else _with_goal(FOUR_ROOMS, goal), **settings)


class Rooms(GridWorld):
    """`rows` by `columns` rooms, as `rooms_map` draws them."""

    def __init__(self, rows: int = 3, columns: int = 3, size: int = 5, **settings: Any) -> None:
        super().__init__(rooms_map(rows, columns, size), **settings)


def rooms_map(rows: int, columns: int, size: int = 5) -> str:
    """Square rooms of side `size`, with a door in the middle of each inner wall.

    The start is the top-left corner and the goal the bottom-right one.
    """
    period = check_count("size", size, 3) + 1
    height = check_count("rows", rows, 1) * period + 1
    width = check_count("columns", columns, 1) * period + 1
    _check_area(height, width)
    layout = np.full((height, width), ".")
    layout[::period] = layout[:, ::period] = "#"
    layout[period:-1:period, period // 2 :: period] = "."
    layout[period // 2 :: period, period:-1:period] = "."
    layout[1, 1], layout[-2, -2] = "S", "G"
    return "\n".join(map("".join, layout))


def parse_map(layout: Any) -> np.ndarray:
    """A map, given as text or as its lines, as an array of characters."""
    try:
        text = layout if isinstance(layout, str) else "\n".join(map("".join, layout))
    except TypeError:
        raise SojournError(f"layout must be text or a list of rows, not {layout!r}") from None
    lines = textwrap.dedent("\n".join(line.rstrip() for line in text.splitlines()))
    rows = lines.strip("\n").split("\n")
    _check_area(len(rows), len(rows[0]))
    for number, row in enumerate(rows):
        if strange := set(row) - set("#.SGX"):
            column = min(map(row.index, strange))
            raise SojournError(
                f"map row {number}, column {column}: {row[column]!r} is not one of # . S G X"
            )
        if len(row) != len(rows[0]):
            raise SojournError(f"map row {number} has {len(row)} columns; row 0 has {len(rows[0])}")
    if not {".", "S"} & set(lines):
        raise SojournError("the map has no floor or start cell")
    cells = np.array([list(row) for row in rows])
    border = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    if "#" not in lines and (border == "X").all():
        raise SojournError(
            "the map is walled all round with X, but X is a pit, which ends the episode; write "
            "walls as #, or, if pits are meant, put a border of # around them"
        )
    return cells


def _check_area(height: int, width: int) -> None:
    if height * width > MAX_CELLS:
        raise SojournError(
            f"a map of {height:,} rows and {width:,} columns is past {MAX_CELLS:,} cells"
        )


def _with_goal(text: str, goal: Any) -> np.ndarray:
    layout = parse_map(text)
    try:
        row, column = goal
    except (TypeError, ValueError):
        raise SojournError(f"goal must be a (row, column), not {goal!r}") from None
    row = check_count("goal row", row, 0, layout.shape[0] - 1)
    column = check_count("goal column", column, 0, layout.shape[1] - 1)
    if layout[row, column] != ".":
        what = "a wall" if layout[row, column] == "#" else "the start"
        raise SojournError(f"goal ({row}, {column}): row {row}, column {column} is {what}")
    layout[row, column] = "G"
    return layout


def _grid_mdp(
    layout: np.ndarray,
    cells: np.ndarray,
    slip: float,
    step_cost: float,
    goal_reward: float,
    pit_reward: float,
) -> MDP:
    rows, columns = cells.T
    states, marks = np.arange(len(cells)), layout[rows, columns]
    number = np.full(np.add(layout.shape, 2), -1)
    number[rows + 1, columns + 1] = states
    beside = np.stack([number[rows + 1 + i, columns + 1 + j] for i, j in MOVES.values()], axis=1)
    to = np.where(beside < 0, states[:, None], beside)[:, None, :]  # [state, action, way taken]
    on_entry = goal_reward * (marks == "G") + pit_reward * (marks == "X") - step_cost
    starts = marks == ("S" if "S" in marks else ".")
    return MDP.from_columns(
        states[:, None, None],
        np.arange(4)[:, None],
        np.where(np.eye(4), 1 - slip, slip / 3),
        to,
        on_entry[to],
        False,
        n_states=len(cells),
        initial=starts / starts.sum(),
        terminal=np.isin(marks, ("G", "X")),
        state_labels=[f"({row},{column})" for row, column in cells.tolist()],
        action_labels=tuple(MOVES),
        variables={"row": rows, "column": columns},
    )
