"""The one way that features come in: for fit, validation and predict alike."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array

from gpuboost.backend.arrays import is_foreign, place_of
from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import MAX_ROWS


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on. `names` is None if they came as an array."""

    n_features: int
    names: tuple[Any, ...] | None

    def position(self, column: Any, parameter: str) -> int:
        """Of a column given by name or by position. Where names are numbers, only they count."""
        is_name = isinstance(column, Hashable) and not isinstance(column, bool)
        if self.names is not None and is_name and column in self.names:
            return self.names.index(column)
        is_number = isinstance(column, Integral) and not isinstance(column, bool)
        names_are_numbers = any(isinstance(name, Integral) for name in self.names or ())
        if is_number and not names_are_numbers and 0 <= int(column) < self.n_features:
            return int(column)
        has = f"{self.n_features} columns" if self.names is None else _listed(list(self.names))
        raise ValueError(f"{parameter} names the column {column!r}, but X has {has}")

    def check(self, other: "Schema", argument: str, owner: str) -> None:
        if self.names is not None and other.names is not None and self.names != other.names:
            raise ValueError(f"{argument} {_difference(self.names, other.names)}")
        if other.n_features != self.n_features:
            raise ValueError(
                f"{argument} has {other.n_features} features, "
                f"but {owner} is expecting {self.n_features} features as input"
            )


def read_table(X: Any, argument: str = "X") -> tuple[Array, Schema]:
    """`X` as a float32 or float64 matrix with NaN for missing, uncopied if it is one already."""
    names = _column_names(X, argument)
    if isinstance(X, pd.DataFrame):
        table = _read_pandas(X, argument)
    else:
        table = X if is_foreign(X) else _read_host_array(X, argument)
    if table.ndim != 2:
        raise ValueError(
            f"{argument} must be 2-D (rows, features), but its shape is {table.shape}. Reshape "
            "your data: reshape(-1, 1) for a single feature, or reshape(1, -1) for a single row"
        )
    if table.shape[1] == 0:
        raise ValueError(
            f"{argument} has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    if table.shape[0] > MAX_ROWS:
        raise ValueError(f"{argument} has {table.shape[0]:,} rows; the limit is {MAX_ROWS:,}")
    xp, _ = place_of(table)
    if not xp.isdtype(table.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{argument} must hold real numbers, not {table.dtype}")
    if table.dtype not in (xp.float32, xp.float64):
        table = xp.astype(table, _float_for(xp, table.dtype))
    return table, Schema(table.shape[1], names)


def _float_for(xp: Namespace, dtype: Any) -> Any:
    """The smaller float that rounds no value of this dtype."""
    if xp.isdtype(dtype, "real floating"):
        return xp.float32 if xp.finfo(dtype).bits <= 32 else xp.float64
    return xp.float32 if dtype == xp.bool or xp.iinfo(dtype).bits <= 16 else xp.float64


def _read_pandas(frame: pd.DataFrame, argument: str) -> np.ndarray:
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind not in "biuf":
            # pandas keeps numbers or booleans as objects if there is a None among them.
            column, frame = frame.iloc[:, position], frame.copy(deep=False)
            if dtype != np.dtype(object) or not all(isinstance(v, Real) for v in column.dropna()):
                raise TypeError(f"column {name!r} of {argument} must hold numbers, not {dtype}")
            frame.isetitem(position, column.astype("Float64"))
    dtypes = frame.dtypes
    plain = {getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes}
    dtype = np.result_type(np.float32, *(_float_for(np, dtype) for dtype in plain))
    return frame.astype(dtype).to_numpy()


def _read_host_array(X: Any, argument: str) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(np.float64), np.nan)
    if type(X) is np.ndarray and X.dtype.kind in "biufmM":
        return X
    try:
        X = X if issparse(X) else np.asarray(X)
        if X.dtype.kind in "OUS" and any(isinstance(value, str | bytes) for value in X.flat):
            raise ValueError("it holds text")
        return check_array(
            X,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=0,
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"{argument} must be a dense table of numbers: {error}") from None


def _column_names(X: Any, argument: str) -> tuple[Any, ...] | None:
    if not hasattr(X, "columns"):
        return None
    names = tuple(X.column_names if hasattr(type(X), "column_names") else X.columns)
    if doubled := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{argument} has more than one column named {_listed(doubled)}")
    return names


def _difference(fitted: tuple[Any, ...], given: tuple[Any, ...]) -> str:
    fitted_set, given_set = set(fitted), set(given)
    problems = []
    if missing := [name for name in fitted if name not in given_set]:
        problems.append(f"lacks the columns {_listed(missing)}")
    if unseen := [name for name in given if name not in fitted_set]:
        problems.append(f"has columns that the model was not fitted on: {_listed(unseen)}")
    if problems:
        return ", and ".join(problems)
    moved = [name for name, was in zip(given, fitted, strict=True) if name != was]
    return f"has its columns in another order than at fit: {_listed(moved)} have moved"


def _listed(names: list[Any], most: int = 10) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
