"""Targets, labels and weights: one value per row, checked on the device that holds them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from gpuboost.backend.arrays import is_foreign, move, place_of, to_host
from gpuboost.backend.collective import Collective
from gpuboost.backend.operands import Array

MAX_MAGNITUDE = 1e100
"""Beyond this, a weighted square could overflow."""

MAX_CLASSES = 10_000


def require(holds: Array, values: Array, argument: str, rule: str) -> None:
    """Raise, naming the first row for which `holds` is false."""
    xp, _ = place_of(holds)
    if not xp.all(holds):
        first = int(xp.argmin(xp.astype(holds, xp.uint8)))
        row = first // (holds.shape[1] if holds.ndim == 2 else 1)
        [value] = to_host(xp.reshape(values, (-1,))[first : first + 1]).tolist()
        shown = "NaN" if isinstance(value, float) and value != value else repr(value)
        raise ValueError(f"{argument} {rule}, but row {row} is {shown}")


def read_vector(values: Any, n_rows: int, argument: str, several: bool = False) -> Array:
    """With `several`, it may also be a matrix of more than one column."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()  # with None for masked values
    vector = values if is_foreign(values) else np.asarray(values)
    if isinstance(vector, np.ndarray) and not vector.dtype.isnative:
        vector = vector.astype(vector.dtype.newbyteorder("="))
    if isinstance(values, list | tuple) and vector.dtype.kind == "U":
        vector = np.array(values, dtype=object)  # or a NaN among words would become the word "nan"
    if vector.ndim == 2 and vector.shape[1] == 1:
        if not several:
            message = f"A column-vector {argument} was passed when a 1d array was expected"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        vector = vector[:, 0]
    if vector.ndim not in (1, 1 + several) or vector.shape[0] != n_rows or 0 in vector.shape[1:]:
        raise ValueError(
            f"{argument} must have one value for each of the {n_rows} rows, "
            f"but its shape is {tuple(vector.shape)}"
        )
    return vector


def read_numbers(values: Any, n_rows: int, argument: str, several: bool = False) -> Array:
    """Finite numbers, as float64."""
    vector = read_vector(values, n_rows, argument, several)
    xp, _ = place_of(vector)
    if xp is np and vector.dtype.kind in "OUT":
        given = vector
        vector = pd.to_numeric(given.astype(object).ravel(), errors="coerce").reshape(given.shape)
        require(~np.isnan(vector), given, argument, "must hold numbers")
    if not xp.isdtype(vector.dtype, ("bool", "integral", "real floating")):
        raise ValueError(f"{argument} must hold real numbers, not {vector.dtype}")
    vector = xp.astype(vector, xp.float64, copy=False)
    rule = f"must be finite, and within ±{MAX_MAGNITUDE:g}"
    require((vector <= MAX_MAGNITUDE) & (vector >= -MAX_MAGNITUDE), vector, argument, rule)
    return vector


def read_weights(values: Any, n_rows: int, argument: str, collective: Collective) -> Array | None:
    if values is None:
        return None
    weights = read_numbers(values, n_rows, argument)
    require(weights >= 0, weights, argument, "must not be negative")
    if not collective.max(bool(place_of(weights)[0].any(weights > 0))):
        raise ValueError(f"{argument} is all zero: at least one weight must be positive")
    return weights


def read_labels(values: Any, n_rows: int, argument: str) -> Array:
    """A vector of class labels: words, booleans or whole numbers, with none missing."""
    labels = read_vector(values, n_rows, argument)
    xp, _ = place_of(labels)
    if xp is np and labels.dtype.kind in "OT":
        labels = labels.astype(object, copy=False)
        require(~pd.isna(labels), labels, argument, "must not have missing labels")
        if (kind := pd.api.types.infer_dtype(labels)) not in ("string", "bytes"):
            if kind in ("mixed", "mixed-integer"):
                raise ValueError(f"{argument} mixes labels of different types")
            labels = np.array(labels.tolist())
    if xp.isdtype(labels.dtype, "complex floating"):
        raise ValueError(f"{argument} must hold class labels, not {labels.dtype}")
    if xp.isdtype(labels.dtype, "real floating"):
        require(xp.isfinite(labels), labels, argument, "must be finite")
        rule = "must hold class labels (for a continuous target, use a regressor)"
        require(labels == xp.round(labels), labels, f"Unknown label type: {argument}", rule)
    return labels


def find_classes(labels: Array, argument: str, collective: Collective) -> np.ndarray:
    """The distinct labels, sorted."""
    xp, _ = place_of(labels)
    distinct = pd.unique(labels) if xp is np and labels.dtype.kind in "Oiu" else None
    classes = np.sort(to_host(xp.unique_values(labels)) if distinct is None else distinct)
    n_rows = collective.sum(labels.shape[0])
    if len(classes) <= MAX_CLASSES:  # or they might be too many to send
        found = [each for each in collective.gather(classes) if len(each)]
        if len({each.dtype.kind in "biuf" for each in found}) > 1:
            raise ValueError(f"{argument} mixes labels of different types")
        classes = np.unique(np.concatenate(found))
    if len(classes) > min(MAX_CLASSES, max(100, n_rows // 2)):
        raise ValueError(
            f"{argument} has {len(classes):,} distinct values in {n_rows:,} rows, so it looks "
            "continuous or like an id; use a regressor. A classifier takes up to 100 classes, or "
            f"up to {MAX_CLASSES:,} with two rows a class on average"
        )
    return classes


def encode_labels(
    labels: Array, classes: np.ndarray, argument: str, excused: Array | None
) -> Array:
    """Each label's position in `classes`. Rows flagged in `excused` may have any label."""
    xp, device = place_of(labels)
    if classes.dtype.kind in "iuf" and labels.dtype == getattr(xp, classes.dtype.name):
        known = xp.asarray(classes, device=device)
        codes = xp.searchsorted(known[: len(classes) - 1], labels)
        found = xp.take(known, codes) == labels
    else:
        xp, labels = np, to_host(labels)
        rows_label, distinct = pd.factorize(
            labels if labels.dtype == bool else labels.astype(object)
        )
        position = {label: index for index, label in enumerate(classes.astype(object))}
        codes = np.array([position.get(label, -1) for label in distinct], int)[rows_label]
        found = codes >= 0
    if excused is not None:
        found, codes = found | move(excused, *place_of(found)), xp.where(found, codes, 0)
    require(found, labels, argument, "must hold only labels that the training rows have")
    return xp.astype(codes, xp.uint8 if len(classes) <= 256 else xp.int32)
