"""Matches a column's levels, by value, with those that a model knows."""

from itertools import repeat

import numpy as np

from gpuboost.data.columns import EXACT_IN_FLOAT64, Categories, plain_numbers
from gpuboost.data.schema import Schema

EXACT_IN_FLOAT32 = 2**24


def level_indices(
    column: Categories, schema: Schema, position: int, learns: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into the levels as a float, and those levels. New ones are learnt or NaN."""
    given, known = column.levels, schema.levels.get(position, column.levels[:0])
    if len(known):
        _check_not_rounded(given, known)
        find = schema.index_of_levels(position).get
        indices = np.fromiter(map(find, given.tolist(), repeat(np.nan)), np.float64, len(given))
    else:
        indices = np.full(len(given), np.nan)
    if learns and (is_new := np.isnan(indices)).any():
        indices[is_new] = np.arange(len(known), len(known) + np.count_nonzero(is_new))
        known = _joined(known, given[is_new])
    dtype = np.float32 if len(known) <= EXACT_IN_FLOAT32 else np.float64
    return np.append(indices, np.nan).astype(dtype).take(column.codes), known


def _joined(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    if not len(known):
        return new
    if known.dtype == new.dtype:
        return np.concatenate([known, new])
    return plain_numbers(np.concatenate([known, new], dtype=object))


def _check_not_rounded(given: np.ndarray, known: np.ndarray) -> None:
    """One blank turns a column of ids into floats, and a large id may then pass for another."""
    floats, ids = (given, known) if given.dtype.kind == "f" else (known, given)
    if floats.dtype.kind != "f" or ids.dtype.kind not in "iu":
        return
    if large := set(floats[np.abs(floats) >= EXACT_IN_FLOAT64].tolist()):
        for each in ids.tolist():
            if float(each) != each and float(each) in large:
                raise ValueError(
                    f"has, or had at fit, floats that are too coarse to tell the id {each} from "
                    "its neighbours. Keep ids as integers, nullable if need be, or as text"
                )
