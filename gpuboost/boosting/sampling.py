"""Draws each tree's rows and features, and folds of rows, from the seed and counters alone."""

from typing import Any

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.backend.collective import collective_of
from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import MAX_ROWS, Backend
from gpuboost.backend.random import derive_key, random_bits, top_bits, uniform
from gpuboost.backend.whole_arrays import on_host
from gpuboost.boosting.params import Params
from gpuboost.data.dataset import Dataset
from gpuboost.tree.constraints import NodeDraw
from gpuboost.tree.grower import Sample


class Sampler:
    def __init__(self, backend: Backend, data: Dataset, usable: np.ndarray, params: Params) -> None:
        self._backend, self._weight, self._params = backend, data.weight, params
        self._features, self._on_device, xp = usable, backend.asarray(usable), backend.xp
        self._drawn: Any = None
        if params.subsample < 1:
            first, n_all = collective_of(backend).place(data.n_rows)
            dtype = xp.int32 if n_all <= MAX_ROWS else xp.int64
            self._rows = xp.arange(first, first + data.n_rows, dtype=dtype, device=backend.device)
        elif data.weight is None or xp.all(data.weight > 0):
            self._drawn = None, data.weight
        else:
            self._drawn = data.weight > 0, data.weight

    def rows(self, round_index: int) -> tuple[Array | None, Array | None]:
        """Which rows the round's trees see, and the weights, which are 0 for the others."""
        params = self._params
        if params.subsample < 1:
            key = derive_key(params.random_state, "rows", round_index)
            self._drawn = self._backend.apply(
                _draw_row, self._rows, self._weight, key, params.subsample, out=self._drawn
            )
        return self._drawn

    def for_tree(self, tree_index: int, chosen_rows: Array | None) -> Sample:
        params, features = self._params, self._features
        if params.colsample_bytree < 1:
            key = derive_key(params.random_state, "tree", tree_index)
            order = np.argsort(random_bits(np, key, features).view(np.uint64), kind="stable")
            features = np.sort(features[order[: _share(params.colsample_bytree, len(features))]])
        if params.colsample_bynode == 1:
            return Sample(features, chosen_rows)
        chance = max(0.0, params.colsample_bynode * len(features) - 1) / max(1, len(features) - 1)
        key = derive_key(params.random_state, "node", tree_index)
        listed = self._on_device if features is self._features else self._backend.asarray(features)
        return Sample(features, chosen_rows, NodeDraw(key, chance, listed, len(features)))


def draw_folds(
    backend: Backend, data: Dataset, n_folds: int, seed: int, purpose: str
) -> np.ndarray:
    """Each row's fold, as int32 on the host. A query's rows share one, and no fold is empty.

    Each run of `n_folds` rows is dealt round from a random start. So the folds are equal in size,
    and alike even if the table is sorted.
    """
    count = data.n_rows if data.queries is None else data.queries.n_queries
    first, _ = collective_of(backend).place(count)
    runs = np.arange(first // n_folds, -(-(first + count) // n_folds))
    bits = on_host.run(random_bits, derive_key(seed, purpose), runs)
    starts = (top_bits(bits, 31) % n_folds).astype(np.int32)
    folds = ((starts[:, None] + np.arange(n_folds, dtype=np.int32)) % n_folds).ravel()
    folds = folds[first % n_folds :][:count]
    if data.queries is None:
        return folds
    return folds[to_host(data.queries.query)[to_host(data.queries.place)]]


def _share(fraction: float, count: int) -> int:
    return max(1, round(fraction * count))


def _draw_row(
    xp: Namespace, row: Array, weight: Array | None, key: Array, fraction: Array
) -> tuple[Array, Array]:
    drawn = xp.where(uniform(xp, key, row) < fraction, 1.0 if weight is None else weight, 0.0)
    return drawn > 0, drawn
