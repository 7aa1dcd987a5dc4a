"""A log's states, from one column or from several, and which of them are terminal."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._util.errors import SojournError, unknown_name
from .cells import canonical
from .columns import Table
from .labels import MAX_LABELS, Labelling, check_distinct, read_labels, too_many

Terminal = Hashable | Iterable[Hashable]


@dataclass(frozen=True)
class States:
    """The codes of `state` and then of `next_state`, which are all −1 if the log has none."""

    labelling: Labelling
    is_terminal: np.ndarray  # over the labels, with one more element for the code −1


def read_states(table: Table, terminal: Terminal) -> States:
    names = [name for name in ("state", "next_state") if name in table.columns.places]
    if len(table.columns.parts["state"]) == 1:
        labelling = read_labels("state", *map(table.column, names))
        states = States(labelling, _terminal_mask(labelling.labels, terminal))
    else:
        states = _compound_states(table, names, terminal)
    if "next_state" not in names:
        states.labelling.codes.append(np.full(len(table.cells), -1, np.int32))
    return states


def _as_list(terminal: Terminal) -> list[Hashable]:
    if terminal is None:
        return []
    if isinstance(terminal, Iterable) and not isinstance(terminal, str):
        return list(terminal)
    return [terminal]


def _terminal_mask(labels: Sequence[Hashable], terminal: Terminal) -> np.ndarray:
    is_terminal = np.zeros(len(labels) + 1, bool)
    named = _as_list(terminal)
    if not named:
        return is_terminal
    if isinstance(terminal, tuple) and terminal in labels:
        named = [terminal]
    code_of = {canonical(label): code for code, label in enumerate(labels)}
    for label in named:
        if canonical(label) not in code_of:
            raise unknown_name("terminal state", label, labels)
        is_terminal[code_of[canonical(label)]] = True
    return is_terminal


@dataclass(frozen=True)
class _Combinations:
    """The distinct combinations of values in the columns of a state."""

    of_cells: np.ndarray  # each row's combination, for `state` and then for `next_state`
    codes: np.ndarray  # [combination, column], into `values`; −1 is a blank
    values: list[list[Hashable]]  # for each column

    def label(self, combination: int) -> tuple[Hashable, ...]:
        codes = self.codes[combination].tolist()
        return tuple(values[code] for values, code in zip(self.values, codes, strict=True))

    def holding(self, column: int, value: Hashable) -> np.ndarray:
        """The combinations that have this value in that column. None stands for a blank."""
        key = "" if value is None else canonical(value)
        matches = [canonical(each) == key for each in self.values[column]]
        return np.array([*matches, key == ""])[self.codes[:, column]]

    def equal_to(self, label: Hashable) -> np.ndarray:
        """The combination that is this tuple, or this text with + or , between its parts."""
        parts = re.split("[+,]", label) if isinstance(label, str) else label
        if not isinstance(parts, tuple | list) or len(parts) != len(self.values):
            return np.zeros(len(self.codes), bool)
        return np.all([self.holding(column, part) for column, part in enumerate(parts)], axis=0)


def _compound_states(table: Table, names: list[str], terminal: Terminal) -> States:
    """Each state is a tuple, but all those that hold a terminal value, such as "dead", are one."""
    parts = table.columns.parts
    in_parts = [name for name in names if len(parts[name]) > 1]
    combinations = _combinations(table, in_parts)
    named = _as_list(terminal)
    if isinstance(terminal, tuple) and combinations.equal_to(terminal).any():
        named = [terminal]

    label_of: dict[int, Hashable] = {
        combination: combinations.label(combination)
        for combination in np.flatnonzero((combinations.codes >= 0).all(axis=1)).tolist()
    }
    endings = None if in_parts == names else read_labels("state", table.column("next_state"))
    ending_of = {canonical(label): label for label in endings.labels} if endings else {}
    terminal_labels: set[Hashable] = set()
    for label in named:
        found = _terminal_combinations(combinations, label)
        if canonical(label) in ending_of:
            found = dict.fromkeys(found, ending_of[canonical(label)])
            terminal_labels.add(ending_of[canonical(label)])
        elif not found:
            values = [value for column in combinations.values for value in column]
            raise unknown_name("terminal state", label, [*values, *ending_of, *label_of.values()])
        label_of |= found
        terminal_labels.update(found.values())

    labels = list(dict.fromkeys([*label_of.values(), *ending_of.values()]))
    code_of = {label: code for code, label in enumerate(labels)}
    code_of_combination = np.full(len(combinations.codes), -1, np.int32)
    code_of_combination[list(label_of)] = [code_of[label] for label in label_of.values()]
    codes = np.split(code_of_combination[combinations.of_cells], len(in_parts))
    if endings:
        code_of_ending = np.array([*(code_of[label] for label in endings.labels), -1], np.int32)
        codes.append(code_of_ending[endings.codes[0]])
    is_terminal = np.array([*(label in terminal_labels for label in labels), False])
    return States(Labelling(codes, labels, keep_order=False), is_terminal)


def _combinations(table: Table, names: list[str]) -> _Combinations:
    header = table.columns.header
    columns = []
    for places in zip(*(table.columns.parts[name] for name in names), strict=True):
        column = read_labels("state", *(table.cells[at].rename(header[at]) for at in places))
        check_distinct("state", column.labels)
        columns.append(column)
    cells = [np.concatenate(column.codes) for column in columns]
    combination = np.zeros(len(cells[0]), np.int64)
    for column, codes in zip(columns, cells, strict=True):
        combination = pd.factorize(combination * (len(column.labels) + 1) + codes + 1)[0]
    n_combinations = int(combination.max()) + 1
    if n_combinations > MAX_LABELS["state"]:
        raise too_many("state", table.column("state"))
    example = np.empty(n_combinations, np.int64)
    example[combination] = np.arange(len(combination))
    return _Combinations(
        of_cells=combination,
        codes=np.column_stack([codes[example] for codes in cells]),
        values=[column.labels for column in columns],
    )


def _terminal_combinations(combinations: _Combinations, label: Hashable) -> dict[int, Hashable]:
    """The combinations that a terminal label names, each with the label that it then has."""
    holding = np.column_stack(
        [combinations.holding(column, label) for column in range(len(combinations.values))]
    )
    if not holding.any():
        found = {}
        for combination in np.flatnonzero(combinations.equal_to(label)).tolist():
            is_whole = (combinations.codes[combination] >= 0).all()
            found[combination] = combinations.label(combination) if is_whole else label
        return found

    named = holding.any(axis=1)
    columns = holding.any(axis=0)
    holds_another = (combinations.codes >= 0) & ~holding
    if holds_another[named][:, columns].any():
        raise SojournError(
            f"the terminal label {label!r} occurs in several of the state's columns, and not "
            "always together. Name each terminal state in full, as a tuple or as a+b"
        )
    combination, column = np.argwhere(holding)[0]
    as_logged = combinations.values[int(column)][int(combinations.codes[combination, column])]
    return dict.fromkeys(np.flatnonzero(named).tolist(), as_logged)
