"""Draws each tree's rows and features, from the seed and the tree's number alone."""

from typing import Any

import numpy as np

from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.backend.random import derive_key, random_bits, uniform
from gpuboost.boosting.params import Params
from gpuboost.data.dataset import Dataset
from gpuboost.tree.constraints import NodeDraw
from gpuboost.tree.grower import Sample


class Sampler:
    def __init__(self, backend: Backend, data: Dataset, params: Params) -> None:
        self._backend, self._weight, self._params = backend, data.weight, params
        columns = np.arange(data.table.shape[1], dtype=np.int32)
        self._features = columns[columns != params.offset_column]
        self._drawn: Any = None
        if params.subsample < 1:
            self._rows = backend.xp.arange(
                data.n_rows, dtype=backend.xp.int32, device=backend.device
            )

    def rows(self, round_index: int) -> tuple[Array | None, Array | None]:
        """Which rows the round's trees see, and the weights, which are 0 for the others."""
        params = self._params
        if params.subsample == 1:
            return None, self._weight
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
        draw = NodeDraw(key, chance, self._backend.asarray(features), len(features))
        return Sample(features, chosen_rows, draw)


def _share(fraction: float, count: int) -> int:
    return max(1, round(fraction * count))


def _draw_row(
    xp: Namespace, row: Array, weight: Array | None, key: Array, fraction: Array
) -> tuple[Array, Array]:
    is_chosen = uniform(xp, key, row) < fraction
    return is_chosen, xp.where(is_chosen, 1.0 if weight is None else weight, 0.0)
