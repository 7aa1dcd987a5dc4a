"""Options found from the graph of states, given by an MDP or seen in rollouts."""

from typing import Any

import numpy as np
import rustworkx
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh

from .._util.csr import CSR, Sparse
from .._util.errors import SojournError
from .._util.validation import check_count, check_number
from ..core.counts import count_transitions, fitted_mdp
from ..core.mdp import MDP
from ..core.option import Option
from ..core.trajectories import Rollouts
from ..planners.solvers import BellmanProblem, solve_bellman
from .subgoals import subgoal

MAX_BETWEENNESS_STATES = 50_000


def eigenoptions(source: MDP | Rollouts, count: int = 8, gamma: float = 0.9) -> list[Option]:
    """Options that climb the smoothest eigenvectors of the normalised Laplacian, in both signs.

    Each is greedy for the reward e(s') − e(s), and stops where no action gains by it. This is the
    method of Machado, Bellemare and Bowling (2017), without the first eigenvector of each connected
    part, which only reflects degrees.
    """
    mdp, graph = _state_graph(source)
    count, gamma = check_count("count", count, 1), check_number("gamma", gamma, 0, 0.9999)
    vectors = laplacian_eigenvectors(graph, (count + 1) // 2)[1]
    if 2 * vectors.shape[1] < count:
        raise SojournError(f"this graph has only {2 * vectors.shape[1]} eigenoptions, not {count}")
    return [
        _climb(mdp, vectors[:, i // 2] * (-1) ** i, gamma, f"eigenvector {i // 2 + 1}{'+−'[i % 2]}")
        for i in range(count)
    ]


def betweenness(
    source: MDP | Rollouts, count: int | None = None, gamma: float = 0.9, radius: int | None = None
) -> list[Option]:
    """An option to each state that lies on more shortest paths than any of its neighbours.

    These are the subgoals of Şimşek and Barto (2008), most central first, and at most `count` of
    them. Each option runs within `radius` moves of its subgoal, by default anywhere.
    """
    mdp, graph = _state_graph(source)
    gamma = check_number("gamma", gamma, 1e-6, 1 - 1e-6)
    if mdp.n_states > MAX_BETWEENNESS_STATES:
        raise SojournError(
            f"betweenness takes quadratic time, and stops at {MAX_BETWEENNESS_STATES:,} states"
        )
    network, edges = rustworkx.PyGraph(), sparse.triu(graph).tocoo()
    network.add_nodes_from(range(mdp.n_states))
    network.add_edges_from_no_data(list(zip(edges.row.tolist(), edges.col.tolist(), strict=True)))
    centrality = rustworkx.betweenness_centrality(network)
    # Threads add up in any order, so round before comparing.
    score = np.round([centrality[state] for state in range(mdp.n_states)], 10)
    peaks = np.flatnonzero(score > graph.multiply(score).max(axis=1).toarray().ravel())
    peaks = peaks[np.argsort(-score[peaks], kind="stable")]
    reach = np.inf if radius is None else check_count("radius", radius, 1)
    return [
        subgoal(
            mdp,
            {peak},
            gamma,
            region=np.isfinite(csgraph.dijkstra(graph, indices=peak, limit=reach)),
        )
        for peak in peaks[: None if count is None else check_count("count", count, 1)]
    ]


def laplacian_eigenvectors(graph: Sparse, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest `count` positive eigenvalues of the normalised Laplacian, and their vectors."""
    linked = np.flatnonzero(np.diff(graph.indptr))
    count = min(count, len(linked))
    graph, vectors = graph[linked][:, linked], np.zeros((graph.shape[0], count))
    parts = csgraph.connected_components(graph)[0]
    wanted = min(parts + count, len(linked))
    if wanted <= parts:
        return np.empty(0), vectors[:, :0]
    laplacian: Any = csgraph.laplacian(graph, normed=True)
    if len(linked) <= max(1500, 2 * wanted):
        values, found = linalg.eigh(laplacian.toarray(), subset_by_index=(0, wanted - 1))
    else:
        start = np.random.default_rng(0).random(len(linked))
        values, found = eigsh(laplacian.tocsc(), wanted, sigma=-1e-9, v0=start)
    order = np.argsort(values)[parts:]
    found = found[:, order]
    signs = np.sign(found[np.argmax(np.abs(found) > 1e-8, axis=0), np.arange(len(order))])
    vectors[linked, : len(order)] = found * signs
    return values[order], vectors[:, : len(order)]


def _state_graph(source: MDP | Rollouts) -> tuple[MDP, Sparse]:
    """The MDP, and which of its states one step joins, in either direction."""
    if isinstance(source, Rollouts):
        steps, domain = source.require_steps("finding options")
        source = fitted_mdp(count_transitions(steps, domain), domain)
    if not isinstance(source, MDP):
        raise SojournError(f"source must be an MDP or Rollouts, not {type(source).__name__}")
    moves = source.outcomes.to_sparse().tocoo()
    state, to = moves.row // source.n_actions, moves.col
    ends = np.array([state, to], np.int32)[:, state != to]
    shape = source.n_states, source.n_states
    graph = sparse.csr_array((np.ones(ends.shape[1]), (ends[0], ends[1])), shape=shape)
    joined: Sparse = (graph + graph.T) > 0
    return source, joined.astype(float).tocsr()


def _climb(mdp: MDP, height: np.ndarray, gamma: float, name: str) -> Option:
    height = height / np.abs(height).max()
    # Column 0 is to stop, which is worth 0, and the others are the actions.
    state, column = np.nonzero(np.column_stack([np.ones(mdp.n_states, bool), mdp.feasible]))
    acts, pairs = column > 0, state * mdp.n_actions + np.maximum(column - 1, 0)
    gain = acts * (mdp.outcomes.matvec(height)[pairs] - height[state])
    moves = sparse.diags_array(gamma * acts) @ mdp.transition[pairs]
    problem = BellmanProblem.of(state, gain, 1 - moves.sum(axis=1), CSR.of(moves))
    best = solve_bellman(problem, 1e-9, str)
    running = (best.v > 2e-9) & acts[best.choice]
    policy = np.where(running, column[best.choice] - 1, mdp.feasible.argmax(axis=1))
    return Option(policy, 1.0 - running, running, name=name)
