"""Rows to train or validate on: checked features, targets and weights that belong together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.arrays import move, place_of
from gpuboost.backend.operands import Array
from gpuboost.backend.protocol import Backend
from gpuboost.data.table import Schema, read_table
from gpuboost.data.vectors import read_weights


class Arguments(NamedTuple):
    """One set's arguments to `fit`, or the names that the caller knows them by."""

    X: Any
    y: Any
    sample_weight: Any = None


class Dataset(NamedTuple):
    table: Array
    target: Array
    weight: Array | None

    @property
    def n_rows(self) -> int:
        return self.table.shape[0]

    def without_weightless_rows(self) -> "Dataset":
        """Rows of weight 0 are dropped outright, so that not even the bins can depend on them."""
        if self.weight is None:
            return self
        xp, _ = place_of(self.weight)
        if xp.all(self.weight > 0):
            return self
        kept = xp.nonzero(self.weight > 0)[0]
        return Dataset(*(_take_rows(array, kept) for array in self))

    def on(self, backend: Backend) -> "Dataset":
        """With the vectors on the back end's device. The table stays, to be binned in pieces."""
        vectors = (None if vector is None else backend.asarray(vector) for vector in self[1:])
        return Dataset(self.table, *vectors)


def read_dataset(
    given: Arguments, names: Arguments, read_target: Callable[[Any, int, str], Array]
) -> tuple[Dataset, Schema]:
    if given.y is None:
        raise ValueError(f"fit requires {names.y} to be passed, but the target {names.y} is None")
    table, schema = read_table(given.X, names.X)
    if (n_rows := table.shape[0]) == 0:
        raise ValueError(f"{names.X} has no rows")
    target = read_target(given.y, n_rows, names.y)
    return Dataset(
        table, target, read_weights(given.sample_weight, n_rows, names.sample_weight)
    ), schema


def _take_rows(array: Array | None, rows: Array) -> Array | None:
    if array is None:
        return None
    xp, device = place_of(array)
    rows = move(rows, xp, device)
    return array[rows] if xp is np else xp.take(array, rows, axis=0)
