"""An option as users write it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.errors import SojournError
from .._util.frozen import frozen_copy, is_frozen
from .._util.validation import check_array, check_count, check_mask, check_number


@dataclass(frozen=True, eq=False, repr=False)
class Option:
    """A policy that runs until its termination fires.

    `policy` is an action, actions [S] or probabilities [S,A]. `termination` is β, a number or [S],
    read in the state just reached. `initiation` is a mask [S] of where the option may start,
    everywhere by default. Each may be a function of the observation instead. `timeout` also ends
    the option once it has run that many steps. Its arrays are read-only copies.
    """

    policy: Any
    termination: Any
    initiation: Any = None
    timeout: int | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        who = "option" if self.name is None else f"option {self.name!r}"
        checked: dict[str, Any] = {}
        if self.timeout is not None:
            checked["timeout"] = check_count(f"{who}: timeout", self.timeout, 1)
        if not callable(self.policy):
            policy = check_array(f"{who}: policy", self.policy)
            whole = policy.ndim < 2 and (np.abs(policy) < 2**31).all() and (policy % 1 == 0).all()
            checked["policy"] = policy.astype(np.int64 if whole else float)[()]
        if not callable(self.termination):
            beta = check_array(f"{who}: termination", self.termination)
            checked["termination"] = (
                beta.copy() if beta.ndim else check_number(f"{who}: termination", beta.item(), 0, 1)
            )
        if self.initiation is not None and not callable(self.initiation):
            mask = check_array(f"{who}: initiation", self.initiation)
            checked["initiation"] = check_mask(f"{who}: initiation", mask, (mask.size,))
        self.__dict__.update(checked)
        freeze_parts(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        freeze_parts(self)

    def __repr__(self) -> str:
        timeout = "" if self.timeout is None else f", timeout={self.timeout}"
        return f"Option(name={self.name!r}{timeout})"


def freeze_parts(option: object) -> None:
    """Make an option's arrays read-only. One that is broadcast from a number takes no memory."""
    for name in ("policy", "termination", "initiation"):
        part = vars(option)[name]
        if not isinstance(part, np.ndarray) or is_frozen(part):
            continue
        if part.ndim == 1 and part.strides == (0,):
            vars(option)[name] = np.broadcast_to(frozen_copy(part[:1], part.dtype), part.shape)
        else:
            vars(option)[name] = frozen_copy(part, part.dtype)


def option_labels(options: Sequence[Option]) -> tuple[Any, ...]:
    """A distinct label for each option: its name, or its index if it has none."""
    if not isinstance(options, Sequence) or not options:
        raise SojournError(f"options must be a non-empty list of Option, not {options!r}")
    labels: dict[Any, None] = {}
    for index, option in enumerate(options):
        if not isinstance(option, Option):
            raise SojournError(f"option {index} is {option!r}, not an Option")
        label = index if option.name is None else option.name
        while label in labels:
            label = f"{label} [{index}]"
        labels[label] = None
    return tuple(labels)
