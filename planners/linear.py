"""Solves (I − P) X = B for a substochastic P, by the method that suits its shape.

LAPACK is given the transpose, whose columns are diagonally dominant, so that it swaps no rows.
Elimination then keeps every sign: a tiny probability stays accurate, and a zero stays exact.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph, linalg

from ..core.rows import Sparse

Solver = Callable[[np.ndarray], np.ndarray]

_ALWAYS_DENSE = 150  # states
NARROW_BAND = 32
_CHEAP_FILL = 600  # a bandwidth up to which sparse factors stay affordable
_KRYLOV_STEPS = 150


def solver(matrix: Sparse) -> Solver:
    """A function from B, [n] or [n,m], to X. For a singular system, X is not finite."""
    size = matrix.shape[0]
    if not matrix.nnz:
        return np.copy
    below, above = bandwidths(matrix)
    if below + above <= max(NARROW_BAND, 4 * matrix.nnz // size) < size // 3:
        return _banded(matrix, below, above)
    if size <= _ALWAYS_DENSE or matrix.nnz > size * size / 20:
        transposed = (np.eye(size) - matrix.toarray()).T
        factors, pivots, _ = lapack.dgetrf(transposed, overwrite_a=True)
        return lambda right: lapack.dgetrs(factors, pivots, right, trans=1)[0]
    system = sparse.eye_array(size, format="csr") - matrix
    direct = cache(lambda: _factorised(system))
    if min(max(below, above), _reordered_band(matrix)) <= _CHEAP_FILL:
        return direct()

    # Well-connected graphs fill their factors in, but those are where iteration converges fast.
    def solve(right: np.ndarray) -> np.ndarray:
        columns = right.reshape(size, -1).T
        if len(columns) * 200 > size:
            return direct()(right)
        found = []
        for column in columns:
            if (solution := _krylov(system, column)) is None:
                return direct()(right)
            found.append(solution)
        return np.transpose(found).reshape(right.shape)

    return solve


def bandwidths(matrix: Sparse) -> tuple[int, int]:
    """How far the entries reach below and above the diagonal."""
    reach = matrix.indices - np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return int(-reach.min(initial=0)), int(reach.max(initial=0))


def _reordered_band(matrix: Sparse) -> int:
    order = csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=False)
    return max(bandwidths(matrix[order][:, order]))


def _banded(matrix: Sparse, below: int, above: int) -> Solver:
    """In the transpose, `above` diagonals lie below the main one, and `below` above it."""
    entries = matrix.tocoo()
    band = np.zeros((2 * above + below + 1, matrix.shape[0]), order="F")
    band[below + above + entries.col - entries.row, entries.row] = -entries.data
    band[below + above] += 1
    factors, pivots, _ = lapack.dgbtrf(band, above, below, overwrite_ab=True)
    return lambda right: lapack.dgbtrs(factors, above, below, right, pivots, trans=1)[0]


def _factorised(system: Sparse) -> Solver:
    try:
        # I − P is diagonally dominant, so it needs no pivoting.
        factors: Any = linalg.splu(
            system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
    except RuntimeError:
        return lambda right: np.full(right.shape, np.nan)
    return factors.solve


def _krylov(system: Sparse, right: np.ndarray) -> np.ndarray | None:
    """A solution with a residual at the level of rounding, or None if it does not converge."""
    solution, residual = np.zeros(len(right)), right
    for _ in range(4):
        size = np.abs(residual).max()
        if size <= 1e-15 * np.abs(solution).max():
            return solution
        with np.errstate(all="ignore"):
            step, status = linalg.bicgstab(
                system, residual / size, rtol=1e-9, maxiter=_KRYLOV_STEPS
            )
        if status > 0 or not np.isfinite(step).all():
            return None
        solution = solution + size * step
        residual = right - system @ solution
    return solution if np.abs(residual).max() <= 1e-14 * np.abs(solution).max() else None
