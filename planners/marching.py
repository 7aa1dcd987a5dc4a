"""Methods for problems in which value flows one way, as it does outward from a goal.

They only estimate. Whatever they return is proved, or improved on, elsewhere.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from ..core.jit import entry, kernel
from ..core.rows import Rows, dot
from .problem import Problem

_MOST_LOOK_AHEAD = 0.4  # over-relaxation diverges as this nears one half
_SWEEPS_PER_CHOICE = 24
_PATIENCE = 8
_TINY = 1e-290


class March(NamedTuple):
    v: np.ndarray  # −inf at a node that was never reached
    choice: np.ndarray
    order: np.ndarray  # the nodes reached, best first


def march(problem: Problem) -> March:
    """Settle the nodes best first, as Dijkstra's method does.

    A choice is valued as if every move to a node that is not yet settled stayed in place. So each
    chosen row leaks, or can move to a node that was settled earlier.
    """
    rows, size = problem.rows._replace(column=problem.rows.columns()), problem.size
    inward = Rows.of(rows.unscaled().T)._replace(scale=rows.scale)
    v, choice, order = np.full(size, -np.inf), problem.first[:-1].copy(), np.empty(size, np.int64)
    totals, nodes = np.column_stack([problem.reward, problem.leak]), problem.nodes()
    settled = np.zeros(size, bool)
    _settle_absorbing(problem._replace(rows=rows), inward, nodes, totals, v, choice, settled)
    order[: settled.sum()] = np.flatnonzero(settled)
    return March(v, choice, order[: _march(inward, nodes, totals, v, choice, settled, order)])


def relax(
    problem: Problem,
    start: March,
    tol: float,
    relative: bool = False,
    look_ahead: float = _MOST_LOOK_AHEAD,
) -> bool:
    """Improve `start` in place until no backup moves it by more than `tol`, or progress stalls.

    Each policy is evaluated by sweeps whose steps are lengthened, on the guess that the neighbours
    still to be swept need the same correction. The rate of convergence then hardly depends on the
    distance to the goal.
    """
    v, choice, order = start
    rank = np.empty(problem.size, np.int32)
    rank[order] = np.arange(problem.size)
    history: list[float] = []
    while True:
        chosen = choice[order]
        rows, reward = problem.rows.take(chosen), problem.reward[chosen]
        _over_relax(rows, reward, order, rank, v, look_ahead)
        q = problem.reward + problem.rows.times(v)
        choice[:] = problem.best(q)
        with np.errstate(over="ignore", invalid="ignore"):
            scale = np.abs(q[choice]) + _TINY if relative else 1.0
            history.append((np.abs(q[choice] - v) / scale).max())
        if history[-1] <= tol:
            return True
        if len(history) > _PATIENCE and not history[-1] < max(history[-_PATIENCE - 1 :][:2]) / 2:
            return False


@entry
def gauss_seidel(problem: Problem, order: np.ndarray, v: np.ndarray, tol: float) -> None:
    """Plain sweeps in place, which always converge, to a relative change of `tol`."""
    moving = True
    while moving:
        moving = False
        for node in order:
            top = -np.inf
            for c in range(problem.first[node], problem.first[node + 1]):
                top = max(top, problem.reward[c] + dot(problem.rows, c, v))
            moving |= abs(top - v[node]) > tol * (abs(top) + _TINY)
            v[node] = top


@kernel
def _offer(c: Any, node: int, totals: np.ndarray, v: np.ndarray, choice: np.ndarray) -> None:
    if totals[c, 1] > 0 and totals[c, 0] / totals[c, 1] > v[node]:
        v[node], choice[node] = totals[c, 0] / totals[c, 1], c


@entry
def _settle_absorbing(
    problem: Problem,
    inward: Rows,
    node_of: np.ndarray,
    totals: np.ndarray,
    v: np.ndarray,
    choice: np.ndarray,
    settled: np.ndarray,
) -> None:
    """A node that is never left is as good as an ending. Else, entering it would seem to repeat."""
    rows = problem.rows
    for node in range(len(v)):
        first, last = problem.first[node], problem.first[node + 1]
        i = rows.start[first]
        while i < rows.start[last] and (rows.column[i] == node or not rows.weight[i]):
            i += 1
        for c in range(first, last if i == rows.start[last] else 0):
            _offer(c, node, totals, v, choice)
        settled[node] = v[node] > -np.inf
        for i in range(inward.start[node], inward.start[node + 1] if settled[node] else 0):
            totals[inward.column[i], 0] += inward.scale * inward.weight[i] * v[node]
            totals[inward.column[i], 1] += inward.scale * inward.weight[i]
    for c in range(len(totals)):
        if not settled[node_of[c]]:
            _offer(c, node_of[c], totals, v, choice)


@entry
def _march(
    inward: Rows,
    node_of: np.ndarray,
    totals: np.ndarray,
    v: np.ndarray,
    choice: np.ndarray,
    settled: np.ndarray,
    order: np.ndarray,
) -> int:
    # Only nodes whose estimate has risen go through the heap, which keeps it to the front line.
    waiting, next_waiting = np.argsort(-v, kind="mergesort"), 0
    heap: Any = [(np.inf, 0)]
    queued, count = v.copy(), settled.sum()
    while True:
        while next_waiting < len(v) and settled[waiting[next_waiting]]:
            next_waiting += 1
        if next_waiting == len(v):
            return count
        node = waiting[next_waiting]
        if -heap[0][0] > v[node]:
            node = heapq.heappop(heap)[1]
            if settled[node]:
                continue
        if v[node] == -np.inf:
            return count
        settled[node], order[count] = True, node
        count += 1
        last = inward.start[node + 1] - 1
        for i in range(inward.start[node], last + 1):
            c = np.uint32(inward.column[np.uint64(i)])
            source, chance = node_of[c], inward.scale * inward.weight[np.uint64(i)]
            if settled[source]:
                continue
            totals[c, 0] += chance * v[node]
            totals[c, 1] += chance
            _offer(c, source, totals, v, choice)
            if v[source] > queued[source] and (
                i == last or node_of[inward.column[i + 1]] != source
            ):
                queued[source] = v[source]
                heapq.heappush(heap, (-v[source], source))


@entry
def _over_relax(
    rows: Rows,
    reward: np.ndarray,
    order: np.ndarray,
    rank: np.ndarray,
    v: np.ndarray,
    look_ahead: float,
) -> None:
    """Row i is that of node `order[i]`."""
    stride = np.empty(len(order))
    for row, node in enumerate(order):
        staying, later = 0.0, 0.0
        for i in range(np.uint64(rows.start[row]), np.uint64(rows.start[row + 1])):
            staying += rows.weight[i] * (rows.column[i] == node)
            later += rows.weight[i] * (rank[np.uint32(rows.column[i])] > row)
        moving = 1 - rows.scale * staying
        stride[row] = 1 / (moving - min(rows.scale * later, look_ahead * moving))
    for _ in range(_SWEEPS_PER_CHOICE):
        for row in range(len(order)):
            at = np.uint64(order[row])
            v[at] += stride[row] * (reward[row] + dot(rows, row, v) - v[at])
