"""Keeps what would mislead a search out of it: copies of held-out rows, and wild targets."""

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.backend.collective import collective_of
from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.backend.random import derive_key, random_bits, top_bits
from gpuboost.backend.whole_arrays import on_host
from gpuboost.boosting.sampling import draw_folds
from gpuboost.data.dataset import Dataset
from gpuboost.data.pieces import Pieces
from gpuboost.data.table import column_of
from gpuboost.losses.averages import quantile_of, weighted_mean

HASHED_COLUMNS = 16
COUNTED_ROWS = 2**16
TAIL = 0.05
REACH = 3.0
"""A wild target is this many times the range between the two tails beyond one of them."""


def search_folds(backend: Backend, data: Dataset, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Copies, as from oversampling or a join, share one."""
    if data.queries is None:
        collective, bits = collective_of(backend), _hashed_rows(data.table, seed)
        is_counted = top_bits(bits, 31) % (1 + collective.sum(data.n_rows) // COUNTED_ROWS) == 0
        counted = np.stack([bits[is_counted], _hashed(bits, data.target_of(0))[is_counted]])
        if _are_copies(*np.hstack(collective.gather(counted))):
            return (bits % n_folds).astype(np.int32)
    return draw_folds(backend, data, n_folds, seed, "search")


def _are_copies(by_features: np.ndarray, with_target: np.ndarray) -> bool:
    """Repeats are real observations if their targets differ, or if few rows are distinct."""
    n_rows, n_distinct = len(by_features), len(np.unique(by_features))
    n_repeats, n_copies = n_rows - n_distinct, n_rows - len(np.unique(with_target))
    is_varied = n_distinct >= max(50, n_rows / 5)
    return is_varied and n_copies > max(0.02 * n_rows, 0.95 * n_repeats)


def _hashed_rows(table: Array, seed: int) -> np.ndarray:
    if isinstance(table, Pieces):
        return np.concatenate([np.empty(0, np.int64), *(_hashed_rows(p, seed) for p in table)])
    bits, n_columns = np.full(table.shape[0], derive_key(seed, "copies")), table.shape[1]
    for column in range(0, n_columns, -(-n_columns // HASHED_COLUMNS)):
        bits = _hashed(bits, column_of(table, column))
    return bits


def _hashed(bits: np.ndarray, values: Array) -> np.ndarray:
    values = to_host(values).astype(np.float64) + 0.0  # or -0.0 would differ from 0.0
    return on_host.run(random_bits, bits, np.where(values == values, values.view(np.int64), -1))


def tame_ranges(backend: Backend, data: Dataset) -> list[tuple[Array, Array]]:
    """For each target, the tails' edges, to be handed to `tamed`."""
    return [
        (quantile_of(backend, y, None, TAIL, False), quantile_of(backend, y, None, 1 - TAIL, False))
        for y in data.targets
    ]


def tamed(backend: Backend, data: Dataset, ranges: list[tuple[Array, Array]]) -> Dataset:
    """Or one wild row would decide for all, and hide what can be learnt of the others."""
    pairs = zip(data.targets, ranges, strict=True)
    return data._replace(targets=tuple(backend.apply(_clip, y, *ends) for y, ends in pairs))


def is_dominated(backend: Backend, data: Dataset, ranges: list[tuple[Array, Array]]) -> bool:
    """Whether what `tamed` cuts off far outweighs the spread of the other rows."""
    pairs = zip(data.targets, ranges, strict=True)
    return any(weighted_mean(backend, None, _excess, y, *ends) > 0 for y, ends in pairs)


def _excess(xp: Namespace, y: Array, low: Array, high: Array) -> Array:
    return xp.square(y - _clip(xp, y, low, high)) - xp.square(high - low)


def _clip(xp: Namespace, y: Array, low: Array, high: Array) -> Array:
    reach = REACH * (high - low)
    return xp.where(reach > 0, xp.clip(y, low - reach, high + reach), y)
