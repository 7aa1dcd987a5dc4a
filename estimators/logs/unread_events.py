"""Events that a log of spells or visits records where they are not read.

In these layouts an episode that is not said to end is taken to be cut, so a death can go missing.
"""

import numpy as np

from .episodes import following, has_next
from .marks import marked_rows, small_codes
from .suspect import Suspect, flag_mapping
from .unread_flags import if_cut, is_trait
from .vocabulary import ENDINGS, Role

_SAY_HOW_IT_ENDED = (Role.EVENT, Role.DEATH, Role.ENDING)


def check_spell_events(suspect: Suspect) -> None:
    """`event` or `death`, in a log of spells that does not mark its cuts."""
    log = suspect.log
    runs = log.runs
    columns = log.table.columns
    if "censored" in columns.flags or _is_overruled(suspect):
        return
    event = _event_rows(suspect)
    no_event = suspect.given & ~event
    is_last = ~has_next(log)
    missed = event & runs.censored & (is_last | (following(runs.state) == runs.state))
    is_lost_trait = suspect.role in _SAY_HOW_IT_ENDED and not runs.terminated.any()
    if missed.any() and (is_lost_trait or not is_trait(log, event)):
        remedies = [_if_ending(suspect, event)]
        if no_event.any():
            remedies.append(if_cut(suspect, no_event))
        raise suspect.refusal(
            f"is {suspect.first(missed)}, where nothing is read as happening", *remedies
        )
    finished = no_event & ~runs.censored & ~runs.terminated
    if suspect.role is Role.EVENT and event.any() and finished.any() and is_last[no_event].all():
        raise suspect.refusal(
            f"is {suspect.first(finished)}, which may well mean that the spell was censored",
            if_cut(suspect, no_event),
        )


def check_visit_events(suspect: Suspect) -> None:
    """`status` or `death`, marking last visits, or the whole of some episodes."""
    log = suspect.log
    runs = log.runs
    if _is_overruled(suspect):
        return
    event = _event_rows(suspect)
    missed = event & ~runs.terminated & ~runs.censored
    if not missed.any():
        return
    if not (event & has_next(log)).any():
        raise suspect.refusal(
            f"is {suspect.first(missed)}, where the episode is read as going on",
            _if_ending(suspect, event),
        )
    says_outcome = suspect.role in _SAY_HOW_IT_ENDED and not event.all() and is_trait(log, event)
    if says_outcome and not runs.terminated.any():
        raise suspect.refusal(
            f"is {suspect.first(missed)} and at that episode's other visits, so it seems to say "
            "how the episode ended, and none is read as ending",
            "Add a last row for each episode that ended, with the time and a terminal state",
        )


def _is_overruled(suspect: Suspect) -> bool:
    columns = suspect.log.table.columns
    return columns.is_left_out("terminated") or columns.is_left_out("censored")


def _event_rows(suspect: Suspect) -> np.ndarray:
    event = marked_rows(suspect) | suspect.saying(ENDINGS)
    if not event.any() and suspect.role is Role.EVENT and 0 in small_codes(suspect):
        return suspect.given & (suspect.numbers != 0)  # several kinds of event
    return event


def _if_ending(suspect: Suspect, event: np.ndarray) -> str:
    remedy = flag_mapping(suspect.log, "terminated", suspect.test_for(event))
    return f"If it marks the end of an episode, give {remedy}"
