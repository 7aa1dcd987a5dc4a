"""The one error type, and the checks on plain arguments that raise it."""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any


class SojournError(ValueError):
    """Bad input, or a question with no trustworthy answer. The message names the cause."""


def unknown_name(kind: str, name: Any, known: Iterable[Any]) -> SojournError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = [str(each) for each in known]
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {listed(names, 12)}"
    return SojournError(f"unknown {kind} {name!r}; {hint}")


def listed(labels: Iterable[Any], most: int = 6) -> str:
    """The first few labels, for a message."""
    shown = [repr(label) for label in labels]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def require_extra(module: str, extra: str) -> list[str]:
    """The folders of an optional package, found without importing it."""
    spec = find_spec(module)
    if spec is None:
        raise SojournError(
            f"this needs the {module} package. In your clone of Sojourn, run: "
            f'pip install ".[{extra}]"'
        )
    return list(spec.submodule_search_locations or [])
