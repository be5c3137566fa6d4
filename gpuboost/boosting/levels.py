"""Turns each categorical column into a few features: how common a level is, and its statistics.

A level's statistic is the Newton step -G/(H + prior) that its rows would take from the constant
model, so it suits any loss, weights and offset. It is cross-fitted: a training row gets the
statistic of the rows outside its own fold, and only rows to predict get that of all.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.backend.fixed_point import row_bits, scale_for, to_wide
from gpuboost.backend.operands import Array, Max, Namespace, identity
from gpuboost.backend.protocol import Backend
from gpuboost.boosting.sampling import draw_folds
from gpuboost.data.dataset import Dataset
from gpuboost.data.features import NO_LEVEL, Features, levels_in
from gpuboost.losses.base import Loss, shifted

FOLDS = 5
PRIOR_ROWS = 3
"""A statistic is shrunk as if its level had this many more rows, of no gradient."""
MAX_FLAGS = 4
"""Up to this many levels, each has a flag, and there are no statistics."""
MAX_DISTINCT_RANKS = 16
"""Up to this many levels, even those of equal size get different ranks."""
MAX_STATISTICS = 16
"""With more outputs than this, those of the largest hessians have one."""


class Encoded(NamedTuple):
    features: Features
    table: Array
    """The training rows' features, cross-fitted."""
    usable: np.ndarray
    """The features that new trees may split on."""


class _Lookup(NamedTuple):
    column: int
    by_level: np.ndarray
    for_training: np.ndarray
    place: np.ndarray
    """Each training row's place in `for_training`."""


def encode_levels(
    backend: Backend,
    data: Dataset,
    loss: Loss,
    baseline: list[float],
    categorical: list[int],
    seed: int,
    earlier: Features | None = None,
) -> Encoded:
    """The features of an `earlier` fit keep their numbers."""
    numeric = np.setdiff1d(np.arange(data.table.shape[1]), categorical).astype(np.int32)
    if not categorical:
        return Encoded(Features(numeric), data.table, numeric)
    new = list(_learn(backend, data, loss, baseline, categorical, seed))
    old = [] if earlier is None else _carried_over(earlier, data.table, new)
    columns, by_level, for_training, indices = zip(*old, *new, strict=True)
    features = Features(np.append(numeric, columns).astype(np.int32), by_level)
    table = features.beside_numbers(data.table, for_training, list(indices))
    # An old statistic may have been learnt from these very rows.
    usable = np.delete(np.arange(table.shape[1]), len(numeric) + np.arange(len(old)))
    return Encoded(features, table, usable.astype(np.int32))


def _carried_over(earlier: Features, table: Array, new: list[_Lookup]) -> list[_Lookup]:
    """The earlier lookups, but for the last ones if the same rows have given them again."""
    old = list(zip(earlier.column[earlier.n_numeric :].tolist(), earlier.lookups, strict=True))
    if [(c, v.tobytes()) for c, v in old[-len(new) :]] == [(c, v.tobytes()) for c, v, *_ in new]:
        old = old[: -len(new)]
    return [_Lookup(column, values, values, levels_in(table, column)) for column, values in old]


def _learn(
    backend: Backend,
    data: Dataset,
    loss: Loss,
    baseline: list[float],
    categorical: list[int],
    seed: int,
) -> Iterator[_Lookup]:
    folds = draw_folds(data, FOLDS, seed, "levels")
    derivatives = cache(partial(_whole_derivatives, backend, data, loss, baseline))
    for column in categorical:
        cell, n_levels = _cells(levels_in(data.table, column), folds)
        totals = partial(_totals, backend, backend.asarray(cell), n_levels)
        [rows] = totals(_presence, data.target_of(0), data.weight)
        n_rows, rows[-1] = int(rows.sum()), 0  # missing values stay missing
        for by_level in _without_target(rows.sum(axis=1)):
            yield _Lookup(column, by_level, by_level.repeat(FOLDS), cell)
        if np.count_nonzero(rows.any(axis=1)) <= MAX_FLAGS or not _outside(rows)[rows > 0].any():
            continue
        for pair in derivatives():
            g, h = totals(identity, pair)
            prior = max(1.0, PRIOR_ROWS * int(h.sum()) / n_rows)
            by_level = _step(g.sum(axis=1), h.sum(axis=1) + prior, rows.sum(axis=1))
            by_cell = _step(_outside(g), _outside(h) + prior, _outside(rows))
            yield _Lookup(column, by_level, by_cell.ravel(), cell)


def _cells(level: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, int]:
    """Each row's int32 place in a table [level, fold], whose last level is for missing values."""
    n_levels = int(level.max(where=level < NO_LEVEL, initial=-1)) + 2
    return np.minimum(level, n_levels - 1).astype(np.int32) * FOLDS + folds, n_levels


def _totals(backend: Backend, cell: Array, n_levels: int, *formula: Any) -> list[np.ndarray]:
    sums = backend.sum_by(cell, n_levels * FOLDS, *formula)
    return [np.array(to_host(each)).reshape(n_levels, FOLDS) for each in sums]


def _outside(by_fold: np.ndarray) -> np.ndarray:
    return by_fold.sum(axis=1, keepdims=True) - by_fold


def _step(g: np.ndarray, h: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
    return np.where(n_rows > 0, -g / h, np.nan).astype(np.float32)


def _without_target(rows: np.ndarray) -> list[np.ndarray]:
    """A flag for each level if there are very few, and otherwise the levels' ranks by size.

    Sizes count rows and not weights, which may follow the target, as under `class_weight`.
    """
    known = np.flatnonzero(rows)
    if len(known) <= MAX_FLAGS:
        values = np.eye(len(known)) if len(known) > 2 else [np.arange(len(known))]
    elif len(known) <= MAX_DISTINCT_RANKS:
        values = [np.argsort(np.argsort(rows[known], kind="stable"))]
    else:  # a row that is alone in its level stands for the rows of levels never seen
        known = np.flatnonzero(rows > 1)
        values = [np.unique(rows[known], return_inverse=True)[1]]
    lookups = np.full((len(values), len(rows)), np.nan, np.float32)
    lookups[:, known] = values
    return list(lookups)


def _whole_derivatives(
    backend: Backend, data: Dataset, loss: Loss, baseline: list[float]
) -> list[tuple[Array, Array]]:
    """By output, the rows' weighted gradients and hessians under the constant model, as int64."""
    xp, found = backend.xp, []
    zeros = xp.zeros(data.n_rows, dtype=xp.float64, device=backend.device)
    scores = [shifted(zeros + constant, data.offset_of(k)) for k, constant in enumerate(baseline)]
    for operands in loss.operands(backend, data, scores):
        pair = backend.apply(loss.derivatives, *operands)
        pair, largest = backend.apply(_weighted, pair, data.weight)
        whole = backend.apply(_whole, pair, largest, row_bits(data.n_rows))
        found.append((-float(to_host(largest[1])), whole))
        found = sorted(found, key=lambda entry: entry[0])[:MAX_STATISTICS]
    return [whole for _, whole in found]


def _presence(xp: Namespace, target: Array, weight: Array | None) -> tuple[Array]:
    """Held-out rows have no weight, and don't count."""
    return (xp.astype(target == target if weight is None else weight > 0, xp.int64),)


def _weighted(xp: Namespace, pair: Any, weight: Array | None) -> tuple[Any, Any]:
    pair = pair if weight is None else tuple(value * weight for value in pair)
    return pair, tuple(map(Max, pair))


def _whole(xp: Namespace, pair: Any, largest: Any, bits: Array) -> tuple[Array, ...]:
    scales = (scale_for(xp, each, bits) for each in largest)
    return tuple(to_wide(xp, *each) for each in zip(pair, scales, strict=True))
