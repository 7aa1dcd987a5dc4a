"""What a study is: settings, functions from one setting to rows, and one from rows to findings."""

import pkgutil
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import pandas as pd
from pydantic import Field

from .._util.errors import SojournError, unknown_name
from . import studies
from .config import Schema
from .reporting.report import Findings

# What turns module:name into an object. A run puts in its own, which records what was named.
RESOLVER: ContextVar[Callable[[str], object]] = ContextVar("resolver", default=pkgutil.resolve_name)


class Setting(Schema):
    """One point of a sweep. A study adds its own keys in a subclass."""

    env: str = Field("sojourn/FourRooms-v0", description="a Gymnasium id, or module:id")
    map_file: str | None = Field(None, description="an ASCII map, to use in place of env")
    options: str = Field(
        "standard", description="primitives, hallways, standard, long, or module:function"
    )
    gamma: float = Field(0.9, ge=0, le=1, description="the discount for one primitive step")
    seed: int = Field(0, ge=0, description="the first seed")
    seeds: int = Field(10, ge=1, le=100_000, description="how many seeds to run")
    env_args: dict[str, Any] = Field({}, description="keyword arguments for the environment")


@dataclass(frozen=True)
class Study:
    """`once(setting)` and `each_seed(setting, seed)` return rows; a study needs at least one.

    `sweep` holds the default lists. `findings(setting, rows)` is called for each case, which is
    a combination of the swept keys that are not `compared`. It gets the case's first setting.
    """

    summary: str
    setting: type[Setting]
    findings: Callable[[Any, pd.DataFrame], Findings]
    once: Callable[[Any], Any] | None = None
    each_seed: Callable[[Any, int], Any] | None = None
    sweep: dict[str, Any] = field(default_factory=dict)
    compared: tuple[str, ...] = ()


def study_names() -> list[str]:
    """Each file in `studies` is one, unless its name starts with an underscore."""
    names = [found.name for found in pkgutil.iter_modules(studies.__path__)]
    return [name.replace("_", "-") for name in names if not name.startswith("_")]


def find_study(name: str) -> Study:
    """One of ours by name, or a user's as module:name."""
    if ":" in name:
        if not isinstance(study := imported("study", name), Study):
            raise SojournError(f"study {name!r} is a {type(study).__name__}, not a Study")
        return study
    if name not in study_names():
        raise unknown_name("study", name, study_names())
    return import_module(f".{name.replace('-', '_')}", studies.__name__).STUDY


def imported(kind: str, name: str, known: dict[str, Any] | None = None) -> Any:
    """One of `known`, or else what `module:name` points to."""
    if ":" not in name:
        if name not in (known or {}):
            raise unknown_name(kind, name, [*(known or {}), "module:function"])
        return (known or {})[name]
    try:
        return RESOLVER.get()(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise SojournError(f"{kind} {name!r} cannot be imported: {error}") from None
    except MemoryError:
        raise
    except Exception as error:
        raise SojournError(f"{kind} {name!r} cannot be imported: {located(error)}") from error


def located(error: BaseException) -> str:
    """An error from a user's code in one line, with where it was raised."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    text = f"{type(error).__name__}: {error}" if isinstance(error, OSError) else repr(error)
    return f"{text} at {where.filename}:{where.lineno}"
