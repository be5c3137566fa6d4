"""Adds up histograms.

A cell is its channels' int32 sums side by side, so that a row costs one addition a feature. They
wrap around for a node of more than BLOCK_ROWS rows, which therefore has int64 sums as well.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.protocol import BLOCK_ROWS, CODES
from gpuboost_numpy.bins import MAX_TILE_WIDTH, Bins
from gpuboost_numpy.compiler import helper, loop
from gpuboost_numpy.intrinsics import (
    add_cell,
    atomic_replace,
    atomic_store,
    load_cell,
    local_array,
    prefetch,
    relax,
)
from gpuboost_numpy.team import N_THREADS, in_parts

MIN_PIECE_ROWS = 1024
ROWS_AHEAD = 32
TILE_CELLS = MAX_TILE_WIDTH * CODES

# The entries for each node of a plan. WIDE is its slot among the int64 sums, or -1. PARENT is -1
# if the node was added up, and otherwise the slot from which its sibling is to be subtracted.
N_ROWS, WIDE, PARENT, PARENT_WIDE, PLAN_SIZE = range(5)
# The entries for each piece: a stretch of one node's rows.
SLOT, START, STOP, LOCK, PIECE_SIZE = range(5)
EMPTY, BUSY, FILLED = range(3)


class Sums(NamedTuple):
    narrow: np.ndarray  # flat int32 [slot, cell, channel]
    wide: np.ndarray  # flat int64 [wide slot, cell, channel]
    plan: np.ndarray


class Histograms(NamedTuple):
    sums: Sums
    parents: Sums  # stands in for itself if nothing is left to subtract
    bins: Bins
    features: np.ndarray
    nodes: range
    n_channels: int
    keep: bool


@cache
def histogram_loop(n_channels: int) -> Any:
    @helper(n_channels)
    def add_rows(
        out: Any,
        cells: Any,
        codes: Any,
        count: int,
        tiles: Any,
        width: int,
        channels: Any,
        order: Any,
        start: int,
        stop: int,
    ) -> None:
        """For j below `count`, a row's code is at `codes[j]` and its cells start at `cells[j]`."""
        at = start
        while at + 4 <= stop:  # four rows at once, to share the loop's upkeep
            if at + ROWS_AHEAD + 4 <= stop:
                for ahead in range(at + ROWS_AHEAD, at + ROWS_AHEAD + 4):
                    row = order[ahead]
                    prefetch(channels, row * n_channels)
                    prefetch(tiles, row * width + codes[0])
                    prefetch(tiles, row * width + codes[count - 1])
            a, b, c, d = order[at], order[at + 1], order[at + 2], order[at + 3]
            of_a = load_cell(channels, a * n_channels, n_channels)
            of_b = load_cell(channels, b * n_channels, n_channels)
            of_c = load_cell(channels, c * n_channels, n_channels)
            of_d = load_cell(channels, d * n_channels, n_channels)
            for j in range(count):
                cell, code = cells[j], codes[j]
                add_cell(out, cell + np.int64(tiles[a * width + code]) * n_channels, of_a)
                add_cell(out, cell + np.int64(tiles[b * width + code]) * n_channels, of_b)
                add_cell(out, cell + np.int64(tiles[c * width + code]) * n_channels, of_c)
                add_cell(out, cell + np.int64(tiles[d * width + code]) * n_channels, of_d)
            at += 4
        for position in range(at, stop):
            row = order[position]
            of_row = load_cell(channels, row * n_channels, n_channels)
            for j in range(count):
                add_cell(
                    out, cells[j] + np.int64(tiles[row * width + codes[j]]) * n_channels, of_row
                )

    @in_parts(n_channels)
    def add_piece(
        part: int,
        thread: int,
        tiles: Any,
        offsets: Any,
        n_rows: int,
        n_features: int,
        width: int,
        features: Any,
        tile_starts: Any,
        n_tiles: int,
        channels: Any,
        order: Any,
        pieces: Any,
        locks: Any,
        narrow: Any,
        wide: Any,
        plan: Any,
        scratch: Any,
    ) -> None:
        piece, tile = part // n_tiles * PIECE_SIZE, part % n_tiles
        first, count = tile_starts[tile], tile_starts[tile + 1] - tile_starts[tile]
        if count == 0:
            return
        slot, lock = pieces[piece + SLOT], pieces[piece + LOCK]
        slot_size, first_cell = (
            offsets[n_features] * n_channels,
            offsets[features[first]] * n_channels,
        )
        size = offsets[features[first + count - 1] + 1] * n_channels - first_cell
        place = slot * slot_size + first_cell
        out, base = (narrow, place) if lock < 0 else (scratch, thread * TILE_CELLS * n_channels)

        cells, codes = local_array(MAX_TILE_WIDTH, np.int64), local_array(MAX_TILE_WIDTH, np.int64)
        for j in range(count):
            cells[j] = base + offsets[features[first + j]] * n_channels - first_cell
            codes[j] = tile * n_rows * width + features[first + j] - tile * width
        for k in range(size):
            out[base + k] = 0
        start, stop = pieces[piece + START], pieces[piece + STOP]
        add_rows(out, cells, codes, count, tiles, width, channels, order, start, stop)
        if lock < 0:
            return

        lock, turn, state = lock * n_tiles + tile, 0, EMPTY
        while not atomic_replace(locks, lock, state, BUSY):
            turn, state = relax(turn), FILLED
        for k in range(size):
            narrow[place + k] = scratch[base + k] + (narrow[place + k] if state == FILLED else 0)
        if plan[slot * PLAN_SIZE + WIDE] >= 0:
            place = plan[slot * PLAN_SIZE + WIDE] * slot_size + first_cell
            for k in range(size):
                wide[place + k] = scratch[base + k] + (wide[place + k] if state == FILLED else 0)
        atomic_store(locks, lock, FILLED)

    @loop(n_channels)
    def histograms(
        board: np.ndarray,
        bins: Bins,
        features: np.ndarray,
        tile_starts: np.ndarray,
        channels: np.ndarray,
        order: np.ndarray,
        bounds: np.ndarray,
        parent: np.ndarray,
        first_parent: int,
        parent_plan: np.ndarray,
        sums: Sums,
        pieces: np.ndarray,
        locks: np.ndarray,
        scratch: np.ndarray,
    ) -> None:
        """`bounds` and `parent` are for just these nodes. An empty `parent` means no subtraction."""
        narrow, wide, plan = sums
        n_slots, n_tiles, n_wide, n_added = len(bounds) // 2, len(tile_starts) - 1, 0, 0
        for slot in range(n_slots):
            at, size = slot * PLAN_SIZE, bounds[2 * slot + 1] - bounds[2 * slot]
            plan[at + N_ROWS], plan[at + WIDE], plan[at + PARENT], family = size, -1, -1, size
            if len(parent):
                family += bounds[2 * (slot ^ 1) + 1] - bounds[2 * (slot ^ 1)]
                if 2 * size + slot % 2 > family:
                    plan[at + PARENT] = above = parent[slot] - first_parent
                    plan[at + PARENT_WIDE] = parent_plan[above * PLAN_SIZE + WIDE]
            if family > BLOCK_ROWS:
                plan[at + WIDE], n_wide = n_wide, n_wide + 1
            n_added += size if plan[at + PARENT] < 0 else 0

        piece_rows = BLOCK_ROWS
        if board[N_THREADS] > 1:
            even_share = n_added * n_tiles // (4 * board[N_THREADS]) + 1
            piece_rows = max(MIN_PIECE_ROWS, min(even_share, BLOCK_ROWS))
        end, n_locks = 0, 0
        for slot in range(n_slots):
            start, size = bounds[2 * slot], plan[slot * PLAN_SIZE + N_ROWS]
            if plan[slot * PLAN_SIZE + PARENT] >= 0:
                continue
            count, lock = max(1, -(-size // piece_rows)), -1
            if count > 1 or plan[slot * PLAN_SIZE + WIDE] >= 0:
                lock, n_locks = n_locks, n_locks + 1
                for tile in range(n_tiles):
                    locks[lock * n_tiles + tile] = EMPTY
            for k in range(count):
                pieces[end + SLOT], pieces[end + LOCK] = slot, lock
                pieces[end + START] = start + size * k // count
                pieces[end + STOP] = start + size * (k + 1) // count
                end += PIECE_SIZE

        tiles, _, offsets, n_rows, n_features, width = bins
        layout = (tiles, offsets, n_rows, n_features, width, features, tile_starts, n_tiles)
        rest = (channels, order, pieces, locks, narrow, wide, plan, scratch)
        add_piece(board, end // PIECE_SIZE * n_tiles, layout + rest)

    return histograms
