"""Copies of an environment that behave as the original does.

`copy.deepcopy` shares functions, so a lambda that reads the original goes on reading it while the
copy is stepped. Here such a function is rebuilt around the copy. A class or a module cannot be, so
one that leads back to the original is refused.
"""

import copy
import weakref
from types import CellType, FunctionType
from typing import TypeVar, cast

import gymnasium as gym
import numpy as np

from .._util.errors import SojournError
from ..envs.to_table import stack
from .links import BUILT_IN_METHODS, ById, Links, is_a, names_in

Value = TypeVar("Value")

_USE_A_FACTORY = "pass a function that makes the environment"


def faithful_copy(env: gym.Env, memo: ById | None = None) -> gym.Env:
    """A copy that reads and changes nothing of `env`. `memo` is that of `copy.deepcopy`."""
    memo = {} if memo is None else memo
    links = Links(env)
    _refuse_fixed_ties(env, links)
    for key in links.held_by_classes() & links.parts.keys():
        memo.setdefault(key, links.parts[key])  # all instances share it, so the copy must too
    try:
        twin = _deep_copy(env, links, memo)
    except (TypeError, copy.Error, RecursionError) as error:
        raise SojournError(
            f"the environment cannot be copied ({error}); {_USE_A_FACTORY}"
        ) from None
    reached = Links(twin).found
    if any(id(layer) in reached for layer in stack(env)):
        raise SojournError(f"a copy of the environment still uses the original; {_USE_A_FACTORY}")
    return twin


def _deep_copy(env: gym.Env, links: Links, memo: ById) -> gym.Env:
    """`copy.deepcopy`, with stand-ins put in `memo` first for what it would share or remake."""
    aliased = links.aliased()
    proxies = [proxy for part in aliased for proxy in links.proxies_of(part)]
    tied = links.leading_to([*links.parts.values(), *proxies, *map(vars, aliased)])
    functions = [each for each in tied.values() if is_a(each, FunctionType)]
    cells: dict[int, CellType] = {}
    for function in functions:
        memo[id(function)] = _blank_function(function, links, tied, cells)
    # These would be made anew from their arguments, and lose what was set since.
    remade = [layer for layer in stack(env) if isinstance(layer, gym.utils.EzPickle)]
    blanks = {id(part): part for part in remade + aliased if id(part) not in memo}
    for part in blanks.values():
        _blank_object(part, links, memo)
    _copy_views(links.parts | tied, links.parts, memo)
    for method in tied.values():
        if is_a(method, BUILT_IN_METHODS):
            memo[id(method)] = getattr(copy.deepcopy(method.__self__, memo), method.__name__)

    twin = copy.deepcopy(env, memo)
    for key, part in blanks.items():
        for name, value in vars(part).items():
            vars(memo[key])[name] = copy.deepcopy(value, memo)
    for function in functions:
        _fill_function(function, links, tied, memo)
    return twin


def check_picklable(env: gym.Env) -> None:
    """Refuse an environment that is read by code which a pickle stores only by name."""
    links = Links(env)
    _refuse_fixed_ties(env, links)
    aliased = links.aliased()
    if aliased:
        raise SojournError(
            f"a {type(aliased[0]).__name__} in the environment is held through vars() or a "
            "weakref.proxy, which a pickle would part from it; hold the object itself"
        )
    for each in links.leading_to(stack(env)).values():
        if is_a(each, FunctionType) and "<" not in each.__qualname__:
            raise SojournError(
                f"the function {each.__qualname__} reads the environment from outside it, and "
                "would not read a pickled copy; write it as a gym.Wrapper that uses self.env"
            )


def _refuse_fixed_ties(env: gym.Env, links: Links) -> None:
    """Refuse where a class, or a module's attribute, leads back to the environment."""
    tied = links.leading_to(stack(env))
    for each in links.found.values():
        if is_a(each, type):
            held = links.referents(each)
        elif is_a(each, FunctionType):
            held = links.module_attributes(each)
        else:
            continue
        if any(id(target) in tied for target in held):
            raise SojournError(
                f"{each.__qualname__} refers to the environment through a global or a class "
                "attribute, so a copy would still read the original; reach it through self.env, "
                f"or {_USE_A_FACTORY} and do not copy the learner"
            )


def _blank_object(part: object, links: Links, memo: ById) -> None:
    """Make the copy ahead of its attributes, so that its `vars` and proxies can be copied too."""
    if getattr(type(part), "__slots__", ()):
        raise copy.Error(f"a {type(part).__name__} with __slots__ is held by a proxy or vars()")
    twin = object.__new__(type(part))
    memo[id(part)] = twin
    memo[id(vars(part))] = vars(twin)
    for proxy in links.proxies_of(part):
        memo[id(proxy)] = weakref.proxy(twin)


def _blank_function(
    function: FunctionType, links: Links, tied: ById, cells: dict[int, CellType]
) -> FunctionType:
    """The same code, with new cells and globals wherever they lead to the original."""
    closure = tuple(
        cells.setdefault(id(cell), CellType()) if id(cell) in tied else cell
        for cell in function.__closure__ or ()
    )
    scope = function.__globals__
    if any(id(value) in tied for value in links.globals_read(function).values()):
        if names_in(function.__code__, "STORE_GLOBAL"):
            raise copy.Error(f"{function.__qualname__} both reads it and sets global variables")
        scope = dict(scope)
    twin = FunctionType(function.__code__, scope, function.__name__, None, closure)
    twin.__qualname__ = function.__qualname__
    return twin


def _fill_function(function: FunctionType, links: Links, tied: ById, memo: ById) -> None:
    """Point a blank function at the copy, wherever the original led to the environment."""

    def moved(value: Value) -> Value:
        return copy.deepcopy(value, memo) if id(value) in tied else value

    twin = cast(FunctionType, memo[id(function)])
    for old, new in zip(function.__closure__ or (), twin.__closure__ or (), strict=True):
        if new is not old:
            new.cell_contents = moved(old.cell_contents)
    if twin.__globals__ is not function.__globals__:
        for name, value in links.globals_read(function).items():
            twin.__globals__[name] = moved(value)
    twin.__defaults__ = moved(function.__defaults__)
    twin.__kwdefaults__ = moved(function.__kwdefaults__)
    twin.__dict__ = moved(function.__dict__)


def _copy_views(candidates: ById, parts: ById, memo: ById) -> None:
    """Keep an array that is a view of another of the environment's a view of that one's copy."""
    for view in candidates.values():
        if type(view) is np.ndarray and id(view.base) in parts and not view.dtype.hasobject:
            whole = view.base
            if type(whole) is np.ndarray and whole.flags.forc and view.size:
                offset = view.ctypes.data - whole.ctypes.data
                memory = copy.deepcopy(whole, memo)
                memo[id(view)] = np.ndarray(view.shape, view.dtype, memory, offset, view.strides)
