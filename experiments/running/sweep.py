"""A study's settings, with lists as sweeps, laid out as single settings."""

import inspect
import json
import linecache
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from ..._util.errors import SojournError
from ..._util.text import read_text
from ..config import checked
from ..study import Setting, Study, find_study
from ..task import check_names, make_env
from .folder import digest

MAX_PIECES = 1_000_000
# The value of these is itself a list, so it takes a list of lists to sweep them.
_LIST_VALUED = ("goal", "intervals", "layout", "desc")
# These hold names, even if a file happens to have the same one. `map_file` is read here.
_NOT_FILES = {"env", "options", "agent", "map_file"}

Axes = dict[tuple[str, ...], list[object]]  # the list of each swept key, by its path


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
    axes: Axes
    envs: list[str]  # the ids under which its environments are registered
    files: list[str]  # the other files that the settings name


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
    points: list[Point] = []
    inputs: dict[str, str] = {}
    for values in product(*axes.values()):
        point = _point(study, settings, dict(zip(axes, values, strict=True)))
        map_file = point.setting.map_file
        if map_file is not None:
            layout = read_text(home / map_file)
            inputs[map_file] = digest(layout.encode())
            point = _with_env_argument(point, "layout", layout)
        env_map = point.setting.env_args.get("map_file")
        if isinstance(env_map, str) and not os.path.exists(env_map) and (home / env_map).exists():
            point = _with_env_argument(point, "map_file", str(home / env_map))
        check_names(point.setting)
        points.append(point)
    envs = _made_envs(points, axes)
    inputs |= _named_modules(name, points)
    return Sweep(name, study, settings, points, inputs, axes, envs, _named_files(points))


def _point(study: Study, settings: dict[str, Any], chosen: dict[tuple[str, ...], object]) -> Point:
    """The setting that has the `chosen` value for each swept key."""
    single = json.loads(json.dumps(settings))
    for path, value in chosen.items():
        *outer, key = path
        table = single[outer[0]] if outer else single
        table[key] = value
    setting = checked(study.setting, single)
    swept = {key: getattr(setting, key) for key in study.compared}
    for path, value in chosen.items():
        key = path[-1]
        column = ".".join(path) if key in settings else key
        swept[column] = json.dumps(value) if isinstance(value, list | dict) else value
    return Point(setting, swept)


def _with_env_argument(point: Point, key: str, value: str) -> Point:
    env_args = {**point.setting.env_args, key: value}
    return Point(point.setting.model_copy(update={"env_args": env_args}), point.swept)


def _made_envs(points: list[Point], axes: Axes) -> list[str]:
    """Make each environment once, to refuse a wrong one before any work, and return their ids."""
    settings = [point.setting for point in points]
    distinct = {json.dumps([setting.env, setting.env_args]): setting for setting in settings}
    ids = set()
    for setting in distinct.values():
        try:
            spec = make_env(setting.env, setting.env_args).unwrapped.spec
        except SojournError as error:
            message = f"{error}\n{one_list_hint(axes, 'env_args')}"
            raise SojournError(message.rstrip()) from error.__cause__
        if spec is not None:
            ids.add(spec.id)
    return sorted(ids)


def one_list_hint(axes: Axes, *tables: str) -> str:
    """How to pass a list whole, for each swept argument in `tables`. Empty if there are none."""
    examples = [
        f"{'.'.join(path)} = {json.dumps([values], ensure_ascii=False)}"
        for path, values in axes.items()
        if len(path) > 1 and path[0] in tables
    ]
    if not examples:
        return ""
    return f"A list is a sweep. To pass one list as the value, write {' or '.join(examples)}"


def texts_in(value: object) -> Iterator[str]:
    """Each text or path in a setting, however deep in lists and tables."""
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, Mapping):
        yield from texts_in(list(value.values()))
    elif isinstance(value, np.ndarray):
        yield from texts_in(value.tolist())
    elif isinstance(value, list | tuple):
        for each in value:
            yield from texts_in(each)


def _named_files(points: list[Point]) -> list[str]:
    texts: set[str] = set()
    for point in points:
        texts.update(texts_in(point.setting.model_dump(exclude=_NOT_FILES)))
    return sorted(filter(os.path.isfile, texts))


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, range) or hasattr(value, "tolist"):
        return list(value) if isinstance(value, range) else value.tolist()
    raise TypeError(f"{value!r} is none of these")


def _axes(settings: dict[str, Any]) -> Axes:
    axes: Axes = {}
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
                message = f"{'.'.join(path)}: a sweep needs distinct values, not {value}"
                raise SojournError(f"{message}\n{one_list_hint({path: value}, outer)}".rstrip())
            axes[path] = value
    return axes


def _named_modules(study: str, points: list[Point]) -> dict[str, str]:
    """A digest of the file behind each module:name, so that a changed one is a different run."""
    names = {study}
    for point in points:
        names |= {point.setting.env, point.setting.options, getattr(point.setting, "agent", "")}
    modules = {name.partition(":")[0] for name in names if ":" in name}
    found = {}
    for name in sorted(modules & sys.modules.keys()):
        module = sys.modules[name]
        # `inspect` would trust its copy of a file whose size and time are unchanged.
        linecache.cache.pop(getattr(module, "__file__", None) or "", None)
        try:
            found[name] = digest(inspect.getsource(module).encode())
        except (OSError, TypeError):  # defined in a notebook, say
            continue
    return found
