"""With no cluster, a table's partitions are computed one at a time, whenever they are needed."""

from typing import Any

import numpy as np

from gpuboost.backend.collective import ALONE
from gpuboost.dask.parts import cut, is_frame, joined
from gpuboost.data.dataset import Arguments
from gpuboost.data.pieces import Partitions, is_dask


def streamed(given: Arguments, names: Arguments) -> Arguments:
    """The vectors are computed now."""
    if is_dask(given.X):
        loaders = (each.compute for each in _partitions(given.X, names.X))
        given = given._replace(X=Partitions(dict(enumerate(loaders)), ALONE))
    return Arguments._make(map(_computed, given, names))


def _computed(vector: Any, argument: str) -> Any:
    if not is_dask(vector):
        return vector
    # A copy, since a view would keep the whole of a frame's partition.
    return joined([cut(each.compute()).copy() for each in _partitions(vector, argument)])


def _partitions(collection: Any, argument: str) -> list[Any]:
    if not is_frame(collection):
        return np.ravel(collection.to_delayed()).tolist()
    steps = collection.optimize(fuse=False).expr.walk()
    if any(type(step).__name__.endswith("Shuffle") for step in steps):
        raise ValueError(
            f"{argument} comes from a shuffle, as after a merge or a sort, so its rows may come in "
            "another order each time that they are read. Write it to Parquet, or persist it, first"
        )
    return collection.to_delayed()
