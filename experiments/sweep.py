"""A study's settings, with lists as sweeps, laid out as single settings."""

import inspect
import json
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import tomli_w

from ..core.errors import SojournError
from ..core.text import read_text
from .config import checked
from .folder import digest
from .study import Setting, Study, find_study
from .world import check_names, make_env

MAX_PIECES = 1_000_000
# The value of these is itself a list, so it takes a list of lists to sweep them.
_LIST_VALUED = ("goal", "intervals", "layout", "desc")


@dataclass(frozen=True)
class Point:
    setting: Setting
    swept: dict[str, Any]  # its value of each swept or compared key, as the results show it


@dataclass(frozen=True)
class Sweep:
    name: str
    study: Study
    settings: dict[str, Any]  # every key, with its list where it is swept
    points: list[Point]
    inputs: dict[str, str]  # a digest of each map and module that the settings name


def full_settings(study: Study, given: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {key: field.default for key, field in study.setting.model_fields.items()}
    settings = {**defaults, **study.sweep}
    if given.get("map_file") is not None:
        settings["env"] = "sojourn/GridWorld-v0"
    if given.get("env", settings["env"]) != {**defaults, **study.sweep}["env"]:
        settings["env_args"] = {}  # they were meant for the study's own environment
    return merged(settings, given)


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with `changes`. A table is changed key by key."""
    result = dict(settings)
    for key, value in changes.items():
        tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = {**result[key], **value} if tables else value
    return result


def starting_file(name: str) -> str:
    """A study's defaults as TOML, with a comment on each key."""
    study = find_study(name)
    lines = [f"# {study.summary}", "# A list is a sweep.", f'study = "{name}"']
    settings = full_settings(study, {})
    for key in sorted(settings, key=lambda key: isinstance(settings[key], dict)):
        value, comment = settings[key], study.setting.model_fields[key].description or key
        if isinstance(value, dict):
            lines += ["", f"[{key}]  # {comment}"]
            lines += [f"{inner} = {json.dumps(each)}" for inner, each in value.items()]
        elif study.each_seed or key not in ("seed", "seeds"):
            lines.append(
                f"# {key}: {comment}"
                if value is None
                else f"{key} = {json.dumps(value)}  # {comment}"
            )
    return "\n".join(lines) + "\n"


def settings_text(settings: Mapping[str, Any]) -> str:
    def present(table: Mapping[str, Any]) -> dict[str, Any]:
        return {
            k: present(v) if isinstance(v, dict) else v for k, v in table.items() if v is not None
        }

    try:
        return tomli_w.dumps(present(settings))
    except TypeError:  # None in a list, which only Python can give
        return json.dumps(settings, indent=2)


def lay_out(name: str, given: Mapping[str, Any], home: Path) -> Sweep:
    """Every setting of the sweep, checked. Map files are looked for from `home`."""
    study = find_study(name)
    try:
        settings = json.loads(json.dumps(full_settings(study, given), default=_plain))
    except TypeError as error:
        raise SojournError(f"settings must be numbers, text, lists and tables: {error}") from None
    axes = _axes(settings)
    seeds = settings["seeds"] if isinstance(settings["seeds"], int) else 1
    if (count := math.prod(map(len, axes.values())) * seeds) > MAX_PIECES:
        raise SojournError(f"the sweep has {count:,} pieces, past the limit of {MAX_PIECES:,}")
    points, inputs, made = [], {}, set()
    for values in product(*axes.values()):
        one = json.loads(json.dumps(settings))
        for (*table, key), value in zip(axes, values, strict=True):
            (one[table[0]] if table else one)[key] = value
        setting = checked(study.setting, one)
        swept = {key: getattr(setting, key) for key in study.compared}
        for path, value in zip(axes, values, strict=True):
            column = ".".join(path) if path[-1] in settings else path[-1]
            swept[column] = json.dumps(value) if isinstance(value, list | dict) else value
        if setting.map_file is not None:
            layout = read_text(home / setting.map_file)
            inputs[setting.map_file] = digest(layout.encode())
            setting = setting.model_copy(
                update={"env_args": {**setting.env_args, "layout": layout}}
            )
        check_names(setting)
        if (env := json.dumps([setting.env, setting.env_args])) not in made:
            make_env(setting.env, setting.env_args)
            made.add(env)
        inputs |= _modules(name, setting.env, setting.options, getattr(setting, "agent", ""))
        points.append(Point(setting, swept))
    return Sweep(name, study, settings, points, inputs)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, range) or hasattr(value, "tolist"):
        return list(value) if isinstance(value, range) else value.tolist()
    raise TypeError(f"{value!r} is none of these")


def _axes(settings: dict[str, Any]) -> dict[tuple[str, ...], list[Any]]:
    """The list of each swept key, by its path."""
    axes = {}
    for outer, entry in settings.items():
        inner = entry.items() if isinstance(entry, dict) else ()
        for path, value in [((outer,), entry), *(((outer, key), each) for key, each in inner)]:
            if not isinstance(value, list):
                continue
            if path[-1] in _LIST_VALUED and not any(isinstance(each, list) for each in value):
                continue
            if path in (("seed",), ("seeds",)):
                raise SojournError(f"{outer} cannot be a list: seed is the first, seeds the count")
            if not value or len({json.dumps(each) for each in value}) < len(value):
                raise SojournError(f"{'.'.join(path)}: a sweep needs distinct values, not {value}")
            axes[path] = value
    return axes


def _modules(*names: str) -> dict[str, str]:
    """A digest of the file behind each module:name, so that a changed one is a different run."""
    found = {}
    for module in {name.partition(":")[0] for name in names if ":" in name} & set(sys.modules):
        try:
            found[module] = digest(inspect.getsource(sys.modules[module]).encode())
        except (OSError, TypeError):  # defined in a notebook, say
            continue
    return found
