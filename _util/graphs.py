"""Reachability in the graph of a square sparse matrix. Every stored entry is an edge."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .csr import Sparse


def reached_from(graph: Sparse | sparse.csc_array, sources: np.ndarray) -> np.ndarray:
    """A mask of the nodes on some path from the mask `sources`, themselves included."""
    if sources.all() or not sources.any():
        return sources.copy()
    return _breadth_first_search(graph.tocsr(), sources)


def leading_to(graph: Sparse, targets: np.ndarray) -> np.ndarray:
    """A mask of the nodes with a path to the mask `targets`, themselves included."""
    if targets.all() or not targets.any():
        return targets.copy()
    return _breadth_first_search(graph.tocsc(), targets)  # a column lists a node's predecessors


def _breadth_first_search(neighbours: Sparse | sparse.csc_array, sources: np.ndarray) -> np.ndarray:
    """SciPy searches from a single node, so add a root with an edge to each source."""
    root = len(sources)
    n_edges = neighbours.indptr[-1]
    indices = np.concatenate([neighbours.indices[:n_edges], sources.nonzero()[0]], dtype=np.int32)
    indptr = np.concatenate([neighbours.indptr, [len(indices)]], dtype=np.int32)
    weights = np.broadcast_to(1.0, len(indices))  # never read, so they need no memory
    rooted = sparse.csr_array((weights, indices, indptr), shape=(root + 1, root + 1))

    reached = np.zeros(root + 1, bool)
    reached[csgraph.breadth_first_order(rooted, root, return_predecessors=False)] = True
    return reached[:root]
