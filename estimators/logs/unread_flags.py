"""Endings and cuts that a log records where they are not read."""

import re

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from .layouts import Layout
from .marks import marked_rows, small_codes
from .rows import Log
from .suspect import Suspect, flag_mapping
from .vocabulary import (
    DEATHS,
    DONE_ROLES,
    ENDINGS,
    FALSE_WORDS,
    LIKELY_CUTS,
    NO_EVENTS,
    SURE_CUTS,
    Role,
    squeezed,
)

_MOST_COMPETING_CODES = 4  # more are likelier a scale, such as a performance status of 0 to 4
_TRUNCATED_IN_INFO = re.compile(r"""(truncated|timeout)['"]: *(np\.)?true""", re.IGNORECASE).search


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
            place = columns.places.get("next_state", columns.places["state"])
            test = f"{columns.header[place]}={label}"
            otherwise = "rename it" if is_sure else "name it as terminal"
            raise SojournError(
                f"row {log.table.cells.index[rows.argmax()]}: the next state {label!r} seems to "
                "mean that the run was cut short, which does not end an episode. If so, give "
                f"{flag_mapping(log, 'censored', test)}. If it is a true ending, {otherwise}"
            )


def check_ending(suspect: Suspect) -> None:
    """`done`, `death` or a `mask`, marking an end on a run that is read as going on."""
    log = suspect.log
    runs = log.runs
    if log.table.columns.is_left_out("terminated"):
        return
    marked = marked_rows(suspect)
    missed = marked & ~runs.terminated
    if suspect.role not in (Role.ENDING, Role.DISCOUNT):
        missed &= ~runs.censored
    if suspect.role not in (Role.ENDING, Role.DONE):
        # A state that no run leaves gets no value unasked, so nothing is passed over there.
        missed &= ~_enters_dead_end(log)
    if not missed.any() or is_trait(log, marked):
        return
    if suspect.role in (Role.MASK, Role.DISCOUNT) and _recurs(log, marked):
        return  # an episode ends only once, so this is some other mask or discount
    test = suspect.test_for(marked)
    remedies = [f"If it marks the end of an episode, give {flag_mapping(log, 'terminated', test)}"]
    if suspect.role in DONE_ROLES:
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
    marked = marked_rows(suspect)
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
        missed &= not is_trait(log, marked)
    if not missed.any():
        return
    remedies = [if_cut(suspect, marked)]
    if suspect.role is Role.CENSOR and unmarked.any():
        remedies.append(if_cut(suspect, unmarked))
    raise suspect.refusal(
        f"is {suspect.first(missed)}, where the run is read as finished", *remedies
    )


def check_event(suspect: Suspect) -> None:
    """`status`, `event` or `death`, which in survival data is 0 at a cut."""
    log = suspect.log
    columns = log.table.columns
    if not columns.is_left_out("censored"):
        _refuse_cuts(suspect, _said_to_be_cut(suspect))
        may_tell_cuts = "censored" not in columns.flags and columns.layout is not Layout.VISITS
        if may_tell_cuts and suspect.role in (Role.EVENT, Role.DEATH):
            _refuse_cuts(suspect, _without_event(suspect))
    if suspect.role is Role.DEATH or suspect.saying(ENDINGS).any():
        check_ending(suspect)


def check_outcome(suspect: Suspect, suspects: list[Suspect]) -> None:
    """`relapse` or `churn`, where every run ends alike and nothing else tells of cuts."""
    log = suspect.log
    columns = log.table.columns
    if "censored" in columns.flags or columns.is_left_out("censored") or not _all_end_alike(log):
        return
    indicators = [each for each in suspects if each.role in (Role.EVENT, Role.DEATH)]
    if any(marked_rows(each).all() for each in indicators):
        return
    is_a_reward = any(np.array_equal(suspect.numbers, read) for read in log.numbers.values())
    if is_a_reward and squeezed(suspect.name) == "outcome":
        return
    if marked_rows(suspect).any() or 0 in small_codes(suspect):
        _refuse_cuts(suspect, _without_event(suspect))


def check_first_steps(suspect: Suspect) -> None:
    """`is_first` or `episode_starts`, as the only sign that episodes end."""
    log = suspect.log
    runs = log.runs
    columns = log.table.columns
    knows_endings = "terminated" in columns.flags or runs.terminated.any()
    if knows_endings or columns.is_left_out("terminated") or len(runs.episode):
        return
    goes_on = ~runs.censored & ~_enters_dead_end(log)
    missed = marked_rows(suspect) & np.append(False, goes_on[:-1])
    if missed.any():
        raise suspect.refusal(
            f"is {suspect.first(missed)}, though the episode before it is read as going on",
            "If that one ended, add a column `terminated` that is true on the row before each "
            "start, or name the terminal states",
        )


def check_info(suspect: Suspect) -> None:
    """Gym's `info`, saved whole, with a time limit inside it."""
    log = suspect.log
    if suspect.is_numeric or log.table.columns.is_left_out("censored"):
        return
    texts = [str(cell) for cell in suspect.column.tolist()]
    if "true" not in "".join(texts).lower():  # much quicker than a search of each cell
        return
    missed = np.array([bool(_TRUNCATED_IN_INFO(text)) for text in texts])
    missed &= ~log.runs.censored
    if _flags_endings(log):
        missed &= ~log.runs.terminated
    if missed.any():
        raise suspect.refusal(
            f"is {suspect.first(missed)}, where the run is read as finished",
            "Put the time limit in a column of its own, called `censored`",
        )


def _said_to_be_cut(suspect: Suspect) -> np.ndarray:
    """The rows that say `censored`, or say `alive` or `withdrawn` of a run read as an event."""
    log = suspect.log
    said = suspect.saying(SURE_CUTS)
    if suspect.is_numeric or "censored" in log.table.columns.flags:
        return said
    dies = _enters(log, DEATHS)
    said |= suspect.saying(LIKELY_CUTS) & (dies | ~log.runs.terminated)
    # "Alive" on every row is how the patients began, not how they ended.
    no_event = suspect.saying(NO_EVENTS)
    if not no_event.all():
        said |= no_event & (dies | _all_end_alike(log))
    return said


def _refuse_cuts(suspect: Suspect, cuts: np.ndarray) -> None:
    missed = cuts & ~suspect.log.runs.censored
    if not missed.any():
        return
    codes = small_codes(suspect)
    remedies = [if_cut(suspect, cuts)]
    # R has conventions for 0 and for the pair 1, 2. Otherwise any code may be the cut.
    if 0 not in codes and codes != [1, 2]:
        others = [suspect.numbers == code for code in codes]
        remedies += [if_cut(suspect, rows) for rows in others if not (rows & cuts).any()]
    raise suspect.refusal(
        f"is {suspect.first(missed)}, which may well mean that the run was censored", *remedies
    )


def if_cut(suspect: Suspect, cuts: np.ndarray) -> str:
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
    all_end_alike = _all_end_alike(log)

    event = marked_rows(suspect)
    if not event.any():
        # Several codes are competing risks only if they explain the outcomes, or nothing else does.
        codes = small_codes(suspect)
        if len(codes) < 2:
            return none
        for code in codes:
            if np.array_equal(suspect.numbers == code, stays):
                return stays
        if all_end_alike and len(codes) <= _MOST_COMPETING_CODES:
            return suspect.numbers == min(codes, key=abs)
        return none

    cuts = ~event & (suspect.given | suspect.cells.where(lambda value: value == ""))
    if not cuts.any() or is_trait(log, cuts) or is_trait(log, event):
        return none
    if all_end_alike or (cuts & stays & (runs.next_state < 0)).any():
        return cuts
    if suspect.role is Role.DEATH:
        return none
    if np.array_equal(event, runs.terminated) or _is_an_outcome(log, event):
        # It repeats what was read, unless its other rows only say that nothing has happened yet.
        is_alive = _enters(log, NO_EVENTS) | _enters(log, FALSE_WORDS)
        idle = stays | (_enters_dead_end(log) & is_alive)
        nothing_happened = idle[cuts].all() and not _recurs(log, cuts | event)
        return cuts if nothing_happened else none
    return cuts


def _flags_endings(log: Log) -> bool:
    """Whether the log says row by row which runs ended, in a column that leaves out the cuts."""
    columns = log.table.columns
    return "terminated" in columns.flags and not columns.comes_from("terminated", DONE_ROLES)


def _enters_dead_end(log: Log) -> np.ndarray:
    """The runs whose next state no run leaves."""
    never_left = np.bincount(log.runs.state, minlength=len(log.states.labels)) == 0
    return np.append(never_left, False)[log.runs.next_state]


def _enters(log: Log, words: re.Pattern[str]) -> np.ndarray:
    """The runs whose next state is one of these words."""
    matches = [bool(words.fullmatch(squeezed(label))) for label in log.states.labels]
    return np.array([*matches, False])[log.runs.next_state]


def _all_end_alike(log: Log) -> bool:
    """Whether every run is read as ending in the same state, as in a plain survival table."""
    closes = log.runs.terminated | _enters_dead_end(log)
    return bool(closes.all() and np.ptp(log.runs.next_state) == 0)


def _is_an_outcome(log: Log, marked: np.ndarray) -> bool:
    """Whether the marks only repeat which next state a run reached."""
    next_state = log.runs.next_state
    shared = np.isin(next_state[~marked], pd.unique(next_state[marked])).any()
    return bool(not marked.all() and not shared and (next_state[marked] >= 0).all())


def _recurs(log: Log, rows: np.ndarray) -> bool:
    """Whether some episode has several of these rows."""
    episode = log.runs.episode
    return bool(len(episode) and rows.any() and np.bincount(episode[rows]).max() > 1)


def is_trait(log: Log, marked: np.ndarray) -> bool:
    """Whether the marks belong to whole episodes, as a patient's traits do, and not to runs."""
    episode = log.runs.episode
    return _recurs(log, marked) and not np.isin(episode[~marked], episode[marked]).any()
