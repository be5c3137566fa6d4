"""Chooses each feature's bins: one per value where there are few, else weighted quantiles."""

from math import inf
from typing import NamedTuple

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.backend.fixed_point import to_whole_weights
from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import CODES, Backend, BinEdges, Bins
from gpuboost.backend.random import derive_key, random_bits
from gpuboost.backend.whole_arrays import on_host

SAMPLE_ROWS = 2**16
GRID_POINTS = 2**11
"""A many-valued feature is summed up by this many quantiles, of which some become thresholds."""

# Their product with 2 * GRID_POINTS, and with each other, fits int64.
TOTAL_WEIGHT_BITS = 49
MAX_BLOCK_COLUMNS = 2**12


class _Summary(NamedTuple):
    values: np.ndarray
    """Every distinct value if `is_complete`, and otherwise the grid of quantiles."""
    is_complete: bool


def bin_table(
    backend: Backend, table: Array, weight: Array | None, max_bins: int, seed: int
) -> tuple[Bins, BinEdges]:
    n_rows, n_features = table.shape
    sample = _sample_rows(n_rows, seed)
    width = min(backend.columns_per_block(min(n_rows, SAMPLE_ROWS)), MAX_BLOCK_COLUMNS)
    blocks = [range(n_features)[start : start + width] for start in range(0, n_features, width)]
    summaries = _summarise(backend, table, weight, sample, blocks, max_bins)
    edges = _edges(summaries, max_bins)
    bins, surprised = backend.encode(table, edges)

    # The sample can miss a rare value, such as a flag that is set on 50 rows in millions.
    if features := np.flatnonzero(surprised).tolist():
        del bins
        blocks = [range(feature, feature + 1) for feature in features]
        again = _summarise(backend, table, weight, None, blocks, max_bins)
        for feature, summary in zip(features, again, strict=True):
            summaries[feature] = summary
        edges = _edges(summaries, max_bins)
        bins, _ = backend.encode(table, edges)
    return bins, edges


def _sample_rows(n_rows: int, seed: int) -> np.ndarray | None:
    """One row at random from each of SAMPLE_ROWS equal stretches, or None for all rows."""
    if n_rows <= SAMPLE_ROWS:
        return None
    bounds = np.arange(SAMPLE_ROWS + 1) * n_rows // SAMPLE_ROWS
    bits = on_host.run(random_bits, derive_key(seed, "bins"), bounds[:-1])
    return bounds[:-1] + (bits >> 1).astype(np.int64) % np.diff(bounds)


def _summarise(
    backend: Backend,
    table: Array,
    weight: Array | None,
    rows: np.ndarray | None,
    blocks: list[range],
    max_bins: int,
) -> list[_Summary]:
    xp = backend.xp
    if weight is not None:
        weight = weight if rows is None else xp.take(weight, backend.asarray(rows))
        weight = to_whole_weights(backend, weight, TOTAL_WEIGHT_BITS)

    def summarise_block(features: range) -> list[_Summary]:
        columns = backend.columns(table, rows, features)
        return _summarise_columns(xp, backend.device, columns, weight, max_bins)

    return [summary for block in backend.map(summarise_block, blocks) for summary in block]


def _summarise_columns(
    xp: Namespace, device: object, columns: Array, weight: Array | None, max_bins: int
) -> list[_Summary]:
    """`columns` is [features, rows], and `weight` is in whole numbers."""
    n_columns, n_rows = columns.shape
    is_missing = xp.isnan(columns)
    n_present = xp.full((n_columns, 1), n_rows, dtype=xp.int64, device=device)
    if has_missing := bool(xp.any(is_missing)):
        n_present = n_present - xp.count_nonzero(is_missing, axis=1, keepdims=True)
        columns = xp.where(is_missing, inf, columns)  # libraries sort NaN as they please

    odd_numbers = xp.arange(1, 2 * GRID_POINTS, 2, dtype=xp.int64, device=device)
    if weight is None:
        ordered = xp.sort(columns, axis=1, stable=False)
        positions = n_present * odd_numbers // (2 * GRID_POINTS)
    else:
        order = xp.argsort(columns, axis=1, stable=False)
        ordered = xp.take_along_axis(columns, order, axis=1)
        weights = xp.take_along_axis(xp.where(is_missing, 0, weight), order, axis=1)
        total = xp.sum(weights, axis=1, keepdims=True)
        positions = _first_above(xp, weights, total, total * odd_numbers // (2 * GRID_POINTS))
    grid = to_host(xp.take_along_axis(ordered, positions, axis=1))

    is_first = xp.ones((n_columns, 1), dtype=xp.bool, device=device)
    is_new = xp.concat([is_first, ordered[:, 1:] != ordered[:, :-1]], axis=1)
    if has_missing:
        is_new = is_new & (xp.arange(n_rows, device=device) < n_present)
    n_distinct = xp.count_nonzero(is_new, axis=1)
    is_few = n_distinct <= max_bins
    few_values = to_host(ordered[is_new & is_few[:, None]])
    counts = to_host(n_distinct)
    pieces = np.split(few_values, np.cumsum(np.where(counts <= max_bins, counts, 0))[:-1])
    return [
        _Summary(distinct, True) if count <= max_bins else _Summary(quantiles, False)
        for count, distinct, quantiles in zip(counts, pieces, grid, strict=True)
    ]


def _first_above(xp: Namespace, weights: Array, total: Array, targets: Array) -> Array:
    """By column, where the running weight first exceeds each target: one search for them all."""
    before = xp.cumulative_sum(total, axis=0) - total
    running = xp.cumulative_sum(xp.reshape(weights, (-1,)))
    found = xp.searchsorted(running, xp.reshape(targets + before, (-1,)), side="right")
    return xp.reshape(found, targets.shape) % weights.shape[1]


def _edges(summaries: list[_Summary], max_bins: int) -> BinEdges:
    below, above = np.full((2, len(summaries), CODES), inf)
    expected = np.full((len(summaries), CODES), np.nan)
    n_codes = np.empty(len(summaries), np.int64)
    for feature, (values, is_complete) in enumerate(summaries):
        if is_complete:
            values = values if len(values) else np.zeros(1)
            expected[feature, 1 : len(values) + 1] = values
            cuts = np.arange(len(values) - 1)
        else:
            cuts = _quantile_cuts(values, max_bins)
        below[feature, : len(cuts)], above[feature, : len(cuts)] = values[cuts], values[cuts + 1]
        n_codes[feature] = len(cuts) + 2
    # Halves can't overflow, and adding 0.0 makes -0.0 and 0.0 one threshold.
    middle = below / 2 + np.minimum(above, np.finfo(np.float64).max) / 2
    thresholds = np.where((below <= middle) & (middle < above), middle, below) + 0.0
    return BinEdges(thresholds, n_codes, expected)


def _quantile_cuts(grid: np.ndarray, max_bins: int) -> np.ndarray:
    """The positions in `grid` to cut after.

    A value that would fill more than two bins gets one to itself and the rest share the others,
    or a column of mostly zeros would have next to no bins for its other values.
    """
    ends = np.append(np.flatnonzero(grid[1:] != grid[:-1]), len(grid) - 1)
    if len(ends) <= max_bins:
        return ends[:-1]
    counts = np.diff(ends, prepend=-1)
    is_heavy = counts * max_bins > 2 * len(grid)
    is_cut = is_heavy[:-1] | is_heavy[1:]
    n_shares = max_bins - np.count_nonzero(is_cut)
    running = np.cumsum(np.where(is_heavy, 0, counts))
    share = (running - counts * ~is_heavy / 2) * n_shares // running[-1]
    return ends[:-1][is_cut | (np.diff(np.minimum(share, n_shares - 1)) > 0)]
