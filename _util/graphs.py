"""Reachability in the graph of a sparse matrix."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .csr import Sparse


def reached_from(graph: Sparse | sparse.csc_array, sources: np.ndarray) -> np.ndarray:
    """A mask of the nodes on some path from the mask `sources`, themselves included."""
    if not sources.any() or sources.all():
        return sources.copy()
    graph = graph.tocsr(copy=True)
    graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
    hops = csgraph.dijkstra(graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True)
    return np.isfinite(hops)


def leading_to(graph: Sparse, targets: np.ndarray) -> np.ndarray:
    """A mask of the nodes with a path to the mask `targets`, themselves included."""
    return reached_from(graph.T, targets)
