"""The largest entries in each row of a sparse matrix product, computed without materialising the product."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from footfall.core.jit.decorators import kernel
from footfall.core.top_k import insert_top_k, reset_top_k


class SparseTopK(NamedTuple):
    """A matrix of non-negative weights in CSR format, which can be passed to kernels."""

    offsets: np.ndarray  # (rows + 1,)
    column_indices: np.ndarray  # (entries,)
    weights: np.ndarray  # (entries,)
    column_count: int

    @classmethod
    def from_matrix(cls, matrix: csr_array, max_row_entries: int | None = None) -> "SparseTopK":
        """Copy `matrix`, retaining only the `max_row_entries` largest entries per row to bound the search time."""
        matrix = csr_array(matrix, dtype=np.float32, copy=True)
        matrix.eliminate_zeros()
        if max_row_entries:
            for row in np.flatnonzero(np.diff(matrix.indptr) > max_row_entries):
                weights = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
                weights[np.argsort(-weights, kind="stable")[max_row_entries:]] = 0
            matrix.eliminate_zeros()
        return cls(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data, matrix.shape[1]
        )

    def sum_rows_top_k(self, rows: np.ndarray, weights: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Compute n weighted sums of this matrix's rows, and return the `k` largest entries of each sum.

        `rows` and `weights` have shape (n, m). Sum i adds the rows `rows[i]`, multiplied by `weights[i]`. A row index
        of -1 is skipped. The result is the column indices and the values, in the same format as in `multiply_top_k`.
        """
        offsets = np.arange(len(rows) + 1, dtype=np.int64) * rows.shape[1]
        coefficients = SparseTopK(
            offsets, rows.astype(np.int32).ravel(), weights.astype(np.float32).ravel(), 0
        )
        return coefficients.multiply_top_k(self, np.arange(len(rows)), k)

    def multiply_top_k(self, right: "SparseTopK", rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the column indices and values of the `k` largest entries in each of the `rows` of `self @ right`.

        Both results have shape (len(rows), k). The indices are padded with -1, and the values with 0.
        """
        top_columns = np.empty((len(rows), k), np.int32)
        top_values = np.empty((len(rows), k))
        totals = np.zeros(right.column_count, np.float32)
        nonzero_columns = np.empty(right.column_count + 1, np.int32)
        _multiply_top_k(self, right, rows.astype(np.int64), totals, nonzero_columns, top_columns, top_values)
        return top_columns, top_values


@kernel
def _multiply_top_k(
    left: SparseTopK,
    right: SparseTopK,
    rows: np.ndarray,
    totals: np.ndarray,
    nonzero_columns: np.ndarray,
    top_columns: np.ndarray,
    top_values: np.ndarray,
) -> None:
    """Fill `top_columns` and `top_values` for the `rows` of `left @ right`.

    `totals`, which must be all zeros, and `nonzero_columns` are scratch arrays.
    """
    for output_row, row in enumerate(rows):
        nonzero_count = 0
        for i in range(left.offsets[row], left.offsets[row + 1]):
            right_row = left.column_indices[i]
            weight = left.weights[i]
            if right_row < 0:
                continue
            for j in range(right.offsets[right_row], right.offsets[right_row + 1]):
                column = right.column_indices[j]
                product = weight * right.weights[j]
                # Append `column` to `nonzero_columns` at its first positive product. The entry is always written and
                # the count is incremented conditionally, because this is faster than a branch.
                nonzero_columns[nonzero_count] = column
                nonzero_count += (totals[column] == 0) & (product > 0)
                totals[column] += product
        row_columns = top_columns[output_row]
        row_values = top_values[output_row]
        reset_top_k(row_columns, row_values)
        for column in nonzero_columns[:nonzero_count]:
            if totals[column] >= row_values[-1]:
                insert_top_k(row_columns, row_values, column, totals[column])
            totals[column] = 0
