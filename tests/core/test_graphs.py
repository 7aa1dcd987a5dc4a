import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from sojourn._util.graphs import leading_to, reached_from


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("n_sources", [0, 1, 4, 40])
def test_reachability_agrees_with_networkx(n_sources, index_type):
    network = nx.gnm_random_graph(40, 55, seed=n_sources, directed=True)
    graph = nx.to_scipy_sparse_array(network)
    graph.indices = graph.indices.astype(index_type)
    graph.indptr = graph.indptr.astype(index_type)
    sources = set(range(n_sources))
    mask = np.arange(40) < n_sources

    descendants = sources.union(*(nx.descendants(network, node) for node in sources))
    ancestors = sources.union(*(nx.ancestors(network, node) for node in sources))
    assert set(np.flatnonzero(reached_from(graph, mask))) == descendants
    assert set(np.flatnonzero(reached_from(graph.tocsc(), mask))) == descendants
    assert set(np.flatnonzero(leading_to(graph, mask))) == ancestors


def test_a_probability_that_underflowed_is_still_an_edge():
    graph = sparse.csr_array(([0.0], [1], [0, 1, 1, 1]), shape=(3, 3))
    assert leading_to(graph, np.array([False, True, False])).tolist() == [True, True, False]
