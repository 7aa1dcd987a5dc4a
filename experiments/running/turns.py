"""Which run's scope a process is in. A worker may serve several runs, one after another."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import gymnasium as gym

from ..task import forget_tasks
from .scope import ENVS_LEFT, RUNNING, Scope, Shipment


class _Turns:
    """Modules belong to a whole process, so its threads serve one run at a time."""

    def __init__(self) -> None:
        self._scope: Scope | None = None  # kept between a worker's jobs
        self._n_threads = 0  # that are in the scope
        self._changed = threading.Condition()
        self._installation = ExitStack()

    @contextmanager
    def turn(self, run: Scope | Shipment) -> Iterator[Scope]:
        """Wait until no other run is being served, and stay in this one's scope."""
        with self._changed:
            self._changed.wait_for(lambda: self._n_threads == 0 or self._serves(run))
            if self._scope is None or not self._serves(run):
                self._scope = run if isinstance(run, Scope) else Scope.received(run)
                forget_tasks()
            scope = self._scope
            if self._n_threads == 0:
                self._install(scope)
            self._n_threads += 1
        try:
            yield scope
        finally:
            with self._changed:
                self._n_threads -= 1
                if self._n_threads == 0:
                    self._installation.close()
                    self._changed.notify_all()

    def _serves(self, run: Scope | Shipment) -> bool:
        return self._scope is not None and self._scope.run_id == run.run_id

    def _install(self, scope: Scope) -> None:
        with ExitStack() as stack:  # which undoes it, should the shipment fail to open
            stack.enter_context(scope.installed())
            scope.open_shipment()
            self._installation = stack.pop_all()


_TURNS = _Turns()


def worker_scope(shipment: Shipment) -> AbstractContextManager[Scope]:
    """The scope in which a worker runs a job."""
    return _TURNS.turn(shipment)


@contextmanager
def caller_scope(home: Path, has_own_code: bool) -> Iterator[Scope]:
    """The scope of a new run."""
    scope = Scope(home, has_own_code)
    scope.modules.pinned_envs = {
        name: spec for name, spec in gym.registry.items() if ENVS_LEFT.get(name) is not spec
    }
    outer = RUNNING.get()
    turns = _TURNS
    if outer is not None:  # a run within a job, whose inputs are the outer run's too
        turns = _Turns()
        scope.reads.outer = outer.reads
        scope.modules.sources = outer.modules.sources
    try:
        with turns.turn(scope):
            yield scope
    finally:
        if outer is None:
            scope.leave_imported()
        else:
            outer.modules.executed += scope.modules.executed
            outer.modules.missing |= scope.modules.missing
            outer.modules.packages |= scope.modules.packages
        forget_tasks()
