"""The partitions of Dask collections, and how those of a table's vectors line up with them."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.data.pieces import spans


def is_frame(collection: Any) -> bool:
    """Or a series, or an index."""
    return hasattr(collection, "divisions")


def by_rows(collection: Any, argument: str) -> Any:
    """The collection, with whole rows in each partition."""
    if is_frame(collection):
        return collection
    if not hasattr(collection, "chunks") or collection.ndim not in (1, 2):
        raise TypeError(f"{argument} must be a Dask frame, series, or array of 1 or 2 dimensions")
    return collection.rechunk({1: -1}) if collection.numblocks[1:] > (1,) else collection


def refuse_shuffled(argument: str) -> NoReturn:
    raise ValueError(
        f"{argument} comes from a shuffle, as after a merge or a sort, so its rows may come in "
        "another order each time that they are read. Write it to Parquet, or persist it, first"
    )


def count_rows(partition: Any) -> int:
    return partition.shape[0]


def overlaps(lengths: Sequence[int], rows: slice) -> list[tuple[int, slice]]:
    """The partitions of these lengths that hold some of the `rows`, and which of their own."""
    return [
        (number, slice(max(rows.start, span.start) - span.start, rows.stop - span.start))
        for number, span in enumerate(spans(lengths))
        if max(rows.start, span.start) < min(rows.stop, span.stop)
    ]


def cut(partition: Any, rows: slice = slice(None)) -> np.ndarray:
    """Of a vector's partition."""
    return to_host(partition)[rows]


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """An empty partition may be of any type, so it has no say in the result's."""
    return np.concatenate([part for part in parts if len(part)] or parts[:1])
