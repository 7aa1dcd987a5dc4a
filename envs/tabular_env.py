"""Any MDP as a Gymnasium environment."""

from bisect import bisect
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np

from .._util.errors import SojournError, unknown_name
from .._util.labels import Labels, position
from .._util.random import cumulative
from ..core.mdp import MDP
from .rendering import describe, gauges

# One call to the generator costs more than a whole step, so numbers are drawn in blocks.
_BLOCK = 256

_Row = tuple[list[float], list[tuple[int, float, bool]]]


class TabularEnv(gym.Env):
    """Observations are state indices. `reset(options={"state": s})` starts anywhere.

    An infeasible action acts as the first feasible one. Where the MDP has such actions, `info`
    holds `infeasible` and the `action_mask` of the state reached.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, mdp: MDP, render_mode: str | None = None) -> None:
        if not isinstance(mdp, MDP):
            raise SojournError(f"TabularEnv takes an MDP, not a {type(mdp).__name__}")
        if render_mode is not None and render_mode not in self.metadata["render_modes"]:
            raise unknown_name("render_mode", render_mode, self.metadata["render_modes"])
        self.mdp, self.render_mode = mdp, render_mode
        self.state_labels: Labels = mdp.state_labels  # of observations
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)
        self.state = -1
        self._masks = None if mdp.feasible.all() else mdp.feasible.astype(np.int8)
        self._starts = np.flatnonzero(mdp.initial).tolist()
        self._start_cuts = cumulative(mdp.initial[self._starts]).tolist()
        self._rows = _RowCache(mdp)
        self._draws: list[float] = []
        self._drawn_from: Any = None

    @property
    def stepped_mdp(self) -> MDP:
        """The MDP that `step` draws from, whatever has been assigned to `mdp` since."""
        return self._rows.mdp

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        if self._drawn_from is not self.np_random:
            self._draws.clear()
        if options and "state" in options:
            self.state = position("state", self.mdp.state_labels, options["state"])
        else:
            self.state = self._starts[bisect(self._start_cuts, (self._draws or self._draw()).pop())]
        return self.state, self.info()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        state = self.state
        cuts, outcomes = self._rows[state, int(action)]
        self.state, reward, terminated = outcomes[bisect(cuts, (self._draws or self._draw()).pop())]
        info = {} if self._masks is None else self.info(not self._masks[state, action])
        return self.state, reward, terminated, False, info

    def follow(
        self, route: "Route", gamma: float, limit: int
    ) -> tuple[int, float, float, float, bool, bool]:
        """`step` along a route, without the cost of a call for each step.

        Returns the steps taken, the discounted and the raw reward, γ^steps, whether the episode
        terminated, and whether the route stopped.
        """
        state, draws, stops = self.state, self._draws, route.stops
        steps, total, raw, discount = 0, 0.0, 0.0, 1.0
        while True:
            cuts, outcomes = route[state]
            state, reward, terminated = outcomes[bisect(cuts, (draws or self._draw()).pop())]
            if reward:
                total += discount * reward
                raw += reward
            discount *= gamma
            steps += 1
            if terminated or stops[state] or steps == limit:
                self.state = state
                return steps, total, raw, discount, terminated, stops[state]

    def route(self, actions: np.ndarray, stops: np.ndarray) -> "Route":
        """Take `actions[s]` until a state in the mask `stops` is reached."""
        return Route(self._rows, actions, stops.tolist())

    def info(self, infeasible: bool = False) -> dict[str, Any]:
        if self._masks is None:
            return {}
        return {"infeasible": infeasible, "action_mask": self._masks[self.state].copy()}

    def action_masks(self) -> np.ndarray:
        """The actions that are feasible now."""
        return self.mdp.feasible[self.state].copy()

    def render(self) -> Any:
        return self.picture(self.state)

    def picture(self, state: int) -> Any:
        """`state` in the render mode."""
        if self.render_mode is None:
            return None
        return (describe if self.render_mode == "ansi" else gauges)(self.mdp, state)

    def _draw(self) -> list[float]:
        self._drawn_from = self.np_random
        self._draws += self.np_random.random(_BLOCK)[::-1].tolist()
        return self._draws


class _RowCache(dict[tuple[int, int], _Row]):
    """Each (state, action)'s cumulative chances and outcomes, made when first needed."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp

    def __missing__(self, key: tuple[int, int]) -> _Row:
        state, action = key
        if state < 0:
            raise gym.error.ResetNeeded("call reset before step")
        feasible = self.mdp.feasible[state]
        if not feasible.any():
            return [], [(state, 0.0, True)]
        action = position("action", self.mdp.action_labels, action)
        listed = self.mdp.listed_outcomes(state, action if feasible[action] else feasible.argmax())
        cuts = list(accumulate(outcome[0] for outcome in listed[:-1]))
        self[key] = cuts, [outcome[1:] for outcome in listed]
        return self[key]


class Route(dict[int, _Row]):
    """The rows of a deterministic policy, by state, and where it stops."""

    def __init__(self, rows: _RowCache, actions: np.ndarray, stops: list[bool]) -> None:
        self.rows, self.actions, self.stops = rows, actions, stops

    def __missing__(self, state: int) -> _Row:
        self[state] = self.rows[state, int(self.actions[state])]
        return self[state]
