"""Turns a table into bins."""

import numpy as np
from scipy.sparse import csc_array, issparse

from gpuboost.backend.arrays import to_host
from gpuboost.backend.fixed_point import to_whole_weights
from gpuboost.backend.operands import Array
from gpuboost.backend.protocol import Backend, BinEdges, Bins
from gpuboost.backend.random import derive_key, random_bits, top_bits
from gpuboost.backend.whole_arrays import on_host
from gpuboost.data.sparse_bins import SparseEdges, encode_sparse, sparse_edges
from gpuboost.data.thresholds import (
    MAX_BLOCK_COLUMNS,
    TOTAL_WEIGHT_BITS,
    Summary,
    edges_from,
    summarise_columns,
)

SAMPLE_ROWS = 2**16

Edges = BinEdges | SparseEdges


def bin_table(
    backend: Backend, table: Array, weight: Array | None, max_bins: int, seed: int
) -> tuple[Bins, Edges]:
    """A row of weight 0 has no say in quantiles, but its value counts among a feature's few."""
    n_rows, n_features = table.shape
    sample = _sample_rows(n_rows, seed)
    if issparse(table):
        table = table.tocsc()
        weights = [_whole_weights(backend, weight, rows) for rows in (sample, None)]
        found = sparse_edges(backend, table, sample, weights, max_bins)
        return encode_sparse(backend, table, found), found

    width = min(backend.columns_per_block(min(n_rows, SAMPLE_ROWS)), MAX_BLOCK_COLUMNS)
    blocks = [range(n_features)[start : start + width] for start in range(0, n_features, width)]
    summaries = _summarise(backend, table, weight, sample, blocks, max_bins)
    edges = edges_from(summaries, max_bins)
    bins, surprised = backend.encode(table, edges)

    # The sample can miss a rare value, such as a flag that is set on 50 rows in millions.
    if features := np.flatnonzero(surprised).tolist():
        del bins
        blocks = [range(feature, feature + 1) for feature in features]
        again = _summarise(backend, table, weight, None, blocks, max_bins)
        for feature, summary in zip(features, again, strict=True):
            summaries[feature] = summary
        edges = edges_from(summaries, max_bins)
        bins, _ = backend.encode(table, edges)
    return bins, edges


def bin_more_rows(backend: Backend, table: Array, edges: Edges) -> Bins:
    """`table` may be sparse where the one that gave the `edges` was dense, or the reverse."""
    if isinstance(edges, SparseEdges):
        return encode_sparse(
            backend, csc_array(table if issparse(table) else to_host(table)), edges
        )
    if issparse(table):
        return encode_sparse(backend, table.tocsc(), SparseEdges.of(edges))
    return backend.encode(table, edges)[0]


def _sample_rows(n_rows: int, seed: int) -> np.ndarray | None:
    """One row at random from each of SAMPLE_ROWS equal stretches, or None for all rows."""
    if n_rows <= SAMPLE_ROWS:
        return None
    bounds = np.arange(SAMPLE_ROWS + 1) * n_rows // SAMPLE_ROWS
    bits = on_host.run(random_bits, derive_key(seed, "bins"), bounds[:-1])
    return bounds[:-1] + top_bits(bits, 63) % np.diff(bounds)


def _summarise(
    backend: Backend,
    table: Array,
    weight: Array | None,
    rows: np.ndarray | None,
    blocks: list[range],
    max_bins: int,
) -> list[Summary]:
    xp, weight = backend.xp, _whole_weights(backend, weight, rows)

    def summarise_block(features: range) -> list[Summary]:
        columns = backend.columns(table, rows, features)
        return summarise_columns(xp, backend.device, columns, weight, max_bins)

    return [summary for block in backend.map(summarise_block, blocks) for summary in block]


def _whole_weights(backend: Backend, weight: Array | None, rows: np.ndarray | None) -> Array | None:
    if weight is not None and rows is not None:
        weight = backend.xp.take(weight, backend.asarray(rows))
    return to_whole_weights(backend, weight, TOTAL_WEIGHT_BITS)
