"""Digests of objects in memory that are the same in every process. A pickle's bytes are not."""

import copyreg
import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from types import CellType, CodeType, FunctionType, ModuleType

import numpy as np

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, np.generic)

Definition = FunctionType | type


class Fingerprint:
    """Digests values, and notes in `modules` the modules that they refer to.

    Parameters
    ----------
    has_source : callable
        Whether a function or class is fixed by its name, so that its code need not be read.
    deep : bool
        Whether to follow a function to the globals that it uses, and to look inside objects of any
        kind. Otherwise only code, containers, arrays and dataclasses count.
    """

    def __init__(self, has_source: Callable[[Definition], bool], deep: bool) -> None:
        self.modules: set[str] = set()
        self.has_cache = False  # whether it met a function that may remember old results
        self._has_source = has_source
        self._deep = deep
        # Each value is kept with its digest, so that no other can take its id.
        self._seen: dict[int, tuple[object, str]] = {}

    def of(self, value: object) -> str:
        if isinstance(value, _SCALARS):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, "a cycle")
            parts = [self.of(part) for part in self._parts(value)]
            if isinstance(value, set | frozenset):
                parts.sort()
            text = repr([type(value).__name__, *parts])
            self._seen[id(value)] = (value, hashlib.sha256(text.encode()).hexdigest())
        return self._seen[id(value)][1]

    def _parts(self, value: object) -> list[object]:
        if isinstance(value, list | tuple | set | frozenset):
            return list(value)
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return [value.tolist()]
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, CodeType):  # without its file and lines, which differ between cells
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        return self._instance(value)

    def _definition(self, value: Definition) -> list[object]:
        if self._has_source(value):
            self.modules.add(value.__module__)
            return [value.__module__, value.__qualname__]
        if isinstance(value, type):
            members = {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            }
            return [value.__name__, value.__bases__, members]
        closure = [_held_by(cell) for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, closure, vars(value)]
        if self._deep:
            used = sorted(value.__globals__.keys() & set(_names_in(value.__code__)))
            parts.append({name: value.__globals__[name] for name in used})
        return parts

    def _instance(self, value: object) -> list[object]:
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:  # by `functools.cache` or Numba
            self.has_cache |= hasattr(value, "cache_clear")
            return [attributes["__wrapped__"]]
        if dataclasses.is_dataclass(value):
            fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
            return [type(value), *fields]
        if self._deep:
            return [type(value), *_pickled_state(value)]
        if not self._has_source(type(value)):
            return [type(value), attributes]
        return [type(value)]


def _held_by(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has not been assigned
        return None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _pickled_state(value: object) -> list[object]:
    """What `pickle` would store of an object."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, which holds no input
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
