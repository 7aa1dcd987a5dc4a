"""Finding a log's header, and which of its columns holds what."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from ..._util.errors import SojournError, listed, unknown_name
from ...core.trajectories import REWARD_COLUMNS
from .vocabulary import Role, role_of

REQUIRED = ("state", "option", "next_state", "duration")
FLAGS = ("terminated", "censored", "skip")
NUMBERS = ("duration", *REWARD_COLUMNS, "count")
# These drop or repeat rows, so a column that happens to have such a name is not enough.
ONLY_IF_MAPPED = ("skip", "count")
COLUMNS = (*REQUIRED, "episode", "terminated", "censored", *REWARD_COLUMNS, *ONLY_IF_MAPPED)

HEADER_WITHIN = 100  # rows

Names = Mapping[str, Hashable | None]
Row = Sequence[object]


@dataclass(frozen=True)
class Condition:
    """Where a flag is true: as a column says, or where it holds (or lacks) one of `values`."""

    column: str
    values: tuple[str, ...] = ()
    negated: bool = False


@dataclass(frozen=True)
class Columns:
    """What each column of a log is. A place is a position in the header."""

    header: tuple[str, ...]
    places: dict[str, int]  # of our columns, apart from the flags
    flags: dict[str, list[Condition]]  # a flag is true where any of its conditions holds
    names: Names

    def place_of(self, name: object) -> int:
        found = [place for place, cell in enumerate(self.header) if plain(cell) == plain(name)]
        if len(found) > 1:
            raise SojournError(f"the log has {len(found)} columns called {name!r}")
        return found[0]

    def read(self) -> list[int]:
        """The places of the columns that the runs are made from."""
        conditions = [condition for flag in self.flags.values() for condition in flag]
        flag_places = [self.place_of(condition.column) for condition in conditions]
        return sorted({*self.places.values(), *flag_places})

    def unread(self) -> list[int]:
        read = self.read()
        return [place for place, name in enumerate(self.header) if name and place not in read]

    def suspects(self) -> dict[int, Role]:
        """The unread columns whose names suggest that they bear on the answer."""
        left_out = {plain(name) for name, theirs in self.names.items() if theirs is None}
        places = [place for place in self.unread() if plain(self.header[place]) not in left_out]
        roles = {place: role_of(self.header[place]) for place in places}
        return {place: role for place, role in roles.items() if role is not None}

    def needed(self) -> list[int]:
        return [*self.read(), *self.suspects()]

    def comes_from(self, flag: str, roles: Collection[Role]) -> bool:
        """Whether the flag is read from a column whose name has one of these roles."""
        return any(role_of(condition.column) in roles for condition in self.flags.get(flag, []))

    def is_left_out(self, ours: str) -> bool:
        """Whether the user mapped it to None, and so says that the log has no such column."""
        return ours in self.names and self.names[ours] is None


@dataclass(frozen=True)
class Table:
    """The cells of the columns that are needed, by place, indexed by the rows' numbers."""

    columns: Columns
    cells: pd.DataFrame
    point_may_group: bool = False  # whether 1.200 may be twelve hundred
    from_text: bool = False  # whether its numbers were written with a decimal mark


def plain(name: object) -> str:
    """A column's name, without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_") or str(name).strip()


def check_names(columns: Names | None) -> Names:
    """What the log calls each of our columns. Any column may be mapped to None."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise SojournError("columns must map our names to yours, as in {'state': 'Status'}")
    for ours, theirs in columns.items():
        if ours not in COLUMNS and theirs is not None:
            raise unknown_name("log column", ours, COLUMNS)
        if ours in REQUIRED and theirs is None:
            raise SojournError(f"a log needs the column {ours!r}, so it cannot be left out")
    return dict(columns)


def find_header(rows: Iterable[Row], names: Names) -> int | None:
    """The position of the first row that names every column needed."""
    for position, row in enumerate(islice(rows, HEADER_WITHIN)):
        if not _absent(row, names):
            return position
    return None


def no_header(rows: Iterable[Row], names: Names) -> SojournError:
    """The error for a log in which none of these rows is a whole header."""
    nearest = min(rows, key=lambda row: (len(_absent(row, names)), -len(row)), default=[])
    if not nearest:
        return SojournError("the log is empty")
    return SojournError(
        f"the log has no column {listed(_absent(nearest, names))}; its header seems to be "
        f"{listed(nearest, 12)}. Map your own names with "
        "columns={'state': 'yours'}, or --column state=yours"
    )


def match_columns(row: Row, names: Names) -> Columns:
    """Our columns in a header that has all those needed."""
    header = tuple(str(cell).strip() for cell in row)
    present = set(map(plain, header))
    for name in names:
        if name not in COLUMNS and plain(name) not in present:
            raise unknown_name("log column", name, [*COLUMNS, *header])

    sources = _mapped(header, names)
    claimed = [
        plain(condition.column)
        for conditions in sources.values()
        for condition in conditions
        if not condition.values
    ]
    if len(set(claimed)) < len(claimed):
        raise SojournError("two of the log's columns are mapped to the same name")
    for ours in present.intersection(COLUMNS).difference(names, claimed, ONLY_IF_MAPPED):
        sources[ours] = [Condition(ours)]
    for ours in REQUIRED:
        if ours not in sources:
            raise SojournError(
                f"the column {ours!r} is mapped to another of ours; say which column holds {ours}"
            )

    flags = {ours: sources[ours] for ours in FLAGS if ours in sources}
    columns = Columns(header, places={}, flags=flags, names=names)
    for ours in COLUMNS:
        if ours in sources and ours not in FLAGS:
            columns.places[ours] = columns.place_of(sources[ours][0].column)
    return columns


def _absent(row: Row, names: Names) -> list[str]:
    wanted = [ours for ours in REQUIRED if ours not in names]
    for conditions in _mapped(row, names).values():
        wanted += [condition.column for condition in conditions]
    present = set(map(plain, row))
    return [name for name in wanted if plain(name) not in present]


def _mapped(row: Row, names: Names) -> dict[str, list[Condition]]:
    sources = {}
    for ours, theirs in names.items():
        if theirs is None:
            continue
        text = str(theirs)
        if ours not in FLAGS or _is_a_name(text, row):
            sources[ours] = [Condition(text)]
        else:
            sources[ours] = [_condition(part, row) for part in text.split(" or ")]
    return sources


def _is_a_name(text: str, row: Row) -> bool:
    """A header may itself read "Lost or withdrawn" or "Censored (1=yes)"."""
    alike = [str(cell) for cell in row if plain(cell) == plain(text)]
    if "=" in text:  # the test "status=0" is not the column "status_0"
        return any("=" in cell for cell in alike)
    return bool(alike)


def _condition(text: str, row: Row) -> Condition:
    """From "done", "status=0", "CNSR=1,2" or "entry!=0"."""
    if "=" not in text or _is_a_name(text, row):
        return Condition(text)
    column, _, values = text.rpartition("=")
    return Condition(
        column=column.removesuffix("!").strip(),
        values=tuple(values.split(",")),
        negated=column.endswith("!"),
    )
