"""Each column's contribution to each row's scores."""

from math import prod

import numpy as np
from scipy import sparse

from gpuboost.backend.arrays import made_current, to_host
from gpuboost.backend.operands import Array
from gpuboost.model.prepared import PreparedForest

SORTED_CELLS = 2**20


def contributions(prepared: PreparedForest, table: Array, n_threads: int) -> np.ndarray:
    """float64 [rows, outputs, columns + 1], with the baseline last."""
    forest, shap = prepared.forest, prepared.tree_shap()
    table = table.tocsr() if sparse.issparse(table) else table

    def read(rows: slice, features: np.ndarray) -> np.ndarray:
        with made_current(table):
            piece = forest.features.of(table[rows, :])
        return (
            piece[:, features].toarray() if sparse.issparse(piece) else to_host(piece)[:, features]
        )

    values = np.zeros((table.shape[0], forest.n_outputs, table.shape[1] + 1))
    shap.add_to(values, read, n_threads)
    values[:, :, -1] = shap.baseline
    return values


def sort_like_quantiles(values: np.ndarray, quantiles: tuple[float, ...]) -> None:
    """Where a row's quantiles cross, `predict` swaps them, and their explanations go with them."""
    ranks, step = np.argsort(np.argsort(quantiles)), 1 + SORTED_CELLS // prod(values.shape[1:])
    for start in range(0, len(values), step):
        piece = values[start : start + step]
        # Outputs that tie keep their places.
        rising = np.lexsort((np.broadcast_to(ranks, piece.shape[:2]), piece.sum(axis=2)))
        piece[:] = np.take_along_axis(piece, rising[:, ranks, None], axis=1)
