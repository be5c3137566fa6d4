"""What trees split on: each numeric column as it is, and numbers looked up by level."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gpuboost.backend.arrays import to_host
from gpuboost.backend.operands import Array
from gpuboost.data.pieces import Pieces
from gpuboost.data.table import column_of

NO_LEVEL = 2**31


@dataclass(frozen=True, eq=False)
class Features:
    """The numeric columns come first, and then one feature for each of the `lookups`.

    So every split asks about one of the user's columns, and a cut on a lookup is a set of levels.
    """

    column: np.ndarray
    """int32 by feature."""
    lookups: tuple[np.ndarray, ...] = ()
    """float32 by level, where NaN is missing. Each ends with one more NaN, for any other level."""

    @property
    def n_numeric(self) -> int:
        return len(self.column) - len(self.lookups)

    def of(self, table: Array) -> Array:
        """The [rows, features] matrix for a table as `read_table` gives it."""
        if not self.lookups:
            return table
        if isinstance(table, Pieces):
            return table.map(lambda piece, _: self.of(piece), len(self.column))
        columns = self.column[self.n_numeric :].tolist()
        levels = {column: levels_in(table, column) for column in set(columns)}
        return self.beside_numbers(table, self.lookups, [levels[column] for column in columns])

    def beside_numbers(self, table: Array, lookups: Any, indices: list[np.ndarray]) -> Array:
        """The table's numeric columns, and then each lookup's entries at its indices."""
        if isinstance(table, Pieces):
            return table.map(
                lambda piece, rows: self.beside_numbers(piece, lookups, [i[rows] for i in indices]),
                len(self.column),
            )
        numeric = self.column[: self.n_numeric]
        n_dense = 0 if sparse.issparse(table) else len(numeric)
        table = table if sparse.issparse(table) else to_host(table)
        columns = np.empty((n_dense + len(lookups), table.shape[0]), table.dtype)
        if n_dense:
            np.take(table.T, numeric, axis=0, out=columns[:n_dense], mode="clip")
        for out, lookup, index in zip(columns[n_dense:], lookups, indices, strict=True):
            out[:] = lookup.take(index, mode="clip")
        if not sparse.issparse(table):
            return columns.T
        return sparse.hstack([table[:, numeric], sparse.csr_array(columns.T)], format="csr")


def levels_in(table: Array, column: int) -> np.ndarray:
    """Each row's level, with NO_LEVEL for a missing one."""
    return np.fmin(to_host(column_of(table, column)), NO_LEVEL).astype(np.int64)
