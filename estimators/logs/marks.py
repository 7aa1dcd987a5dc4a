"""Which rows an unread column marks, in whichever coding it has."""

import re

import numpy as np
import pandas as pd

from .cells import folded, is_broken, refuse_rows
from .suspect import Suspect
from .vocabulary import (
    CUT_ROLES,
    ENDINGS,
    EVENTS,
    FALSE_WORDS,
    NO_EVENTS,
    SURE_CUTS,
    TRUE_WORDS,
    Role,
)

_FROM_SURVIVAL = (Role.EVENT, Role.DEATH, Role.OUTCOME, Role.CUT, Role.CENSOR)
# These may number the kinds of ending or of cut, with 0 for none.
_NUMBERING_KINDS = (Role.ENDING, Role.DONE, Role.CUT, Role.CENSOR)
_MOST_KINDS = 2
_SMALL_CODES = np.arange(-1, 10)
_LEAST_SHARE = 0.9  # of cells that must be true or false; the rest may be slips
_LEAST_DISCOUNT = 0.5  # a price's discounts stay below this, and a learner's do not
_LAST_STEP = re.compile(r"<?(steptype)?(last|terminal)(2>)?")
_LAST_STEP_CODE = 2


def marked_rows(suspect: Suspect) -> np.ndarray:
    """The rows with the ending, cut or event that the role is about; none if it is no flag."""
    if suspect.has_many_levels:  # of such columns only a discount, γ^k, marks anything
        is_discount = suspect.role is Role.DISCOUNT and _holds_discounts(suspect)
        return (suspect.numbers == 0) & is_discount
    _refuse_if_all_broken(suspect)
    numbers = suspect.numbers
    if suspect.role is Role.STEP_TYPE:
        return (numbers == _LAST_STEP_CODE) | suspect.saying(_LAST_STEP)
    if suspect.role in (Role.DISCOUNT, Role.MASK) and _holds_discounts(suspect):
        return numbers == 0
    if suspect.role is Role.EVENT and set(map(folded, suspect.cells.values)) == {"a", "d", ""}:
        return suspect.cells.where(lambda value: folded(value) == "d")  # alive or dead

    # Words outrank the codes before them, since "0: dead" occurs as well as "1: dead".
    codes = [] if suspect.saying(ENDINGS).any() else small_codes(suspect)
    if codes == [1, 2] and suspect.role in _FROM_SURVIVAL:  # as R's Surv takes them
        return numbers == 2
    if 0 in codes and not suspect.is_opposite:
        n_kinds = len(codes) - 1
        is_one_event = n_kinds == 1 and suspect.role in _FROM_SURVIVAL
        if is_one_event or (n_kinds <= _MOST_KINDS and suspect.role in _NUMBERING_KINDS):
            return suspect.given & (numbers != 0)
    return _true_rows(suspect)


def small_codes(suspect: Suspect) -> list[int]:
    """The column's values, if they are a few small whole numbers."""
    found = np.sort(pd.unique(suspect.numbers[suspect.given]))
    if np.isin(found, _SMALL_CODES).all():
        return found.astype(int).tolist()
    return []


def _true_rows(suspect: Suspect) -> np.ndarray:
    """The marks of a column of two levels, in numbers or words; none if it has other levels."""
    numbers = suspect.numbers
    yes = (numbers == 1) | suspect.saying(TRUE_WORDS)
    no = (numbers == 0) | suspect.saying(FALSE_WORDS)
    if not suspect.is_numeric:
        yes |= suspect.cells.where(lambda value: folded(value) == suspect.name.casefold())
    true = no if suspect.is_opposite else yes

    happened = suspect.saying(ENDINGS) | suspect.saying(EVENTS)
    did_not_happen = suspect.saying(NO_EVENTS) | suspect.saying(SURE_CUTS)
    if suspect.role in CUT_ROLES:
        true = (true | did_not_happen) & ~happened
    else:
        true = (true | happened) & ~did_not_happen

    understood = yes | no | happened | did_not_happen
    has_other_numbers = (~np.isnan(numbers) & ~understood).any()
    is_flag = understood.sum() >= _LEAST_SHARE * suspect.given.sum()
    return true & (is_flag and not has_other_numbers)


def _holds_discounts(suspect: Suspect) -> bool:
    """Whether it could be γ, or a power of it, on the runs that go on."""
    numbers = suspect.numbers[~np.isnan(suspect.numbers)]
    return bool(len(numbers) and numbers.min() >= 0 and _LEAST_DISCOUNT < numbers.max() <= 1)


def _refuse_if_all_broken(suspect: Suspect) -> None:
    """Nobody can tell what a column of failed formulas would have marked."""
    if suspect.is_numeric or suspect.role is Role.REASON:
        return
    broken = suspect.cells.where(is_broken)
    if not (suspect.given & ~broken).any():
        refuse_rows(suspect.column, broken, "{name} is {cell}")
