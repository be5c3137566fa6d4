"""A second copy of the codes, laid out for histograms: by row, in tiles of 32 features."""

from typing import NamedTuple

import cupy
import numpy as np
from numpy import int32, int64, uint8, uint64

from gpuboost.backend.operands import Array
from gpuboost_cupy.binning import MAX_GRID_Y, Bins
from gpuboost_cupy.kernel import rawkernel
from gpuboost_cupy.language import (
    BLOCK_Y,
    GRID_Y,
    LANES,
    In,
    Int32,
    Int64,
    Out,
    grid_steps,
    steps,
    to_int32,
    unrolled,
)
from gpuboost_cupy.workspace import Workspace

WORDS = 4
"""A row of a tile is one 32-byte sector, read as this many uint64."""

WORTH_REPACKING = 0.75
"""Packing costs about as much as the root's histogram, so a subset must save a good share."""


class Tiles(NamedTuple):
    """A feature's place is its position among those that are packed."""

    bins: Bins
    words: Array
    """uint64 [tiles, rows, WORDS]."""
    packed: bytes
    n_places: int
    asked: bytes
    features: Array
    """int32: those asked for, which may be fewer than are packed."""
    places: Array
    """int32, for each of `features`."""


def count_tiles(n_features: int) -> int:
    return -(-n_features // LANES)


@rawkernel(block=256)
def pack_tiles(
    codes: In[uint8],
    n_rows: Int64,
    features: In[int32],
    n_places: Int32,
    words: Out[uint64],
) -> None:
    for first in steps(BLOCK_Y * LANES, n_places, GRID_Y * LANES):
        for index in grid_steps(n_rows * WORDS):
            row = index >> 2
            place = first + 8 * to_int32(index & (WORDS - 1))
            word = uint64(0)
            for byte in unrolled(8):
                if place + byte < n_places:
                    word |= uint64(codes[features[place + byte] * n_rows + row]) << uint64(8 * byte)
            words[int64(first >> 5) * n_rows * WORDS + index] = word


def tiles_for(space: Workspace, bins: Bins, features: np.ndarray) -> Tiles:
    """Valid until the next call with other bins or features."""
    last, asked = space.kept.get("tiles"), features.tobytes()
    if last is not None and last.bins is not bins:
        last = None
    if last is not None and last.asked == asked:
        return last

    is_few = count_tiles(len(features)) <= WORTH_REPACKING * count_tiles(bins.n_features)
    packed = features if is_few else np.arange(bins.n_features, dtype=int32)
    n_tiles = count_tiles(len(packed))
    words = space.buffer("words", n_tiles * bins.n_rows * WORDS, uint64)
    if n_tiles and (last is None or last.packed != packed.tobytes()):
        blocks = space.limits.blocks_for(bins.n_rows * WORDS, pack_tiles.block)
        grid = (blocks, min(n_tiles, MAX_GRID_Y))
        pack_tiles.launch(grid, bins.codes, bins.n_rows, _upload(packed), len(packed), words)
    on_device = _upload(features)
    places = cupy.arange(len(features), dtype=int32) if is_few else on_device
    space.kept["tiles"] = Tiles(
        bins, words, packed.tobytes(), len(packed), asked, on_device, places
    )
    return space.kept["tiles"]


def _upload(features: np.ndarray) -> Array:
    """CuPy stages this in pinned memory, so the host does not wait."""
    return cupy.asarray(features, int32, order="C")
