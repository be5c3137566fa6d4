"""With no cluster, a table's partitions are computed one at a time, whenever they are needed."""

from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import get_pyarrow

from gpuboost.backend.collective import ALONE
from gpuboost.dask.parts import cut, is_frame, joined, refuse_shuffled
from gpuboost.data.dataset import Arguments
from gpuboost.data.pieces import Partitions, is_dask


def streamed(given: Arguments, names: Arguments) -> Arguments:
    """The vectors are computed now."""
    if is_dask(given.X):
        loaders = (partial(_compute, each) for each in _partitions(given.X, names.X))
        given = given._replace(X=Partitions(dict(enumerate(loaders)), ALONE))
    return Arguments._make(map(_computed, given, names))


def _computed(vector: Any, argument: str) -> Any:
    if not is_dask(vector):
        return vector
    # A copy, since a view would keep the whole of a frame's partition.
    return joined([cut(_compute(each)).copy() for each in _partitions(vector, argument)])


def _compute(partition: Any) -> Any:
    """On this thread, and with Arrow's spare memory given back, so that what is freed is reused."""
    computed = partition.compute(scheduler="synchronous")
    if pa := get_pyarrow():
        pa.default_memory_pool().release_unused()
    return computed


def _partitions(collection: Any, argument: str) -> list[Any]:
    if not is_frame(collection):
        return np.ravel(collection.to_delayed()).tolist()
    steps = collection.optimize(fuse=False).expr.walk()
    if any(type(step).__name__.endswith("Shuffle") for step in steps):
        refuse_shuffled(argument)
    return collection.to_delayed()
