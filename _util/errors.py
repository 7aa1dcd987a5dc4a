"""The one error type, and the wording that its messages share."""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec


class SojournError(ValueError):
    """Bad input, or a question with no trustworthy answer. The message names the cause."""


def unknown_name(kind: str, name: object, known: Iterable[object]) -> SojournError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = [str(each) for each in known]
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    if nearest:
        return SojournError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    return SojournError(f"unknown {kind} {name!r}; choose from {listed(names, most=12)}")


def listed(labels: Iterable[object], most: int = 6) -> str:
    """The first few labels, for a message."""
    shown = [repr(label) for label in labels]
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most:,} more"
    return text


def require_extra(module: str, extra: str) -> list[str]:
    """The folders of an optional package, found without importing it."""
    spec = find_spec(module)
    if spec is None:
        raise SojournError(
            f"this needs the {module} package. In your clone of Sojourn, run: "
            f'pip install ".[{extra}]"'
        )
    return list(spec.submodule_search_locations or [])
