"""Methods for problems in which value flows one way, as it does outward from a goal.

They only estimate. Whatever they return is proved, or improved on, elsewhere.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..core.jit import entry, kernel
from ..core.rows import Rows, dot
from .problem import Problem

_MOST_LOOK_AHEAD = 0.4  # over-relaxation diverges as this nears one half
_SWEEPS_PER_CHOICE = 3
_PATIENCE = 8


class March(NamedTuple):
    v: np.ndarray  # −inf at a node that was never reached
    choice: np.ndarray
    order: np.ndarray  # the nodes reached, best first


def march(problem: Problem) -> March:
    """Settle the nodes best first, as Dijkstra's method does.

    A choice is valued as if every move to a node that is not yet settled stayed in place. So each
    chosen row leaks, or can move to a node that was settled earlier.
    """
    rows, size = problem.rows, problem.size
    parts = (
        rows.weight,
        rows.columns(),
        rows.start.astype(np.int32 if len(rows.weight) < 2**31 else int),
    )
    inward = Rows.of(sparse.csr_array(parts, shape=(rows.height, size)).T)._replace(
        scale=rows.scale
    )
    v, choice, order = np.full(size, -np.inf), problem.first[:-1].copy(), np.empty(size, np.int64)
    totals = np.column_stack([problem.reward, problem.leak])
    return March(v, choice, order[: _march(inward, problem.nodes(), totals, v, choice, order)])


def relax(problem: Problem, start: March, tol: float, relative: bool = False) -> bool:
    """Sweep `start.v` in place until no backup moves it by more than `tol`, or progress stalls.

    Each step is lengthened on the guess that the neighbours still to be swept need the same
    correction. The rate of convergence then does not depend on the distance to the goal.
    """
    v, choice, order = start
    rank = np.empty(problem.size, np.int32)
    rank[order] = np.arange(problem.size)
    stride = np.zeros(problem.size)
    history: list[float] = []
    while True:
        history.append(_sweep(problem, order, rank, _MOST_LOOK_AHEAD, v, choice, stride, relative))
        if history[-1] <= tol:
            return True
        if len(history) > _PATIENCE and not history[-1] < max(history[-_PATIENCE - 1 :][:2]) / 2:
            return False
        chosen = choice[order]
        rows, reward = problem.rows.take(chosen), problem.reward[chosen]
        _sweep_policy(rows, reward, stride[order], order, v, _SWEEPS_PER_CHOICE)


def gauss_seidel(problem: Problem, start: March, tol: float) -> None:
    """Plain sweeps in place, which always converge, to a relative change of `tol`."""
    v, choice, order = start
    rank, stride = np.zeros(problem.size, np.int32), np.zeros(problem.size)
    while _sweep(problem, order, rank, 0.0, v, choice, stride, True) > tol:
        pass


@entry
def _march(
    inward: Rows,
    node_of: np.ndarray,
    totals: np.ndarray,
    v: np.ndarray,
    choice: np.ndarray,
    order: np.ndarray,
) -> int:
    for c in range(len(totals)):
        if totals[c, 1] > 0 and totals[c, 0] / totals[c, 1] > v[node_of[c]]:
            v[node_of[c]], choice[node_of[c]] = totals[c, 0] / totals[c, 1], c
    # Only nodes whose estimate has risen go through the heap, which keeps it to the front line.
    waiting, next_waiting = np.argsort(-v, kind="mergesort"), 0
    heap: Any = [(np.inf, 0)]
    queued, settled, count = v.copy(), np.zeros(len(v), np.bool_), 0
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
            if chance > 0 and totals[c, 0] / totals[c, 1] > v[source]:
                v[source], choice[source] = totals[c, 0] / totals[c, 1], c
            if v[source] > queued[source] and (
                i == last or node_of[inward.column[i + 1]] != source
            ):
                queued[source] = v[source]
                heapq.heappush(heap, (-v[source], source))


@kernel
def _stride(rows: Rows, c: int, node: int, rank: np.ndarray, look_ahead: float) -> float:
    staying, later = 0.0, 0.0
    for i in range(rows.start[c], rows.start[c + 1]):
        staying += rows.weight[i] * (rows.column[i] == node)
        later += rows.weight[i] * (rank[rows.column[i]] > rank[node])
    moving = 1 - rows.scale * staying
    return 1 / (moving - min(rows.scale * later, look_ahead * moving))


@entry
def _sweep(
    problem: Problem,
    order: np.ndarray,
    rank: np.ndarray,
    look_ahead: float,
    v: np.ndarray,
    choice: np.ndarray,
    stride: np.ndarray,
    relative: bool,
) -> float:
    largest: Any = 0.0
    for node in order:
        best, top = 0, -np.inf
        for c in range(problem.first[node], problem.first[node + 1]):
            q = problem.reward[np.uint64(c)] + dot(problem.rows, c, v)
            best, top = (c, q) if q > top else (best, top)
        if best != choice[node] or not stride[node]:
            choice[node], stride[node] = best, _stride(problem.rows, best, node, rank, look_ahead)
        change = top - v[node]
        v[node] += stride[node] * change
        largest = max(largest, abs(change) / (abs(top) + 1e-290) if relative else abs(change))
    return largest


@entry
def _sweep_policy(
    rows: Rows,
    reward: np.ndarray,
    stride: np.ndarray,
    order: np.ndarray,
    v: np.ndarray,
    sweeps: int,
) -> None:
    for _ in range(sweeps):
        for i in range(len(order)):
            node = np.uint64(order[i])
            v[node] += stride[i] * (reward[i] + dot(rows, i, v) - v[node])
