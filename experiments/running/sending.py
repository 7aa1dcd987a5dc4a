"""Pickles of what exists only in the caller's memory, such as a study defined in a notebook."""

import io
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import _lru_cache_wrapper, lru_cache
from types import FunctionType, ModuleType

import cloudpickle

from ..._util.errors import SojournError, listed
from .modules import is_only_in_memory


def pickled(objects: Mapping[str, object], unimportable: Iterable[ModuleType]) -> bytes:
    """Named objects as bytes, with the code of whatever the `unimportable` modules define."""
    file = io.BytesIO()
    with ExitStack() as stack:
        for module in unimportable:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _CopyingPickler(file).dump(dict(objects))
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            raise SojournError(
                f"{listed(objects)} cannot be copied for the run: {error}. Define it in a module "
                "of its own, and name it as module:name"
            ) from None
    return file.getvalue()


class _CopyingPickler(cloudpickle.Pickler):
    """Loading gives new classes. Cloudpickle would overwrite the originals' methods."""

    # Cloudpickle has no annotations, and the type that is inferred for its result is too narrow.
    def reducer_override(self, obj: object) -> object:  # pyright: ignore[reportIncompatibleMethodOverride]
        if isinstance(obj, _lru_cache_wrapper) and is_only_in_memory(sys.modules[obj.__module__]):
            return _cached, (obj.__wrapped__, obj.cache_parameters()["maxsize"])
        reduced = super().reducer_override(obj)
        if not (isinstance(obj, type) and isinstance(reduced, tuple) and len(reduced) > 2):
            return reduced
        make, arguments, *rest = reduced
        # The last argument but one is the id by which a process recognises a class.
        return make, (*arguments[:-2], None, arguments[-1]), *rest


def _cached(function: FunctionType, size: int | None) -> Callable[..., object]:
    """A cached function with nothing in its cache. Pickle would look for it by name."""
    return lru_cache(size, typed=True)(function)
