"""Total reward without discount, where a policy need not ever end.

A set of nodes that can be circled for ever at no reward acts as one node with an extra choice:
stay there, and get 0. Once those sets are merged, only policies that end are worth considering.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ..core.graphs import leading_to
from ..core.jit import entry
from ..core.rounding import RoundingError, summing_error
from ..core.rows import Rows, Sparse
from .marching import march, relax
from .policy_iteration import policy_iteration
from .problem import Answer, Problem, Unbounded
from .proof import prove

_WARM_START_SIZE = 2000


def solve_undiscounted(problem: Problem, tol: float, error: RoundingError) -> Answer:
    matrix, nodes = problem.rows.sparse(), problem.nodes()
    free, group = _free_loops(matrix, nodes, (problem.reward == 0) & (problem.leak == 0))
    n_groups, loops = group.max() + 1, np.unique(group[nodes[free]])

    # `origin` is each merged choice's index in `problem`, or −1 for staying in a loop.
    origin = np.concatenate([np.full(len(loops), -1), np.flatnonzero(~free)])
    owner = np.concatenate([loops, group[nodes[~free]]])
    order = np.argsort(owner, kind="stable")
    origin, owner = origin[order], owner[order]
    membership = sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
    padded = sparse.vstack([matrix @ membership, sparse.csr_array((1, n_groups))], format="csr")
    reward, leak = np.append(problem.reward, 0)[origin], np.append(problem.leak, 1)[origin]
    merged = Problem.of(owner, reward, leak, Rows.of(padded[origin]))
    merged_error = RoundingError(
        reward=np.append(error.reward, 0)[origin],
        transition=np.append(error.transition, 0)[origin],
        kill_probability=np.append(error.kill_probability, 0)[origin],
        relative=error.relative + summing_error(problem.rows),
    )
    try:
        # Among ties, chasing gains that are only noise leads to policies that all but never end.
        v, choice = policy_iteration(merged, _ending_policy(merged), roundings=4096)
        answer = prove(merged, v, choice, tol, merged_error)
        if answer.bound > tol:
            v, choice = policy_iteration(merged, answer.choice)
            closer = prove(merged, v, choice, tol, merged_error)
            answer = closer if closer.bound < answer.bound else answer
    except Unbounded as fault:
        raise Unbounded(fault.nodes[group], fault.reason) from None

    # Within a loop, walk to the node whose choice leaves it, or stay if none was chosen.
    taken = origin[answer.choice]
    allowed, leak = free.copy(), np.where(free & (taken[group[nodes]] < 0), 1.0, 0.0)
    allowed[taken[taken >= 0]], leak[taken[taken >= 0]] = True, 1.0
    inside = Rows.of(sparse.diags_array(1.0 - leak) @ matrix)
    walk = march(Problem(problem.first, np.where(allowed, -1.0, -np.inf), leak, inside))
    return Answer(answer.v[group], walk.choice, answer.bound)


def _ending_policy(problem: Problem) -> np.ndarray:
    """A policy that is sure to end, and for a large problem nearly optimal as well."""
    quickest = march(problem._replace(reward=np.full(len(problem.reward), -1.0)))
    if len(quickest.order) < problem.size:
        raise Unbounded(np.isinf(quickest.v), "rewards or costs go on for ever")
    if problem.size < _WARM_START_SIZE or len(problem.reward) == problem.size:
        return quickest.choice
    gamma = 1 - 1e-6
    rows = problem.rows._replace(scale=gamma)
    nearly = problem._replace(leak=1 - gamma * (1 - problem.leak), rows=rows)
    guess = march(nearly)
    relax(nearly, guess, 1e-13 * np.abs(guess.v).max())
    ends = leading_to(rows.take(guess.choice).sparse(), problem.leak[guess.choice] > 0)
    return np.where(ends, guess.choice, quickest.choice)


def _free_loops(
    matrix: Sparse, nodes: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `free` choices that can be repeated for ever, and a group number for each node."""
    entries, inward, size = matrix.tocoo(), Rows.of(matrix.T), matrix.shape[1]
    source = nodes[entries.row]
    while True:
        _drop_dead_ends(inward, nodes, free, np.bincount(nodes[free], minlength=size))
        kept = free[entries.row]
        edges = np.ones(kept.sum()), (source[kept], entries.col[kept])
        graph = sparse.csr_array(edges, shape=(size, size))
        group = csgraph.connected_components(graph, connection="strong")[1]
        leaving = kept & (group[source] != group[entries.col])
        if not leaving.any():
            return free, group.astype(np.int64)
        free[entries.row[leaving]] = False


@entry
def _drop_dead_ends(inward: Rows, nodes: np.ndarray, free: np.ndarray, left: np.ndarray) -> None:
    """Strike out each free choice that can lead to a node with no free choice `left`."""
    stack: Any = [node for node in range(len(left)) if not left[node]]
    while stack:
        node = stack.pop()
        for i in range(inward.start[node], inward.start[node + 1]):
            choice: Any = inward.column[i]
            if free[choice]:
                free[choice] = False
                left[nodes[choice]] -= 1
                if not left[nodes[choice]]:
                    stack.append(nodes[choice])
