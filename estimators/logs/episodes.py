"""Putting each episode's rows in order of time, and looking from one row to the next."""

import numpy as np

from ..._util.errors import SojournError
from .cells import canonical, refuse_rows
from .rows import Log


def in_order(log: Log, *keys: np.ndarray) -> Log:
    """Sorted by episode and then by the keys, so that the order of the table leaves no trace."""
    episode = _ranks_of_episodes(log)[log.runs.episode]
    log = log.with_runs(episode=episode)
    order = np.lexsort((*reversed(keys), episode))
    return log if (np.diff(order) == 1).all() else log.take(order)


def _ranks_of_episodes(log: Log) -> np.ndarray:
    """Shorter identifiers come first, so that 9 precedes 10 as text too."""
    episode = log.runs.episode
    example = np.empty(episode.max() + 1, np.int64)
    example[episode] = np.arange(len(episode))
    identifiers = log.table.column("episode").iloc[example]
    if identifiers.dtype.kind in "iuf":
        order = np.argsort(identifiers.to_numpy())
    else:
        texts = [str(identifier) for identifier in identifiers.tolist()]
        alphabetical = np.array(sorted(range(len(texts)), key=texts.__getitem__))
        length = np.fromiter(map(len, texts), int)
        order = alphabetical[np.argsort(length[alphabetical], kind="stable")]
    return np.argsort(order).astype(np.int32)


def following(column: np.ndarray) -> np.ndarray:
    """Each row's next row's value. It means something only where `has_next`."""
    return np.roll(column, -1)


def preceding(column: np.ndarray) -> np.ndarray:
    """Each row's previous row's value. It means something only where `has_previous`."""
    return np.roll(column, 1)


def has_next(log: Log) -> np.ndarray:
    episode = log.runs.episode
    return np.append(episode[1:] == episode[:-1], False)


def has_previous(log: Log) -> np.ndarray:
    return preceding(has_next(log))


def refuse_in_episode(log: Log, bad: np.ndarray, fault: str) -> None:
    """Raise for the first bad row of a sorted log.

    `fault` may show the row's cells, as {start}, and the {previous_row} and its {previous_start}.
    """
    if not bad.any():
        return
    table = log.table
    at = int(bad.argmax())
    shown = {"previous_row": str(table.cells.index[at - 1])}
    for ours, place in table.columns.places.items():
        cells = table.cells[table.columns.parts.get(ours, [place])]
        shown[ours] = "+".join(map(canonical, cells.iloc[at]))
        shown[f"previous_{ours}"] = "+".join(map(canonical, cells.iloc[at - 1]))
    n_others = int(bad.sum()) - 1
    others = f" (and {n_others:,} more like it)" if n_others else ""
    cause = fault.format_map(shown)
    raise SojournError(f"row {table.cells.index[at]}, episode {shown['episode']}: {cause}{others}")


def check_time_given(log: Log, name: str) -> None:
    refuse_rows(log.table.column(name), np.isnan(log.times[name]), "{name} is missing")


def check_endings(log: Log, is_ending: np.ndarray) -> None:
    """Refuse an episode that goes on after it ends, or that starts with a row that only ends it."""
    is_later = has_previous(log)
    refuse_in_episode(
        log,
        is_later & preceding(log.runs.terminated | is_ending),
        "this row comes after the episode ended, in row {previous_row}. Mend the times, skip the "
        "row, or give it an episode of its own",
    )
    refuse_in_episode(
        log,
        is_ending & ~is_later,
        "the episode ends, in state {state!r}, with no row before. Add its start, or skip the row",
    )


def check_counts(log: Log) -> None:
    """Rows that depend on each other can be repeated only as whole episodes."""
    if "count" in log.numbers:
        count = log.numbers["count"]
        refuse_in_episode(
            log,
            has_previous(log) & (count != preceding(count)),
            "count is {count}, but {previous_count} in row {previous_row}. It counts whole "
            "episodes, so it must be the same in all of an episode's rows",
        )
