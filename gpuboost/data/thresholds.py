"""Chooses each feature's bins: one per value where there are few, else weighted quantiles."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import CODES, BinEdges

GRID_POINTS = 2**11
"""A many-valued feature is summed up by this many quantiles, of which some become thresholds."""

# Their product with 2 * GRID_POINTS, and with each other, fits int64.
TOTAL_WEIGHT_BITS = 49
MAX_BLOCK_COLUMNS = 2**12


class Summary(NamedTuple):
    """Rising values and their weights: every distinct value, or those on the grid of quantiles."""

    values: np.ndarray
    weights: np.ndarray
    is_few: bool


def summarise_columns(
    xp: Namespace, device: object, columns: Array, weight: Array | None, max_bins: int
) -> list[Summary]:
    """`columns` is [features, rows], and `weight` is in whole numbers."""
    n_columns, n_rows = columns.shape
    is_missing = xp.isnan(columns)
    n_present = xp.full((n_columns, 1), n_rows, dtype=xp.int64, device=device)
    if has_missing := bool(xp.any(is_missing)):
        n_present = n_present - xp.count_nonzero(is_missing, axis=1, keepdims=True)
        columns = xp.where(is_missing, inf, columns)  # libraries sort NaN as they please

    odd_numbers = xp.arange(1, 2 * GRID_POINTS, 2, dtype=xp.int64, device=device)
    if weight is None:
        ordered, total = xp.sort(columns, axis=1, stable=False), n_present
        positions = total * odd_numbers // (2 * GRID_POINTS)
        before = xp.broadcast_to(xp.arange(n_rows, dtype=xp.int64, device=device), columns.shape)
    else:
        order = xp.argsort(columns, axis=1, stable=False)
        ordered = xp.take_along_axis(columns, order, axis=1)
        weights = xp.take_along_axis(xp.where(is_missing, 0, weight), order, axis=1)
        total = xp.sum(weights, axis=1, keepdims=True)
        running = xp.reshape(xp.cumulative_sum(xp.reshape(weights, (-1,))), weights.shape)
        earlier_columns = running[:, -1:] - total
        targets = earlier_columns + total * odd_numbers // (2 * GRID_POINTS)
        found = xp.searchsorted(
            xp.reshape(running, (-1,)), xp.reshape(targets, (-1,)), side="right"
        )
        positions, before = (
            xp.reshape(found, targets.shape) % n_rows,
            running - weights - earlier_columns,
        )
    grids = to_host(xp.take_along_axis(ordered, positions, axis=1))

    is_first = xp.ones((n_columns, 1), dtype=xp.bool, device=device)
    is_new = xp.concat([is_first, ordered[:, 1:] != ordered[:, :-1]], axis=1)
    if has_missing:
        is_new = is_new & (xp.arange(n_rows, device=device) < n_present)
    n_distinct = to_host(xp.count_nonzero(is_new, axis=1))
    # The grid won't do where one value takes up much of it: it would have no room for the others.
    reach = min(2 * GRID_POINTS // max_bins, GRID_POINTS // 16)
    is_listed = (n_distinct <= max_bins) | (grids[:, reach:] == grids[:, :-reach]).any(axis=1)
    values = starts = np.empty(0)
    if is_listed.any():
        is_new = is_new & xp.asarray(is_listed[:, None], device=device)
        values, starts = to_host(ordered[is_new]), to_host(before[is_new])

    summaries, stops = [], np.cumsum(n_distinct * is_listed)
    for grid, count, listed, stop, [end] in zip(
        grids, n_distinct, is_listed, stops, to_host(total), strict=True
    ):
        if listed:
            own = slice(stop - count, stop)
            summaries.append(
                Summary(values[own], np.diff(starts[own], append=end), count <= max_bins)
            )
        else:
            ends = np.append(np.flatnonzero(grid[1:] != grid[:-1]), GRID_POINTS - 1)
            summaries.append(Summary(grid[ends], np.diff(ends, prepend=-1), False))
    return summaries


def edges_from(summaries: list[Summary], max_bins: int) -> BinEdges:
    below, above = np.full((2, len(summaries), CODES), inf)
    expected = np.full((len(summaries), CODES), np.nan)
    n_codes = np.empty(len(summaries), np.int64)
    for feature, (values, weights, is_few) in enumerate(summaries):
        if is_few:
            values = values if len(values) else np.zeros(1)
            expected[feature, 1 : len(values) + 1] = values
            lows, highs = values[:-1], values[1:]
        else:
            lows, highs = _quantile_cuts(values.astype(np.float64), weights, max_bins)
        below[feature, : len(lows)], above[feature, : len(lows)] = lows, highs
        n_codes[feature] = len(lows) + 2
    return BinEdges(between(below, above), n_codes, expected)


def between(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The thresholds that part these pairs of float64 values."""
    # Halves can't overflow, and adding 0.0 makes -0.0 and 0.0 one threshold.
    middle = below / 2 + np.minimum(above, np.finfo(np.float64).max) / 2
    return np.where((below <= middle) & (middle < above), middle, below) + 0.0


def _quantile_cuts(values: np.ndarray, weights: np.ndarray, max_bins: int) -> tuple[Any, Any]:
    """The values below and above each cut.

    A value that would fill more than two bins gets one to itself, and the rest share the others.
    Its cuts hug it, since the sample need not hold its true neighbours.
    """
    is_heavy, light, n_shares = np.zeros(len(values), bool), weights.astype(np.float64), max_bins
    is_cut = is_heavy[1:]
    while n_shares > 2 and (is_more := light * n_shares > 2 * light.sum()).any():
        is_heavy = is_heavy | is_more
        is_cut, light = is_heavy[:-1] | is_heavy[1:], np.where(is_heavy, 0, light)
        n_shares = max_bins - int(np.count_nonzero(is_cut))
    running = np.cumsum(light)
    share = np.minimum(
        np.floor((running - light / 2) / max(running[-1], 1) * n_shares), n_shares - 1
    )
    cuts = np.flatnonzero(is_cut | (share[1:] > share[:-1]))
    lows, highs = values[cuts], values[cuts + 1]
    lows = np.where(is_heavy[cuts + 1] & ~is_heavy[cuts], np.nextafter(highs, -inf), lows)
    return lows, np.where(is_heavy[cuts] & ~is_heavy[cuts + 1], lows, highs)
