"""The three shapes that a log may have, and the columns that tell them apart."""

from collections.abc import Collection
from enum import Enum

TIMES = ("start", "stop", "time")


class Layout(Enum):
    """What one row is. Each value is the columns that the layout needs."""

    RUNS = ("state", "option", "next_state", "duration")
    SPELLS = ("state", "option", "episode", "start", "stop")
    VISITS = ("state", "option", "episode", "time")

    @property
    def required(self) -> tuple[str, ...]:
        return self.value


def layout_of(present: Collection[str], mapped: Collection[str]) -> Layout:
    """The layout of a log that has these of our columns, some of them by the user's mapping."""
    if "duration" in present:
        return Layout.RUNS
    if "start" in mapped or "stop" in mapped:
        return Layout.SPELLS
    if "time" in mapped:
        return Layout.VISITS
    if "start" in present and "stop" in present:
        return Layout.SPELLS
    # Beside a next state and no episode, `time` is what survival tables call the duration.
    if "time" in present and ("episode" in present or "next_state" not in present):
        return Layout.VISITS
    if "start" in present and "next_state" not in present:
        return Layout.SPELLS
    return Layout.RUNS
