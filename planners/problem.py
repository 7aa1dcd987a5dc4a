"""The one form in which every infinite-horizon question reaches the solvers."""

from typing import NamedTuple

import numpy as np

from ..core.jit import entry
from ..core.rounding import ROUNDING
from ..core.rows import Rows, offsets


class Problem(NamedTuple):
    """v(n) = max over node n's choices c of reward[c] + rows[c] · v.

    Node n has the choices `first[n]` to `first[n + 1] − 1`, at least one. `leak[c]` is 1 less the
    sum of row c: what discounting and endings take. It is exactly 0 where they take nothing.
    """

    first: np.ndarray
    reward: np.ndarray
    leak: np.ndarray
    rows: Rows

    @classmethod
    def of(cls, node: np.ndarray, reward: np.ndarray, leak: np.ndarray, rows: Rows) -> "Problem":
        """From choices that are sorted by their `node`."""
        return cls(offsets(node, rows.width), reward, leak, rows)

    @property
    def size(self) -> int:
        return len(self.first) - 1

    def nodes(self) -> np.ndarray:
        """The node of each choice."""
        return np.repeat(np.arange(self.size), np.diff(self.first))

    def best(self, q: np.ndarray) -> np.ndarray:
        """Each node's first choice with the highest `q`."""
        choice = np.empty(self.size, np.int64)
        _first_best(self.first, q, choice)
        return choice

    def rounding(self) -> float:
        """A bound on the relative rounding error of one backup."""
        return (np.diff(self.rows.start).max() + 4) * ROUNDING


class Answer(NamedTuple):
    """`v` and the value of `choice` both lie within `bound` of the optimum's at every node."""

    v: np.ndarray
    choice: np.ndarray
    bound: float


class Unbounded(Exception):
    """The total reward from `nodes` is not a finite number, for the `reason` given."""

    def __init__(self, nodes: np.ndarray, reason: str) -> None:
        self.nodes, self.reason = nodes, reason


@entry
def _first_best(first: np.ndarray, q: np.ndarray, choice: np.ndarray) -> None:
    for node in range(len(choice)):
        best, top = first[node], q[first[node]]
        for other in range(first[node] + 1, first[node + 1]):
            value = q[np.uint64(other)]
            best, top = (other, value) if value > top else (best, top)
        choice[node] = best
