"""Rows of weights over states, in the one form that compiled code reads."""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import typeof_impl
from numpy.typing import ArrayLike
from scipy import sparse

from .errors import SojournError, check_array, check_count, check_indices, check_number
from .frozen import freeze, frozen_copy
from .jit import entry, in_parallel, kernel, summing_kernel

# SciPy's sparse arrays carry no usable type information.
Sparse = Any


class Rows(NamedTuple):
    """A matrix by rows: row i is `scale * weight[start[i]:start[i + 1]]` at `column[...]`.

    Columns may repeat within a row. A full matrix leaves `column` empty. With that and `scale`,
    an MDP's table serves as the model of its primitive options without being copied.

    The methods trust the rows' own structure, so rows from outside must go through `checked`.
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
            np.require(matrix.indices, np.int32, ["C", "A"]),
            np.require(matrix.data, float, ["C", "A"]),
            width,
        )

    def checked(self, name: str = "the rows") -> "Rows":
        """These rows, frozen, once it is shown that compiled code can follow every index.

        An array that is not frozen yet is copied. The weights may be any floats.
        """
        width = check_count(f"{name}: width", self.width, high=2**31 - 1)
        scale = check_number(f"{name}: scale", self.scale)
        weight = check_array(f"{name}: weight", self.weight)
        start = check_indices(f"{name}: start", self.start, weight.size + 1)
        column = check_indices(f"{name}: column", self.column, width)
        in_order = len(start) and start[0] == 0 and (start[:-1] <= start[1:]).all()
        if weight.ndim != 1 or not in_order or start[-1] != len(weight):
            raise SojournError(f"{name}: start must rise from 0 to the number of weights")
        if len(column) != len(weight) and (len(column) or (np.diff(start) != width).any()):
            raise SojournError(f"{name}: each weight needs a column, unless every row is full")
        return Rows(
            start=frozen_copy(start, np.int64),
            column=frozen_copy(column, np.int32),
            weight=frozen_copy(weight, float),
            width=width,
            scale=scale,
        )

    def frozen(self) -> "Rows":
        """These rows read-only, with no copy and no check, for rows that the caller just made."""
        return self._replace(
            start=freeze(self.start), column=freeze(self.column), weight=freeze(self.weight)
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

    def take(self, indices: ArrayLike) -> "Rows":
        """A compact copy of the rows with these indices."""
        chosen = _as_compiled(check_indices("the rows to take", indices, self.height), np.int64)
        start = np.zeros(len(chosen) + 1, np.int64)
        np.cumsum(self.start[chosen + 1] - self.start[chosen], out=start[1:])
        column = np.empty(start[-1] if len(self.column) else 0, np.int32)
        taken = self._replace(start=start, column=column, weight=np.empty(start[-1]))
        in_parallel(_copy_rows, len(chosen), start[-1], self, chosen, taken)
        return taken

    def times(self, vector: ArrayLike) -> np.ndarray:
        """The product with a vector of finite numbers, one for each column."""
        values = _as_compiled(check_array("the vector", vector, (self.width,)), float)
        product = np.empty(self.height)
        in_parallel(_multiply, self.height, len(self.weight), self, values, product)
        return product


@typeof_impl.register(Rows)
def _type_of_rows(rows: Rows, context: object) -> types.Type:
    """Give frozen and writable rows one Numba type, or every loop would be compiled for each.

    Compiled code writes only to rows that were allocated for it to fill.
    """
    fields = [typeof_impl(field, context) for field in rows]
    fields = [f.copy(readonly=False) if isinstance(f, types.Array) else f for f in fields]
    return types.NamedTuple(fields, Rows)


def _as_compiled(vector: np.ndarray, dtype: type) -> np.ndarray:
    """The vector in the one form that the loops are compiled for."""
    flags = vector.flags
    return vector if vector.dtype == dtype and flags.carray else np.array(vector, dtype)


def freeze_sparse(matrix: Sparse) -> Sparse:
    """Make a CSR array read-only. The caller made it, with sorted and distinct columns."""
    matrix.data = freeze(matrix.data)
    matrix.indices = freeze(matrix.indices)
    matrix.indptr = freeze(matrix.indptr)
    return matrix


def check_sparse(name: str, matrix: Sparse) -> Rows:
    """The rows of a user's sparse array, with checked indices. The weights may still be theirs.

    SciPy follows a sparse array's indices unchecked, and users can write to them.
    """
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise SojournError(f"a sparse {name} must have two dimensions, and hold real numbers")
    if matrix.format != "csr":
        try:
            matrix = matrix.copy()  # which checks the coordinate format
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            matrix = matrix.tocsr()
        except ValueError as error:
            raise SojournError(f"the sparse {name} is malformed: {error}") from None
    height, width = matrix.shape
    weight = np.require(matrix.data, float, ["C", "A"])
    borrowed = Rows(matrix.indptr, matrix.indices, freeze(weight), width)
    rows = borrowed.checked(f"the sparse {name}")
    if rows.height != height:
        raise SojournError(f"the sparse {name} has {rows.height} rows, but a shape of {height}")
    return rows._replace(weight=weight)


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
