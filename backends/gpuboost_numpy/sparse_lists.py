"""Adds up the histograms of sparse bins, as lists of just the cells in which a node has entries.

A record is a head, which holds the cell and its count of entries, and then the channels' sums, all
int64. A child's cells are among its parent's, so one pass over that list gives both children's.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuboost_numpy.compiler import helper, loop
from gpuboost_numpy.intrinsics import add_cell, load_cell, local_array, prefetch
from gpuboost_numpy.sparse_rows import Jobs
from gpuboost_numpy.team import in_parts

ONE_ENTRY = 2**32
CELL_MASK = ONE_ENTRY - 1
ROWS_AHEAD = 8
RECORDS_AHEAD = 64


class Tiles(NamedTuple):
    """The entries by row, in tiles of neighbouring features. A tile is one thread's work."""

    n_rows: int
    first_cells: np.ndarray  # by tile, and where they end
    row_starts: np.ndarray  # flat [tile, row]: where its entries start, and where they end
    cells: np.ndarray  # by entry
    owners: np.ndarray  # each cell's feature


class Lists(NamedTuple):
    records: np.ndarray
    bounds: np.ndarray  # flat [slot, tile, start or stop] in `records`
    totals: np.ndarray  # flat [slot, channel]


@cache
def lists_loop(n_channels: int) -> Any:
    width = 1 + n_channels

    @helper(n_channels)
    def add_rows(
        sums: Any,
        base: int,
        row_starts: Any,
        first: int,
        cells: Any,
        channels: Any,
        order: Any,
        start: int,
        stop: int,
    ) -> int:
        """Cell 0 would be at `sums[base]`. Returns how many entries there were."""
        n_entries, record = 0, local_array(width, np.int64)
        record[0] = ONE_ENTRY
        for position in range(start, stop):
            if position + 2 * ROWS_AHEAD < stop:
                prefetch(row_starts, first + order[position + 2 * ROWS_AHEAD])
                prefetch(cells, row_starts[first + order[position + ROWS_AHEAD]])
                prefetch(channels, order[position + ROWS_AHEAD] * n_channels)
            row = order[position]
            for channel in range(n_channels):
                record[1 + channel] = channels[row * n_channels + channel]
            of_row = load_cell(record, 0, width)
            n_entries += row_starts[first + row + 1] - row_starts[first + row]
            for entry in range(row_starts[first + row], row_starts[first + row + 1]):
                add_cell(sums, base + np.int64(cells[entry]) * width, of_row)
        return n_entries

    @in_parts(n_channels)
    def list_tile(
        tile: int,
        thread: int,
        n_tiles: int,
        n_jobs: int,
        n_rows: int,
        first_cells: Any,
        row_starts: Any,
        cells: Any,
        owners: Any,
        is_asked: Any,
        channels: Any,
        order: Any,
        job_bounds: Any,
        slots: Any,
        parent_slots: Any,
        above: Any,
        above_bounds: Any,
        records: Any,
        bounds: Any,
        places: Any,
        sums: Any,
        most_cells: int,
    ) -> None:
        """Every record is written, and then kept or not, so each list needs one to spare."""
        low, high, end = first_cells[tile], first_cells[tile + 1], places[tile] * width
        base = (thread * most_cells - low) * width
        for k in range(base + low * width, base + high * width):
            sums[k] = 0
        for job in range(n_jobs):
            rows = order, job_bounds[job], job_bounds[job + 1]
            n_entries = add_rows(sums, base, row_starts, tile * n_rows, cells, channels, *rows)
            own = 2 * (slots[job] * n_tiles + tile)
            bounds[own] = added = end
            if parent_slots[job] < 0:
                for cell in range(low, high):
                    part = load_cell(sums, base + cell * width, width)
                    for k in range(width):
                        records[added + k] = part[k]
                    records[added] = part[0] + cell
                    added += width * (part[0] != 0) * is_asked[owners[cell]]
            else:
                parent = 2 * (parent_slots[job] * n_tiles + tile)
                sibling = 2 * ((slots[job] ^ 1) * n_tiles + tile)
                start, stop = above_bounds[parent], above_bounds[parent + 1]
                bounds[sibling] = end = added + min(n_entries * width, stop - start) + width
                for at in range(start, stop, width):
                    cell = above[at] & CELL_MASK
                    prefetch(above, at + RECORDS_AHEAD * width)
                    prefetch(records, end + RECORDS_AHEAD * width)
                    whole = load_cell(above, at, width)
                    part = load_cell(sums, base + cell * width, width)
                    for k in range(width):
                        records[added + k], records[end + k] = part[k], whole[k] - part[k]
                        sums[base + cell * width + k] = 0
                    records[added] = part[0] + cell
                    added += width * (part[0] != 0)
                    end += width * (whole[0] - part[0] >= ONE_ENTRY)
                bounds[sibling + 1] = end
            bounds[own + 1] = added

    @loop(n_channels)
    def lists(
        board: np.ndarray,
        tiles: Tiles,
        is_asked: np.ndarray,
        channels: np.ndarray,
        jobs: Jobs,
        parents: Lists,
        out: Lists,
        places: np.ndarray,
        sums: np.ndarray,
        most_cells: int,
    ) -> None:
        """`places` has the first record of each tile's room. `sums` has `most_cells` a thread."""
        order, bounds, slots, parent_slots = jobs
        for job in range(len(slots)):
            for channel in range(n_channels):
                total = 0
                for position in range(bounds[job], bounds[job + 1]):
                    total += channels[order[position] * n_channels + channel]
                out.totals[slots[job] * n_channels + channel] = total
                if parent_slots[job] >= 0:
                    whole = parents.totals[parent_slots[job] * n_channels + channel]
                    out.totals[(slots[job] ^ 1) * n_channels + channel] = whole - total
        given = (len(places), len(slots), *tiles[:], is_asked, channels, *jobs[:])
        rest = (parents.records, parents.bounds, out.records, out.bounds, places, sums, most_cells)
        list_tile(board, len(places), given + rest)

    return lists
