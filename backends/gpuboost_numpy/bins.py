"""The codes of a table, and the loop that finds them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.protocol import CODES, BinEdges
from gpuboost_numpy.compiler import loop
from gpuboost_numpy.intrinsics import Strided, count_below, read
from gpuboost_numpy.team import Team, in_parts

MAX_TILE_WIDTH = 32
"""The features whose histograms are added up together, and should about fit the L1 cache."""

PART_ROWS = 4096
CACHED_ROWS = 256


class Bins(NamedTuple):
    """Two copies: histograms read a row's features, and splits read a feature's rows."""

    tiles: np.ndarray  # flat [tile, row, feature of the tile]
    columns: np.ndarray  # flat [feature, row]
    offsets: np.ndarray  # where each feature's cells start in a histogram, and where they end
    n_rows: int
    n_features: int
    tile_width: int


def _blank(n_rows: int, edges: BinEdges) -> tuple[Bins, int]:
    """Room for the codes, and the number of tiles."""
    n_features = len(edges.n_codes)
    n_tiles = -(-n_features // MAX_TILE_WIDTH)
    width = -(-n_features // n_tiles)
    tiles = np.empty(n_tiles * n_rows * width, np.uint8)
    columns = np.empty(n_features * n_rows, np.uint8)
    offsets = np.append(0, np.cumsum(edges.n_codes))
    return Bins(tiles, columns, offsets, n_rows, n_features, width), n_tiles


def join(pieces: Iterable[Bins], n_rows: int, edges: BinEdges) -> Bins:
    (bins, n_tiles), stop = _blank(n_rows, edges), 0
    tiles = bins.tiles.reshape(n_tiles, n_rows, bins.tile_width)
    columns = bins.columns.reshape(bins.n_features, n_rows)
    for piece in pieces:
        start, stop = stop, stop + piece.n_rows
        tiles[:, start:stop] = piece.tiles.reshape(n_tiles, piece.n_rows, bins.tile_width)
        columns[:, start:stop] = piece.columns.reshape(bins.n_features, piece.n_rows)
    return bins


def encode(team: Team, table: np.ndarray, edges: BinEdges) -> tuple[Bins, np.ndarray]:
    bins, n_tiles = _blank(table.shape[0], edges)
    tiles, columns, _, n_rows, n_features, width = bins
    surprised = np.zeros(n_features, np.uint8)
    # The search has two steps of 16: among every sixteenth threshold, then within that stretch.
    lookups = (
        edges.thresholds[:, 15::16].flatten(),
        edges.thresholds.ravel(),
        edges.expected.ravel(),
    )
    arguments = (Strided.of(table), n_rows, n_features, width, *lookups, tiles, columns, surprised)
    _encode(team.board(table.size), n_tiles * -(-n_rows // PART_ROWS), arguments)
    return bins, surprised.astype(bool)


@in_parts()
def _encode_block(
    part: int,
    thread: int,
    table: Strided,
    n_rows: int,
    n_features: int,
    width: int,
    coarse: Any,
    thresholds: Any,
    expected: Any,
    tiles: Any,
    columns: Any,
    surprised: Any,
) -> None:
    n_tiles = -(-n_features // width)
    tile, start = part % n_tiles, part // n_tiles * PART_ROWS
    for first in range(start, min(start + PART_ROWS, n_rows), CACHED_ROWS):
        for feature in range(tile * width, min((tile + 1) * width, n_features)):
            in_tile, is_surprised = tile * n_rows * width + feature - tile * width, False
            for row in range(first, min(first + CACHED_ROWS, n_rows)):
                value = read(table, row, feature)
                below = 16 * count_below(coarse, feature * 16, value)
                below += count_below(thresholds, feature * CODES + below, value)
                code = below + (value == value)
                known = expected[feature * CODES + code]
                is_surprised |= (value < known) | (value > known)
                columns[feature * n_rows + row] = tiles[in_tile + row * width] = code
            if is_surprised:
                surprised[feature] = 1


@loop()
def _encode(board: np.ndarray, n_parts: int, arguments: Any) -> None:
    _encode_block(board, n_parts, arguments)
