"""Rows of weights over states, in the one form that compiled code reads."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .jit import entry, in_parallel, kernel, summing_kernel

# SciPy's sparse arrays carry no usable type information.
Sparse = Any


class Rows(NamedTuple):
    """A matrix by rows: row i is `scale * weight[start[i]:start[i + 1]]` at `column[...]`.

    Columns may repeat within a row. A full matrix leaves `column` empty. With that and `scale`,
    an MDP's table serves as the model of its primitive options without being copied.
    """

    start: np.ndarray
    column: np.ndarray
    weight: np.ndarray
    width: int
    scale: float = 1.0

    @classmethod
    def of(cls, matrix: Sparse) -> "Rows":
        """The rows of a sparse array, or of a full two-dimensional one, sharing its memory."""
        height, width = matrix.shape
        if isinstance(matrix, np.ndarray):
            return cls(np.arange(height + 1) * width, np.empty(0, np.int32), matrix.ravel(), width)
        matrix = matrix.tocsr()
        return cls(
            matrix.indptr.astype(np.int64),
            np.require(matrix.indices, np.int32, ["C", "W"]),
            np.require(matrix.data, float, ["C", "W"]),
            width,
        )

    @property
    def height(self) -> int:
        return len(self.start) - 1

    def columns(self) -> np.ndarray:
        """The column of every entry."""
        if len(self.column) == len(self.weight):
            return self.column
        return np.tile(np.arange(self.width, dtype=np.int32), self.height)

    def owners(self) -> np.ndarray:
        """The row of every entry."""
        return np.repeat(np.arange(self.height), np.diff(self.start))

    def unscaled(self) -> Sparse:
        """A sparse array of the weights as they are stored, sharing their memory."""
        start = self.start.astype(np.int32 if len(self.weight) < 2**31 else np.int64)
        parts = self.weight, self.columns(), start
        return sparse.csr_array(parts, shape=(self.height, self.width))

    def sparse(self) -> Sparse:
        """A new sparse array with no repeated columns and no stored zeros."""
        matrix = self.scale * self.unscaled()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def take(self, chosen: np.ndarray) -> "Rows":
        """A compact copy of the chosen rows."""
        start = np.zeros(len(chosen) + 1, np.int64)
        np.cumsum(self.start[chosen + 1] - self.start[chosen], out=start[1:])
        column = np.empty(start[-1] if len(self.column) else 0, np.int32)
        taken = self._replace(start=start, column=column, weight=np.empty(start[-1]))
        in_parallel(_copy_rows, len(chosen), start[-1], self, chosen, taken)
        return taken

    def times(self, values: np.ndarray) -> np.ndarray:
        """The product with a vector of finite numbers."""
        product = np.empty(self.height)
        in_parallel(_multiply, self.height, len(self.weight), self, values, product)
        return product


@summing_kernel
def dot(rows: Rows, row: int, values: np.ndarray) -> float:
    """One row times a vector. Unsigned indices spare Numba's test for negative ones."""
    low, high = np.uint64(rows.start[np.uint64(row)]), np.uint64(rows.start[np.uint64(row + 1)])
    total = 0.0
    if len(rows.column):
        while low < high:
            total += rows.weight[low] * values[np.uint32(rows.column[low])]
            low += np.uint64(1)
    else:
        for column in range(high - low):
            total += rows.weight[low + np.uint64(column)] * values[column]
    return rows.scale * total


@entry
def _multiply(low: int, high: int, rows: Rows, values: np.ndarray, product: np.ndarray) -> None:
    for row in range(low, high):
        product[row] = dot(rows, row, values)


@entry
def _copy_rows(low: int, high: int, rows: Rows, chosen: np.ndarray, taken: Rows) -> None:
    for row in range(low, high):
        copy_row(rows, chosen[row], taken, row)


@kernel
def copy_row(rows: Rows, row: int, target: Rows, place: int) -> int:
    """Write one row where row `place` of `target` starts. Returns where it stops."""
    source, start = rows.start[row], target.start[place]
    length = rows.start[row + 1] - source
    for i in range(length):
        target.weight[np.uint64(start + i)] = rows.weight[np.uint64(source + i)]
    for i in range(length if len(rows.column) else 0):
        target.column[np.uint64(start + i)] = rows.column[np.uint64(source + i)]
    return start + length


def offsets(owners: np.ndarray, count: int) -> np.ndarray:
    """Where each owner's items start, once the items are sorted by owner."""
    return np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=count))])
