"""Predictions for a Dask collection, as another one with the same partitions."""

from collections.abc import Callable
from copy import copy
from importlib import import_module
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from gpuboost.dask.parts import by_rows, is_frame
from gpuboost.data.pieces import is_dask
from gpuboost.data.vectors import read_vector


def predict(estimator: Any, method: Callable[..., Any], X: Any, **named: Any) -> Any:
    """A frame gives a series or a frame with its index, and an array gives an array."""
    check_is_fitted(estimator, "forest_")
    X, model = by_rows(X, "X"), copy(estimator)  # which a later fit can't change
    if hasattr(model, "callbacks"):
        model.callbacks = None
    offsets = []
    if (offset := named.pop("offset", None)) is not None:
        offsets, named["offset"] = [_lined_up(offset, X)], np.zeros((0, model.forest_.n_outputs))
    # Given no rows, this checks the columns at once, and shows what the answers will be like.
    blank = method(model, X._meta if is_frame(X) else np.empty((0, *X.shape[1:])), **named)
    shared = dask.delayed(model, pure=False, traverse=False), method.__name__
    if is_frame(X):
        meta = _framed(blank, X._meta.index, model)
        options = {"meta": meta, "enforce_metadata": False, "align_dataframes": False}
        frames = [import_module("dask.dataframe").from_dask_array(each) for each in offsets]
        return X.map_partitions(_on_frame, *shared, *frames, **options)
    axes = "iab"[: blank.ndim]
    return da.blockwise(
        *(_on_rows, axes, X, "ij", shared[0], None, shared[1], None),
        *(item for each in offsets for item in (each, "ik"[: each.ndim])),
        new_axes=dict(zip(axes[1:], blank.shape[1:], strict=True)),
        concatenate=True,
        align_arrays=False,
        meta=blank,
    )


def _lined_up(offset: Any, X: Any) -> Any:
    """As an array in X's partitions, for which their lengths must be counted."""
    if not is_dask(offset):
        offset = da.from_array(read_vector(offset, len(offset), "offset", several=True))
    offset = by_rows(offset, "offset")
    offset = offset.to_dask_array(lengths=True) if is_frame(offset) else _counted(offset)
    lengths = tuple(X.map_partitions(len).compute()) if is_frame(X) else _counted(X).chunks[0]
    if offset.shape[0] != sum(lengths):
        raise ValueError(
            f"offset must have one value for each of the {sum(lengths)} rows, "
            f"but it has {offset.shape[0]}"
        )
    return offset.rechunk({0: lengths})


def _counted(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _on_rows(rows: Any, model: Any, method: str, offset: Any = None) -> Any:
    return getattr(model, method)(rows, **{} if offset is None else {"offset": offset})


def _on_frame(rows: Any, model: Any, *arguments: Any) -> Any:
    return _framed(_on_rows(rows, model, *arguments), rows.index, model)


def _framed(values: np.ndarray, index: Any, model: Any) -> Any:
    """Leaves by round and output take a column each, in that order."""
    if values.ndim == 1:
        are_words = values.dtype == object  # whose type pandas can't infer from no rows
        return pd.Series(values, index, pd.Series(model.classes_).dtype if are_words else None)
    return pd.DataFrame(values.reshape(len(values), np.prod(values.shape[1:])), index)
