"""The files that a user's code reads, seen through Python's audit hook for `open`."""

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path

from .software import is_installed

_BESIDE_SETTINGS = "<study>/"  # so that a project can be moved, and its copy is not taken for it
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")
# Libraries keep their own settings and caches in these.
_CACHE_PARTS = ("matplotlibrc", ".matplotlib", ".dist-info", ".egg-info", ".nbi", ".nbc")
# They read source files to print tracebacks and warnings.
_SOURCE_READERS = ("linecache", "tokenize")
# Files are dated by a coarse clock, which can be this many nanoseconds behind `time.time_ns()`.
_FILE_CLOCK_LAG = 20_000_000


class Reads:
    """The digest of each file read, or None where it was missing. Files written are no inputs."""

    def __init__(self, home: Path) -> None:
        self.digests: dict[str, str | None] = {}
        self.written: set[str] = set()
        self.outer: Reads | None = None  # those of the run that started this one
        self._home = home
        self._created = time.time_ns()
        self._stamps: dict[str, tuple[int, int, int]] = {}

    def begin_work(self) -> int:
        """A date later than that of any file from before the run, and of none written from now."""
        wait = self._created + _FILE_CLOCK_LAG - time.time_ns()
        if wait > 0:  # only at the start of a run
            time.sleep(min(wait, _FILE_CLOCK_LAG) / 1e9)
        return time.time_ns() - _FILE_CLOCK_LAG

    def note(self, path: str, work_began: int | None = None) -> None:
        """Count a file as read now, by work that began at this date."""
        if self.outer is not None:
            self.outer.note(path, work_began)
        key = self._key(path)
        if key in self.written:
            return
        if not os.path.exists(path):
            self.digests[key] = None
        elif os.path.isfile(path):
            status = os.stat(path)
            stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
            is_recent = (
                work_began is not None and work_began <= status.st_ctime_ns <= time.time_ns()
            )
            if is_recent and key not in self._stamps:  # the output of a subprocess, say
                self.note_written(path)
            elif self._stamps.get(key) != stamp:
                self._stamps[key] = stamp
                self.digests[key] = _file_digest(path)

    def note_written(self, path: str) -> None:
        if self.outer is not None:
            self.outer.note_written(path)
        self.written.add(self._key(path))

    def digest_of(self, key: str) -> str | None:
        """The digest of a file that another process read, or an earlier run."""
        if key in self.digests:
            return self.digests[key]
        if key.startswith(_BESIDE_SETTINGS):
            return _file_digest(self._home / key.removeprefix(_BESIDE_SETTINGS))
        return _file_digest(key)

    def _key(self, path: str) -> str:
        file = Path(path)
        if file.is_relative_to(self._home):
            return _BESIDE_SETTINGS + file.relative_to(self._home).as_posix()
        return file.as_posix()


@dataclass(frozen=True)
class _Watch:
    reads: Reads
    began: int


_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watched_by(reads: Reads | None) -> Iterator[None]:
    """Note in `reads` the files that this thread opens."""
    watch = None
    if reads is not None:
        _add_hook()
        watch = _Watch(reads, began=reads.begin_work())
    token = _WATCH.set(watch)
    try:
        yield
    finally:
        _WATCH.reset(token)


def unwatched() -> AbstractContextManager[None]:
    return watched_by(None)


@cache
def _add_hook() -> None:
    """Once, and only when it is needed, because a hook cannot be removed."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" and event != "os.rename":
        return
    watch = _WATCH.get()
    target = arguments[0] if event == "open" else arguments[1]
    if watch is None or not isinstance(target, str | bytes | os.PathLike):
        return
    if sys._getframe(1).f_globals.get("__name__") in _SOURCE_READERS:
        return
    path = os.fsdecode(target)
    flags = arguments[2]
    if event == "os.rename" or (isinstance(flags, int) and flags & _WRITING):
        watch.reads.note_written(path)
        return
    if path.endswith(".pyc"):  # a module loaded by its path, whose source may never be opened
        with suppress(ValueError):
            path = source_from_cache(path)
    if _could_be_input(path):
        watch.reads.note(path, watch.began)


def _could_be_input(path: str) -> bool:
    if path in sys.path:  # each is tried as an archive of libraries
        return False
    file = Path(os.path.abspath(path))
    if is_installed(str(file)) or any(part.endswith(_CACHE_PARTS) for part in file.parts):
        return False
    if file.name.startswith("<") or file.match("fontlist-*.json"):  # "<string>" is no file
        return False
    return not any(file.is_relative_to(folder) for folder in _SYSTEM_FOLDERS)


def _file_digest(path: str | Path) -> str | None:
    try:
        with unwatched(), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
