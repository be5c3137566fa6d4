"""A forest's packed forms for the CPU. Each is made when it is first needed, and then kept.

A form is shared only once it is whole, so threads can at worst build it twice, and there is no
lock for a fork to leave held.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.backend.operands import Array
from gpuboost.backend.selector import open_cpu
from gpuboost.backend.serving import HostForest, RowWalk, ServingBackend
from gpuboost.model.forest import Forest
from gpuboost.model.predictor import goes_left, trees_of

PIECE_CELLS = 2**18
"""Rows times the features and scores that are made for them, for each thread."""
PIECE_WALKS = 2**25
"""Rows times trees, for each thread. Between pieces, Python can notice Ctrl-C."""
PIECE_ROWS = 256
"""A piece has a whole number of these for each thread."""


class PreparedForest:
    def __init__(self, forest: Forest, n_columns: int) -> None:
        self.forest, self._n_columns = forest, n_columns
        self._packed: Any = None
        self._row_walk: RowWalk | None = None

    def predict(
        self,
        backend: ServingBackend,
        table: Array,
        offset: Array | None,
        finish: Callable[[list[np.ndarray]], Array],
    ) -> Array:
        """`finish` of the scores of a dense table. For NumPy's, that goes piece by piece."""
        n_rows = table.shape[0]
        step = self._piece_rows(backend.n_threads) if isinstance(table, np.ndarray) else n_rows
        table, offset = to_host(table), None if offset is None else to_host(offset)
        if n_rows <= step:
            return finish(self._scores(backend, table, offset))
        for rows in _slices(n_rows, step):
            own = None if offset is None else offset[rows]
            piece = finish(self._scores(backend, table[rows], own))
            if not rows.start:
                result = np.empty((n_rows, *piece.shape[1:]), piece.dtype)
            result[rows] = piece
        return result

    def row_walk(self) -> RowWalk:
        if self._row_walk is None:
            features = self.forest.features
            self._row_walk = open_cpu(1).row_walk(
                self._on_host(), self._n_columns, features.column, features.lookups
            )
        return self._row_walk

    def _scores(
        self, backend: ServingBackend, table: np.ndarray, offset: np.ndarray | None
    ) -> list[np.ndarray]:
        forest = self.forest
        scores = np.empty((forest.n_outputs, len(table)))
        scores[:] = forest.baseline[:, None]
        if offset is not None:
            scores += offset.T
        if self._packed is None:
            self._packed = backend.pack(self._on_host())
        backend.add_packed_values(forest.features.of(table), self._packed, scores)
        return list(scores)

    def _piece_rows(self, n_threads: int) -> int:
        forest, features = self.forest, self.forest.features
        width = 4 * forest.n_outputs + (len(features.column) if features.lookups else 0)
        n_rows = min(PIECE_CELLS // width, PIECE_WALKS // max(1, len(forest.tree_sizes)))
        return n_threads * PIECE_ROWS * max(1, n_rows // PIECE_ROWS)

    def _on_host(self) -> HostForest:
        forest = self.forest
        return HostForest(goes_left, trees_of(forest), forest.roots, forest.nodes.value)


def _slices(n_rows: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, n_rows, step))
