"""The errors of loading, and the small checks that lead to them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .._util.errors import SojournError


class Refused(SojournError):
    """A file that cannot be loaded for some other reason than damage."""


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Report whatever goes wrong while a file is being read as damage to that file."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:  # zipfile, NumPy, json and pickle have no common base for these
        cause = str(error) if isinstance(error, SojournError) else repr(error)
        raise Refused(f"it is damaged ({cause}); use another copy, or save it again") from error


def newer(what: str) -> Refused:
    return Refused(f"it was saved by a newer version of Sojourn, and has {what}; upgrade Sojourn")


def require(holds: bool | np.bool_ | np.ndarray, fault: str) -> None:
    if not np.all(holds):
        raise SojournError(fault)


def require_below(name: str, values: np.ndarray, stop: float | np.ndarray) -> None:
    """Every value must be at least 0 and less than `stop`. NaN is neither."""
    require((values >= 0) & (values < stop), f"{name} is out of range")


def require_shape(name: str, shape: tuple[int, ...], *arrays: np.ndarray) -> None:
    for array in arrays:
        require(array.shape == shape, f"{name} has shape {array.shape}, not {shape}")
