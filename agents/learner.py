"""What every learner does alike: run, pause, record and report."""

import copy
import threading
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from .._util.errors import SojournError
from .._util.validation import check_count
from ..core.policy import greedy
from ..simulation.option_arrays import Chooser
from ..simulation.simulator import Simulation, own_arrays


class _NoEpisodes(SojournError, AttributeError):
    """Also an AttributeError, so that `hasattr` tells whether a learner has episodes."""


class Learner:
    """A rule and the simulation that it runs in. It can be pickled at any step.

    Threads that share a learner take turns.
    """

    def __init__(self, simulation: Simulation, rule: Any) -> None:
        self._simulation, self._rule = simulation, rule
        self.gamma = float(simulation.run["gamma"])
        self.state_labels = simulation.env_domain.state_labels
        self.option_labels = simulation.option_labels
        self.snapshots: dict[int, np.ndarray] = {}
        self._ahead = 0  # how far a step that took time went past what was asked
        self._lock = threading.RLock()
        self._learning = False

    def learn(self, steps: int, snapshots: Iterable[int] = (), progress: bool = False) -> Self:
        """Take `steps` more primitive steps. How they are split over calls changes nothing.

        At each total step count in `snapshots`, `q` is saved in the mapping `self.snapshots`.
        A step that takes time is never split: what it runs over counts toward the next call.
        """
        with self._lock:
            if self._learning:
                raise SojournError("learn was called from inside this learner's own learn")
            self._learning = True
            try:
                self._learn(check_count("steps", steps), snapshots, progress)
            finally:
                self._learning = False
        return self

    def _learn(self, steps: int, snapshots: Iterable[int], progress: bool) -> None:
        start = self.steps - self._ahead
        goal = start + steps
        marks = {check_count("each of snapshots", mark) for mark in snapshots}
        if outside := [mark for mark in marks if not start <= mark <= goal]:
            raise SojournError(
                f"snapshots count from the learner's first step; {outside[0]:,} is not among this "
                f"call's steps, {start:,} to {goal:,}"
            )
        self._ahead = 0
        bar = tqdm(total=steps, unit="step", unit_scale=True) if progress else None
        for stop in sorted({*marks, goal}):
            while (before := self.steps) < stop:
                until = min(stop, before + self._make_room())
                self._simulation.advance(self._rule, until)
                if bar is not None:
                    bar.update(self.steps - before)
            if stop in marks:
                self.snapshots[stop] = self.q
        if bar is not None:
            bar.close()
        self._ahead = self.steps - goal

    @property
    def steps(self) -> int:
        """The primitive steps taken so far."""
        return self._simulation.steps

    @property
    def compiled(self) -> bool:
        """Whether steps are drawn from the table in compiled code, rather than by `env.step`."""
        return self._simulation.table is not None

    @property
    def q(self) -> np.ndarray:
        """[S,O], or [horizon,S,O]. −inf is not available, and NaN is not yet learned."""
        with self._lock:
            q, horizon = self._values(), self._simulation.horizon
        return q.reshape(horizon, -1, q.shape[1]) if horizon else q

    @property
    def v(self) -> np.ndarray:
        """The best learned value in each state."""
        q = self.q
        return np.take_along_axis(q, greedy(q)[..., None], axis=-1)[..., 0]

    @property
    def policy(self) -> np.ndarray:
        """The greedy option in each state, as `evaluate` takes it."""
        return greedy(self.q)

    @property
    def episodes(self) -> pd.DataFrame:
        """Each finished episode's `steps`, undiscounted `reward`, and whether it `terminated`."""
        course = self._simulation.course
        if len(course.starts):
            raise _NoEpisodes(
                'with starts="uniform" each run starts afresh in a random state, so there are no '
                "episodes to report; leave starts out to learn from whole episodes"
            )
        finished = course.episodes[: course.run[0]["episodes"]].copy()
        return pd.DataFrame(finished).rename_axis("episode")

    def _values(self) -> np.ndarray:
        return self._rule.table.known_values(self._simulation.available)

    def _make_room(self) -> int:
        """How many steps the rule's arrays can take. A rule that fills them up grows them here."""
        return 2**62

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_ahead": 0, **state, "_learning": False, "_lock": threading.RLock()})
        behaviour = getattr(self._rule, "behaviour", None)
        if isinstance(behaviour, Chooser) and not len(behaviour.stop):  # pickled by version 0.1
            behaviour = behaviour._replace(stop=behaviour.first[1:])
            self._rule = self._rule._replace(behaviour=behaviour)
        self._rule = own_arrays(self._rule)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        with self._lock:
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two learners cannot share one table and one episode

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.option_labels)} options, {self.steps:,} steps)"
