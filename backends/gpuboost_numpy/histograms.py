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
    add_packed,
    atomic_replace,
    atomic_store,
    load_cell,
    local_array,
    prefetch,
    relax,
    unpack,
)
from gpuboost_numpy.team import N_THREADS, in_parts

MIN_PIECE_ROWS = 1024
ROWS_AHEAD = 32
FEATURE_CELLS = CODES + 8
"""A feature's room while it is added up. With exactly CODES, all would share a few cache sets."""
TILE_CELLS = MAX_TILE_WIDTH * FEATURE_CELLS

# The entries for each node of a plan. WIDE is its slot among the int64 sums, or -1. PARENT is -1
# if the node was added up, and otherwise the slot from which its sibling is to be subtracted.
N_ROWS, WIDE, PARENT, PARENT_WIDE, PLAN_SIZE = range(5)
# The entries for each piece: a stretch of one node's rows.
SLOT, START, STOP, PIECE_SIZE = range(4)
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
    stride = FEATURE_CELLS * n_channels
    add = add_packed if n_channels == 2 else add_cell

    @helper(n_channels)
    def add_rows(
        scratch: Any,
        base: int,
        codes: Any,
        count: int,
        tiles: Any,
        width: int,
        channels: Any,
        order: Any,
        start: int,
        stop: int,
    ) -> None:
        """Add up `count` features, whose codes for row 0 are at `codes`, into `scratch[base:]`."""
        at, first, last = start, codes[0], codes[count - 1]
        are_adjacent = last - first == count - 1
        while at + 4 <= stop:  # four rows at once, to share the loop's upkeep
            if at + ROWS_AHEAD + 4 <= stop:
                for ahead in range(4):
                    row = order[at + ROWS_AHEAD + ahead]
                    prefetch(channels, row * n_channels)
                    prefetch(tiles, row * width + first)
                    prefetch(tiles, row * width + last)
            a, b, c, d = order[at], order[at + 1], order[at + 2], order[at + 3]
            of_a = load_cell(channels, a * n_channels, n_channels)
            of_b = load_cell(channels, b * n_channels, n_channels)
            of_c = load_cell(channels, c * n_channels, n_channels)
            of_d = load_cell(channels, d * n_channels, n_channels)
            for j in range(count):
                cell, code = base + j * stride, first + j if are_adjacent else codes[j]
                add(scratch, cell + np.int64(tiles[a * width + code]) * n_channels, of_a)
                add(scratch, cell + np.int64(tiles[b * width + code]) * n_channels, of_b)
                add(scratch, cell + np.int64(tiles[c * width + code]) * n_channels, of_c)
                add(scratch, cell + np.int64(tiles[d * width + code]) * n_channels, of_d)
            at += 4
        for position in range(at, stop):
            row = order[position]
            of_row = load_cell(channels, row * n_channels, n_channels)
            for j in range(count):
                code = np.int64(tiles[row * width + codes[j]])
                add(scratch, base + j * stride + code * n_channels, of_row)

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
        base, codes = thread * MAX_TILE_WIDTH * stride, local_array(MAX_TILE_WIDTH, np.int64)
        for j in range(count):
            feature = features[first + j]
            codes[j] = tile * n_rows * width + feature - tile * width
            for k in range((offsets[feature + 1] - offsets[feature]) * n_channels):
                scratch[base + j * stride + k] = 0
        start, stop = pieces[piece + START], pieces[piece + STOP]
        add_rows(scratch, base, codes, count, tiles, width, channels, order, start, stop)

        slot, slot_size = pieces[piece + SLOT], offsets[n_features] * n_channels
        wide_slot, lock, turn, state = (
            plan[slot * PLAN_SIZE + WIDE],
            slot * n_tiles + tile,
            0,
            EMPTY,
        )
        while not atomic_replace(locks, lock, state, BUSY):
            turn, state = relax(turn), FILLED
        for j in range(count):
            feature, source = features[first + j], base + j * stride
            cell, n_codes = offsets[feature] * n_channels, offsets[feature + 1] - offsets[feature]
            if n_channels == 2:
                for code in range(n_codes):
                    unpack(scratch, source + 2 * code)
            place = slot * slot_size + cell
            for k in range(n_codes * n_channels):
                narrow[place + k] = scratch[source + k] + (
                    0 if state == EMPTY else narrow[place + k]
                )
            place = wide_slot * slot_size + cell
            for k in range(n_codes * n_channels * (wide_slot >= 0)):
                wide[place + k] = scratch[source + k] + (0 if state == EMPTY else wide[place + k])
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
        """`bounds` and `parent` are for just these nodes. No parents means no subtraction."""
        narrow, wide, plan = sums
        n_slots, n_tiles, n_wide, n_added = len(bounds) // 2, len(tile_starts) - 1, 0, 0
        for slot in range(n_slots):
            at, size = slot * PLAN_SIZE, bounds[2 * slot + 1] - bounds[2 * slot]
            plan[at + N_ROWS], plan[at + WIDE], plan[at + PARENT], sibling = size, -1, -1, 0
            if len(parent):
                sibling = bounds[2 * (slot ^ 1) + 1] - bounds[2 * (slot ^ 1)]
                if size + slot % 2 > sibling:
                    plan[at + PARENT] = above = parent[slot] - first_parent
                    plan[at + PARENT_WIDE] = parent_plan[above * PLAN_SIZE + WIDE]
            if max(size, sibling) > BLOCK_ROWS:
                plan[at + WIDE], n_wide = n_wide, n_wide + 1
            n_added += size if plan[at + PARENT] < 0 else 0

        piece_rows = BLOCK_ROWS
        if board[N_THREADS] > 1:
            even_share = n_added * n_tiles // (4 * board[N_THREADS]) + 1
            piece_rows = max(MIN_PIECE_ROWS, min(even_share, BLOCK_ROWS))
        end = 0
        for slot in range(n_slots):
            start, size = bounds[2 * slot], plan[slot * PLAN_SIZE + N_ROWS]
            if plan[slot * PLAN_SIZE + PARENT] >= 0:
                continue
            for tile in range(n_tiles):
                locks[slot * n_tiles + tile] = EMPTY
            count = max(1, -(-size // piece_rows))
            for k in range(count):
                pieces[end + SLOT] = slot
                pieces[end + START] = start + size * k // count
                pieces[end + STOP] = start + size * (k + 1) // count
                end += PIECE_SIZE

        tiles, _, offsets, n_rows, n_features, width = bins
        layout = (tiles, offsets, n_rows, n_features, width, features, tile_starts, n_tiles)
        rest = (channels, order, pieces, locks, narrow, wide, plan, scratch)
        add_piece(board, end // PIECE_SIZE * n_tiles, layout + rest)

    return histograms
