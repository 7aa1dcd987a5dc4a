"""Tables that give one stay several rows: one for each endpoint, or each possible transition."""

import numpy as np
import pandas as pd

from ..._util.errors import SojournError
from .cells import canonical
from .flags import as_test_value
from .rows import Log
from .suspect import Suspect, flag_mapping
from .vocabulary import Role

_MOST_OFFERS = 4


def check_long_format(suspect: Suspect, suspects: list[Suspect]) -> None:
    """mstate gives each stay a row for every transition that could have ended it."""
    runs = suspect.log.runs
    keys = _subject_columns(suspect.log, suspects)
    starts = {each.name: each.cells.codes for each in suspects if each.role is Role.START}
    if not keys or not starts:
        return
    keys |= starts
    stays = pd.DataFrame(dict(enumerate([*keys.values(), runs.state, runs.duration])))
    repeated = stays.duplicated().to_numpy()
    repeated = repeated & ~stays.assign(transition=suspect.cells.codes).duplicated().to_numpy()
    if repeated.any():
        raise suspect.refusal(
            f"is {suspect.first(repeated)}, which repeats a stay for another transition, as in "
            "mstate's long format",
            "Keep one row for each stay, and the transition made if there was one: in pandas, "
            f"frame.sort_values('status').drop_duplicates({list(keys)!r}, keep='last')"
            ".sort_index()",
        )


def check_endpoints(suspect: Suspect) -> None:
    """CDISC's `PARAMCD` names the endpoint, so one state and option must have only one."""
    runs = suspect.log.runs
    pairs = pd.DataFrame({"state": runs.state, "option": runs.option})
    endpoints = pairs.assign(endpoint=suspect.cells.codes).drop_duplicates()
    if endpoints.duplicated(["state", "option"]).any():
        raise _mixed_endpoints(suspect)


def check_event_types(suspect: Suspect, suspects: list[Suspect]) -> None:
    """`etype` may say how each run ended, or stack a row for each endpoint, as in `colon`."""
    runs = suspect.log.runs
    event_type = suspect.cells.codes
    n_types = len(pd.unique(event_type))
    goes_on = ~(runs.terminated | runs.censored) & np.isin(runs.next_state, runs.state)
    if n_types == 1 or goes_on.any():
        return
    subjects = _subject_columns(suspect.log, suspects)
    stays = pd.DataFrame(dict(enumerate([runs.state, runs.option, *subjects.values()])))
    stay = stays.groupby(list(stays.columns)).ngroup().to_numpy()
    rows_of_type = pd.DataFrame({"stay": stay, "type": event_type}).value_counts()
    if subjects:
        # Most subjects have several rows, and never two of one type.
        is_stacked = rows_of_type.max() == 1 and np.median(np.bincount(stay)) > 1
    else:
        # Outcomes would hardly be split exactly evenly in every arm.
        is_even = rows_of_type.groupby("stay").nunique().max() == 1
        has_every_type = len(rows_of_type) == n_types * (stay.max() + 1)
        is_stacked = is_even and has_every_type and rows_of_type.max() > 2
    if is_stacked:
        raise _mixed_endpoints(suspect)


def _subject_columns(log: Log, suspects: list[Suspect]) -> dict[str, np.ndarray]:
    """The codes of each column that says whose row it is, by its name."""
    subjects = {each.name: each.cells.codes for each in suspects if each.role is Role.SUBJECT}
    columns = log.table.columns
    if "episode" in columns.places:
        subjects[columns.header[columns.places["episode"]]] = log.runs.episode
    return subjects


def _mixed_endpoints(suspect: Suspect) -> SojournError:
    remedies = []
    for endpoint in suspect.cells.among(suspect.given)[:_MOST_OFFERS]:
        others = f"{suspect.name}!={as_test_value(canonical(endpoint))}"
        skip = flag_mapping(suspect.log, "skip", others)
        remedies.append(f"To keep only {endpoint!r}, give {skip}")
    differs = suspect.cells.codes != suspect.cells.codes[0]
    return suspect.refusal(
        f"is {suspect.first(differs)}, so the table mixes several endpoints", *remedies
    )
