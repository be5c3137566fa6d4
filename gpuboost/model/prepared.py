"""A forest's packed forms for the CPU. Each is made when it is first needed, and then kept.

A form is shared only once it is whole, so threads can at worst build it twice, and there is no
lock for a fork to leave held.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backend.arrays import is_foreign, to_host
from gpuboost.backend.operands import Array
from gpuboost.backend.selector import open_cpu, tree_shap
from gpuboost.backend.serving import HostForest, RowWalk, ServingBackend
from gpuboost.model.forest import Forest
from gpuboost.model.predictor import goes_left, trees_of
from gpuboost.model.sparse_rows import dense_pieces

PIECE_CELLS = 2**18
"""Rows times the features and scores that are made for them, for each thread."""
PIECE_WALKS = 2**25
"""Rows times trees, for each thread. Between pieces, Python can notice Ctrl-C."""
PIECE_ROWS = 256
"""A piece has a whole number of these for each thread."""


class PreparedForest:
    def __init__(self, forest: Forest, n_columns: int) -> None:
        self.forest, self._n_columns = forest, n_columns
        self._for_dense: Any = None
        self._for_sparse: tuple[np.ndarray, Any] | None = None
        self._row_walk: RowWalk | None = None
        self._tree_shap: Any = None

    def predict(
        self,
        backend: ServingBackend,
        table: Array,
        offset: Array | None,
        finish: Callable[[np.ndarray], Array],
    ) -> Array:
        """`finish` of the scores [outputs, rows], piece by piece if it gives NumPy's arrays."""
        forest, n_rows, start = self.forest, table.shape[0], 0
        offset = None if offset is None else to_host(offset)
        packed, pieces = self._pieces(backend, table)
        for features in pieces:
            rows = slice(start, start := start + len(features))
            scores = np.empty((forest.n_outputs, len(features)))
            scores[:] = forest.baseline[:, None]
            if offset is not None:
                scores += offset[rows].T
            backend.add_packed_values(features, packed, scores)
            piece = finish(scores)
            if len(features) == n_rows:
                return piece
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

    def tree_shap(self) -> Any:
        if self._tree_shap is None:
            self._tree_shap = tree_shap()(self.forest)
        return self._tree_shap

    def _pieces(self, backend: ServingBackend, table: Array) -> tuple[Any, Iterator[np.ndarray]]:
        """A packed forest, and at least one matrix of the features that it reads."""
        features, step = self.forest.features, self._piece_rows(backend.n_threads)
        if issparse(table):
            if self._for_sparse is None:
                used, places = np.unique(self.forest.nodes.feature, return_inverse=True)
                self._for_sparse = used, backend.pack(self._on_host(places.astype(np.int32)))
            used, packed = self._for_sparse
            return packed, (piece for _, piece in dense_pieces(features.of(table), used, step))
        if self._for_dense is None:
            self._for_dense = backend.pack(self._on_host())
        if table.shape[0] <= step or is_foreign(table):
            return self._for_dense, iter([features.of(to_host(table))])
        starts = range(0, len(table), step)
        return self._for_dense, (features.of(table[start : start + step]) for start in starts)

    def _piece_rows(self, n_threads: int) -> int:
        forest, features = self.forest, self.forest.features
        width = 4 * forest.n_outputs + (len(features.column) if features.lookups else 0)
        n_rows = min(PIECE_CELLS // width, PIECE_WALKS // max(1, len(forest.tree_sizes)))
        return n_threads * PIECE_ROWS * max(1, n_rows // PIECE_ROWS)

    def _on_host(self, feature: np.ndarray | None = None) -> HostForest:
        forest, trees = self.forest, trees_of(self.forest)
        trees = trees if feature is None else trees._replace(feature=feature)
        return HostForest(goes_left, trees, forest.roots, forest.nodes.value)
