"""What every learner does alike: run, pause, record and report."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..core.errors import SojournError, check_count
from ..core.policy import greedy
from ..simulation.setting import Simulation


class Learner:
    """A rule and the simulation that it runs in. It can be pickled at any step."""

    def __init__(self, simulation: Simulation, rule: Any) -> None:
        self._simulation, self._rule = simulation, rule
        self.gamma = float(simulation.run["gamma"])
        self.state_labels = simulation.env_domain.state_labels
        self.option_labels = simulation.option_labels
        self.snapshots: dict[int, np.ndarray] = {}

    def learn(self, steps: int, snapshots: Iterable[int] = (), progress: bool = False) -> Self:
        """Take `steps` more primitive steps. How they are split over calls changes nothing.

        At each total step count in `snapshots`, `q` is saved in the mapping `self.snapshots`.
        """
        goal = self.steps + check_count("steps", steps)
        marks = {check_count("each of snapshots", mark) for mark in snapshots}
        if outside := [mark for mark in marks if not self.steps <= mark <= goal]:
            raise SojournError(
                f"snapshots count from the learner's first step; {outside[0]:,} is not among this "
                f"call's steps, {self.steps:,} to {goal:,}"
            )
        bar = tqdm(total=goal - self.steps, unit="step", unit_scale=True) if progress else None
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
        return self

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
        count = 0 if len(course.starts) else course.run[0]["episodes"]
        return pd.DataFrame(course.episodes[:count]).rename_axis("episode")

    def _values(self) -> np.ndarray:
        return self._rule.table.known_values(self._simulation.available)

    def _make_room(self) -> int:
        """How many steps the rule's arrays can take. A rule that fills them up grows them here."""
        return 2**62

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.option_labels)} options, {self.steps:,} steps)"
