"""What every learner does alike: run, pause, record and report."""

import copy
import inspect
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from .._util.errors import SojournError, unknown_name
from .._util.validation import check_array, check_count
from ..core.option import Option
from ..core.policy import LabelledPolicy, greedy
from ..simulation.agent_protocol import Agent, Problem
from ..simulation.buffers import own_arrays
from ..simulation.methods import is_ours
from ..simulation.named_arrays import named_arrays, with_arrays
from ..simulation.simulator import EnvSource, Simulation
from .schedules import Decay
from .settings import with_shared_settings

_REQUIRED_METHODS = ("create", "choose", "observe", "values")
_MOST_LEARNED_OPTIONS = 10_000
_UNLIMITED = 2**62


class _NoEpisodes(SojournError, AttributeError):
    """Also an AttributeError, so that `hasattr` tells whether a learner has episodes."""


@with_shared_settings
class Learner:
    """An `Agent` in its environment. It can be paused, copied or pickled at any step.

    Threads that share a learner take turns.

    Parameters
    ----------
    agent_class : type
        A `NamedTuple` that follows the protocol `Agent`.
    options : list of Option, or int
        Their number, for an agent that has its own `act`.
    **settings
        Passed on to ``agent_class.create``.

    Attributes
    ----------
    gamma : float
    state_labels, option_labels : sequence
    snapshots : dict of int to ndarray
        `q` at each step count that `learn` was asked for.

    Examples
    --------
    An agent that averages the reward of its only option:

    >>> from typing import NamedTuple
    >>> from sojourn import MDP, Option, envs
    >>> class Average(NamedTuple):
    ...     sums: np.ndarray
    ...     @classmethod
    ...     def create(cls, problem):
    ...         return cls(np.zeros(2))
    ...     def choose(self, context):
    ...         return 0
    ...     def observe(self, context, step):
    ...         if step.ended:
    ...             self.sums[0] += context.execution.reward
    ...             self.sums[1] += 1
    ...     def values(self, problem):
    ...         return np.full((1, 1), self.sums[0] / self.sums[1])
    >>> env = envs.TabularEnv(MDP.from_table([[[(1.0, 0, 1.0, False)]]]))
    >>> Learner(Average, env, [Option(0, 0.0, timeout=3)], 0.5, seed=0, jit=False).learn(9).q
    array([[1.75]])
    """

    def __init__(
        self,
        agent_class: type[Agent],
        env: EnvSource,
        options: Sequence[Option] | int,
        gamma: float,
        seed: int,
        *,
        starts: str | None = None,
        horizon: int | None = None,
        terminal_reward: ArrayLike | None = None,
        jit: bool = True,
        **settings: object,
    ) -> None:
        _check_agent_class(agent_class)
        learns_options = hasattr(agent_class, "act")
        if learns_options:
            options = check_count("n_options", options, 1, _MOST_LEARNED_OPTIONS)
        simulation = Simulation(
            env,
            options,
            gamma,
            seed,
            starts=starts,
            horizon=horizon,
            terminal_reward=terminal_reward,
            jit=jit,
            learns_options=learns_options,
        )
        self._simulation = simulation
        self._agent = create_agent(agent_class, simulation.problem(), settings)
        # Functions and arrays are left out: the agent holds what it made of them.
        self._settings = {
            name: value
            for name, value in settings.items()
            if isinstance(value, int | float | str | np.generic | Decay | None)
        }
        known_masks = simulation.env_spaces.action_mask
        if learns_options and known_masks is not None:
            for state in np.flatnonzero(~known_masks.all(axis=1)):
                simulation.restrict(self._agent, int(state), known_masks[state])

        self.gamma = simulation.gamma
        self.state_labels = simulation.env_spaces.state_labels
        self.option_labels = simulation.option_labels
        self.snapshots: dict[int, np.ndarray] = {}
        self._ahead = 0  # how far a step that took time went past what was asked
        self._lock = threading.RLock()
        self._learning = False

    def learn(self, steps: int, snapshots: Iterable[int] = (), progress: bool = False) -> Self:
        """Take more steps. How they are split over calls changes nothing.

        Parameters
        ----------
        steps : int
            Primitive steps. A step that takes time is never split: what it runs over counts
            toward the next call.
        snapshots : iterable of int
            Total step counts at which to save `q` in the mapping `self.snapshots`.
        progress : bool
            Show a progress bar.

        Returns
        -------
        Learner
            This learner.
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
        snapshot_steps = _check_snapshots(snapshots, start, goal)
        self._ahead = 0
        bar = tqdm(total=steps, unit="step", unit_scale=True) if progress else None
        for stop in sorted({*snapshot_steps, goal}):
            while self.steps < stop:
                before = self.steps
                until = min(stop, before + self._make_room())
                self._simulation.advance(self._agent, until)
                if bar is not None:
                    bar.update(self.steps - before)
            if stop in snapshot_steps:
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
        """Whether steps are drawn from the table in compiled code, and not taken in Python."""
        return self._simulation.table is not None and self._simulation.jit

    @property
    def agent(self) -> Agent:
        """A copy of the agent, with all its arrays as they are now."""
        with self._lock:
            return copy.deepcopy(self._agent)

    @property
    def q(self) -> np.ndarray:
        """[S,O], or [horizon,S,O]. −inf is not available, and NaN is not yet learned."""
        with self._lock:
            q = self._values()
        horizon = self._simulation.horizon
        return q.reshape(horizon, -1, q.shape[1]) if horizon else q

    @property
    def v(self) -> np.ndarray:
        """The best learned value in each state."""
        q = self.q
        return np.take_along_axis(q, greedy(q)[..., None], axis=-1)[..., 0]

    @property
    def policy(self) -> np.ndarray:
        """The greedy option in each state, which `evaluate` matches to a model by label."""
        policy = greedy(self.q)
        if self._simulation.horizon:
            return policy  # [horizon,S], as `solve_horizon` gives it
        return LabelledPolicy.of(policy, self.state_labels, self.option_labels)

    @property
    def episodes(self) -> pd.DataFrame:
        """Each finished episode's `steps`, undiscounted `reward`, and whether it `terminated`."""
        simulation = self._simulation
        if simulation.starts:
            raise _NoEpisodes(
                'with starts="uniform" each run starts afresh in a random state, so there are no '
                "episodes to report; leave starts out to learn from whole episodes"
            )
        finished = simulation.buffers.episodes[: simulation.simulator["episodes"]].copy()
        return pd.DataFrame(finished).rename_axis("episode")

    def _values(self) -> np.ndarray:
        values = self._agent.values(self._simulation.problem())
        agent_class = type(self._agent)
        if is_ours(agent_class):
            return values
        available = self._simulation.buffers.available
        values = check_array(f"{agent_class.__name__}.values", values, available.shape)
        return np.where(available, values, -np.inf)

    def _make_room(self) -> int:
        """How many steps the agent's arrays can take. One that fills them up grows them here."""
        return _UNLIMITED

    def _arrays(self) -> dict[str, np.ndarray]:
        """All that has changed since the learner was made, and its settings as it holds them."""
        with self._lock:
            arrays = named_arrays(self._agent, "agent") | self._simulation.arrays()
            arrays["ahead"] = np.array(self._ahead)
            arrays |= {f"snapshots.{steps}": q for steps, q in self.snapshots.items()}
            return {name: array.copy() for name, array in arrays.items()}

    def _put_back(self, arrays: Mapping[str, np.ndarray], same_episode: bool = False) -> None:
        """Take on the `_arrays` of a learner that was made for the same problem as this new one."""
        with self._lock:
            self._agent = with_arrays(self._agent, "agent", arrays)
            self._simulation.put_back(arrays, same_episode)
            self._ahead = int(arrays["ahead"])
            self.snapshots = {
                int(name.removeprefix("snapshots.")): np.array(q)
                for name, q in arrays.items()
                if name.startswith("snapshots.")
            }

    def __getstate__(self) -> dict[str, object]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._lock = threading.RLock()
        self._learning = False
        self._agent = own_arrays(self._agent)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = object.__new__(type(self))
        memo[id(self)] = twin
        with self._lock:
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two learners cannot share one table and one episode

    def __repr__(self) -> str:
        named = type(self._agent) if type(self) is Learner else type(self)
        return f"{named.__name__}({len(self.option_labels)} options, {self.steps:,} steps)"


def _check_agent_class(agent_class: type) -> None:
    if not (isinstance(agent_class, type) and hasattr(agent_class, "_fields")):
        raise SojournError(
            f"Learner takes the class of an agent, which is a NamedTuple, not {agent_class!r}"
        )
    for name in _REQUIRED_METHODS:
        if not callable(getattr(agent_class, name, None)):
            raise SojournError(f"{agent_class.__name__} needs a method {name}; see agents.Agent")


def create_agent(agent_class: type[Agent], problem: Problem, settings: dict[str, object]) -> Agent:
    create = getattr(agent_class, "create")  # noqa: B009  (its signature is the agent's own)
    parameters = inspect.signature(create).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name in settings:
        if name not in parameters and not takes_any:
            raise unknown_name("setting", name, list(parameters)[1:])
    agent = create(problem, **settings)
    if type(agent) is not agent_class:
        raise SojournError(f"{agent_class.__name__}.create must return cls(...), not {agent!r}")
    return agent


def _check_snapshots(snapshots: Iterable[int], start: int, goal: int) -> set[int]:
    snapshot_steps = {check_count("each of snapshots", each) for each in snapshots}
    for each in snapshot_steps:
        if not start <= each <= goal:
            raise SojournError(
                f"snapshots count from the learner's first step; {each:,} is not among this "
                f"call's steps, {start:,} to {goal:,}"
            )
    return snapshot_steps
