"""Endings and cuts that a log records where they are not read."""

import re

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from .cells import folded, is_broken, refuse_rows
from .runs import Log
from .suspect import Suspect, flag_mapping
from .vocabulary import (
    CUT_ROLES,
    DEATHS,
    FALSE_WORDS,
    LIKELY_CUTS,
    SURE_CUTS,
    TRUE_WORDS,
    Role,
    squeezed,
)

_FROM_SURVIVAL = (Role.EVENT, Role.DEATH, Role.CUT, Role.CENSOR)
_MOST_CODES = 10
_LEAST_SHARE = 0.9  # of cells that must be true or false; the rest may be slips


def check_next_states(log: Log) -> None:
    """Refuse a cut that is written as a next state, such as `censor`."""
    columns = log.table.columns
    if columns.is_left_out("censored"):
        return
    runs = log.runs
    never_left = np.bincount(runs.state, minlength=len(log.states.labels)) == 0
    for code in np.flatnonzero(never_left):
        label = log.states.labels[code]
        is_sure = SURE_CUTS.fullmatch(squeezed(label))
        if not is_sure and not LIKELY_CUTS.fullmatch(squeezed(label)):
            continue
        rows = (runs.next_state == code) & ~runs.censored
        if not is_sure:  # a game, too, can be lost
            rows &= ~runs.terminated & ("censored" not in columns.flags)
        if rows.any():
            test = f"{columns.header[columns.places['next_state']]}={label}"
            otherwise = "rename it" if is_sure else "name it as terminal"
            raise SojournError(
                f"row {log.table.cells.index[rows.argmax()]}: the next state {label!r} seems to "
                "mean that the run was cut short, which does not end an episode. If so, give "
                f"{flag_mapping(log, 'censored', test)}. If it is a true ending, {otherwise}"
            )


def check_ending(suspect: Suspect) -> None:
    """`terminals`, `done` or `death`, true on a run that is read as going on."""
    log = suspect.log
    runs = log.runs
    if log.table.columns.is_left_out("terminated"):
        return
    marked = _marked(suspect)
    missed = marked & ~runs.terminated
    if suspect.role is not Role.ENDING:
        missed &= ~runs.censored
    if suspect.role not in (Role.ENDING, Role.DONE):
        # A state that no run leaves gets no value unasked, so nothing is passed over there.
        missed &= ~_enters_dead_end(log)
    if not missed.any() or _is_trait(log, marked):
        return
    test = suspect.test_for(marked)
    remedies = [f"If it marks the end of an episode, give {flag_mapping(log, 'terminated', test)}"]
    if suspect.role is Role.DONE:
        remedies.append(f"If it marks a run cut short, give {flag_mapping(log, 'censored', test)}")
    raise suspect.refusal(
        f"is {suspect.first(missed)}, where the episode is read as going on", *remedies
    )


def check_cut(suspect: Suspect) -> None:
    """`truncated`, `CNSR` or `cens`, marking a run that is read as finished."""
    log = suspect.log
    runs = log.runs
    if log.table.columns.is_left_out("censored"):
        return
    marked = _marked(suspect)
    if squeezed(suspect.name).endswith("cnsr"):  # CDISC numbers the reasons for a cut from 1
        marked = marked | (suspect.numbers > 0)
    unmarked = suspect.given & ~marked
    missed = marked & ~runs.censored
    if suspect.role is Role.TRUNCATION and _flags_endings(log):
        missed &= ~runs.terminated
    if suspect.role is Role.LOSS and _is_an_outcome(log, marked):
        missed &= ~runs.terminated
    if suspect.role is Role.CENSOR and runs.censored.any():
        missed &= (unmarked & ~runs.censored).any()  # it agrees, in the opposite sense
    if suspect.role is Role.LOSS and "censored" in log.table.columns.flags:
        missed &= not _is_trait(log, marked)
    if not missed.any():
        return
    remedies = [_if_cut(suspect, marked)]
    if suspect.role is Role.CENSOR and unmarked.any():
        remedies.append(_if_cut(suspect, unmarked))
    raise suspect.refusal(
        f"is {suspect.first(missed)}, where the run is read as finished", *remedies
    )


def check_event(suspect: Suspect) -> None:
    """`status`, `event` or `death`, which in survival data is 0 at a cut."""
    log = suspect.log
    columns = log.table.columns
    if not columns.is_left_out("censored"):
        said = _saying(suspect, SURE_CUTS)
        if "censored" not in columns.flags:
            said |= _saying(suspect, LIKELY_CUTS) & ~log.runs.terminated
        _refuse_cuts(suspect, said)
        if "censored" not in columns.flags and suspect.role is not Role.REASON:
            _refuse_cuts(suspect, _without_event(suspect))
    if suspect.role is Role.DEATH or _saying(suspect, DEATHS).any():
        check_ending(suspect)


def _refuse_cuts(suspect: Suspect, cuts: np.ndarray) -> None:
    missed = cuts & ~suspect.log.runs.censored
    if not missed.any():
        return
    codes = _codes(suspect)
    remedies = [_if_cut(suspect, cuts)]
    if len(codes) > 2 and 0 not in codes:  # no convention says which of these is the cut
        others = [suspect.numbers == code for code in codes]
        remedies += [_if_cut(suspect, rows) for rows in others if not (rows & cuts).any()]
    raise suspect.refusal(
        f"is {suspect.first(missed)}, which may well mean that the run was censored", *remedies
    )


def _if_cut(suspect: Suspect, cuts: np.ndarray) -> str:
    value = suspect.cells.among(cuts)[0]
    remedy = flag_mapping(suspect.log, "censored", suspect.test_for(cuts))
    return f"If {value!r} marks a run cut short, give {remedy}"


def _without_event(suspect: Suspect) -> np.ndarray:
    """The rows that an event indicator gives as cut; none if the column is something else."""
    log = suspect.log
    runs = log.runs
    none = np.zeros(len(runs.state), bool)
    stays = (runs.next_state == runs.state) | (runs.next_state < 0)
    stays &= ~runs.terminated
    closes = runs.terminated | _enters_dead_end(log)
    all_end_alike = closes.all() and np.ptp(runs.next_state) == 0

    event = _marked(suspect)
    if not event.any():
        # Several codes are competing risks only if they explain the outcomes, or nothing else does.
        codes = _codes(suspect)
        if len(codes) < 3:
            return none
        for code in codes:
            if np.array_equal(suspect.numbers == code, stays):
                return stays
        return suspect.numbers == codes[0] if all_end_alike and len(codes) <= 4 else none

    cuts = ~event & (suspect.given | suspect.cells.where(lambda value: value == ""))
    if not cuts.any() or _is_trait(log, cuts) or _is_trait(log, event):
        return none
    if all_end_alike or (cuts & stays & (runs.next_state < 0)).any():
        return cuts
    if suspect.role is Role.DEATH:
        return none
    if np.array_equal(event, runs.terminated) or _is_an_outcome(log, event):
        # It repeats what was read, unless its other rows only say that nothing has happened yet.
        idle = stays | (_enters_dead_end(log) & _is_alive(log))
        nothing_happened = idle[cuts].all() and not _recurs(log, cuts | event)
        return cuts if nothing_happened else none
    return cuts


def _saying(suspect: Suspect, words: re.Pattern[str]) -> np.ndarray:
    if suspect.column.dtype.kind in "biuf":
        return np.zeros(len(suspect.column), bool)
    return suspect.cells.where(lambda value: words.fullmatch(squeezed(value)))


def _marked(suspect: Suspect) -> np.ndarray:
    """The rows in which a column of two levels is true; none if it has other levels."""
    numbers = suspect.numbers
    if suspect.column.dtype.kind == "O" and suspect.role is not Role.REASON:
        broken = suspect.cells.where(is_broken)
        if not (suspect.given & ~broken).any():
            refuse_rows(suspect.column, broken, "{name} is {cell}")
    codes = _codes(suspect)
    if codes == [1, 2] and suspect.role in _FROM_SURVIVAL:  # as R's Surv takes them
        return numbers == 2
    if suspect.role is Role.EVENT and set(map(folded, suspect.cells.values)) == {"a", "d", ""}:
        return suspect.cells.where(lambda value: folded(value) == "d")  # alive or dead
    true = (numbers == 1) | _saying(suspect, TRUE_WORDS) | _saying(suspect, DEATHS)
    false = (numbers == 0) | _saying(suspect, FALSE_WORDS)
    if suspect.role in CUT_ROLES:
        true |= _saying(suspect, SURE_CUTS)
    if suspect.column.dtype.kind == "O":
        true |= suspect.cells.where(lambda value: folded(value) == suspect.name.casefold())
    has_other_numbers = (~np.isnan(numbers) & ~true & ~false).any()
    is_flag = (true | false).sum() >= _LEAST_SHARE * suspect.given.sum()
    return true & (is_flag and not has_other_numbers)


def _codes(suspect: Suspect) -> list[int]:
    """The column's values, if they are a few small whole numbers."""
    found = np.sort(pd.unique(suspect.numbers[suspect.given]))
    if np.isin(found, np.arange(_MOST_CODES)).all():
        return found.astype(int).tolist()
    return []


def _flags_endings(log: Log) -> bool:
    """Whether the log says row by row which runs ended, in a column that leaves out the cuts."""
    columns = log.table.columns
    return "terminated" in columns.flags and not columns.comes_from("terminated", Role.DONE)


def _enters_dead_end(log: Log) -> np.ndarray:
    """The runs whose next state no run leaves."""
    never_left = np.bincount(log.runs.state, minlength=len(log.states.labels)) == 0
    return np.append(never_left, False)[log.runs.next_state]


def _is_alive(log: Log) -> np.ndarray:
    """The runs whose next state is a word for no event, such as `alive`."""
    words = [bool(FALSE_WORDS.fullmatch(squeezed(label))) for label in log.states.labels]
    return np.array([*words, False])[log.runs.next_state]


def _is_an_outcome(log: Log, marked: np.ndarray) -> bool:
    """Whether the marks only repeat which next state a run reached."""
    next_state = log.runs.next_state
    shared = np.isin(next_state[~marked], pd.unique(next_state[marked])).any()
    return bool(not marked.all() and not shared and (next_state[marked] >= 0).all())


def _recurs(log: Log, rows: np.ndarray) -> bool:
    """Whether some episode has several of these rows."""
    episode = log.runs.episode
    return bool(len(episode) and rows.any() and np.bincount(episode[rows]).max() > 1)


def _is_trait(log: Log, marked: np.ndarray) -> bool:
    """Whether the marks belong to whole episodes, as a patient's traits do, and not to runs."""
    episode = log.runs.episode
    return _recurs(log, marked) and not np.isin(episode[~marked], episode[marked]).any()
