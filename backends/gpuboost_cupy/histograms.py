"""Adds up channels by node, feature and code.

A job is a node whose rows are read: any node of a batch, or the smaller of two siblings. Blocks
add a job's rows in shared memory as int32, and hand their sums in as int64. A last kernel turns
those into running sums over the codes, and finds the larger sibling's by subtraction.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32, int64, uint64

from gpuboost.backend.operands import Array
from gpuboost.backend.protocol import BLOCK_ROWS, CODES
from gpuboost_cupy.binning import Bins
from gpuboost_cupy.kernel import rawkernel
from gpuboost_cupy.language import (
    BLOCK_X,
    BLOCK_Y,
    BLOCK_Z,
    GRID_Y,
    GRID_Z,
    LANE,
    LANES,
    N_WARPS,
    THREAD,
    WARP,
    Fixed,
    In,
    Int32,
    Int64,
    Out,
    atomic_add,
    barrier,
    greater,
    lesser,
    local,
    pick_bytes,
    quotient,
    rawkernel_helper,
    shared,
    steps,
    to_int32,
    unrolled,
)
from gpuboost_cupy.rows import Rows, rows_in
from gpuboost_cupy.teamwork import (
    PLANNER_BYTES,
    PLANNERS,
    is_last_thread,
    owner_of,
    share_start,
    sum_before,
)
from gpuboost_cupy.tiles import WORDS, Tiles, count_tiles, tiles_for
from gpuboost_cupy.workspace import Workspace

ADDERS = 1024
ROWS_AT_ONCE = ADDERS // WORDS
ROWS_IN_FLIGHT = 4
"""Each thread loads this many rows before it adds any, to hide the latency of memory."""
CELLS = CODES * LANES
"""Of one channel and tile, as [code, feature]: each feature has a bank to itself."""

HAND_IN_ROWS = 512
"""Handing a job's sums in takes about as long as adding this many rows."""
LEAST_SHARE = 1024
MOST_WAVES = 4

SIBLINGS = -1
"""In place of a batch's first slot: the jobs are the smaller of each pair."""
MOST_SLOTS = 2**15
"""Within a grid's limit along y."""


class Histograms(NamedTuple):
    running: Array
    """int64 [nodes, channels, codes, places]: the sum up to each code. Unset for empty nodes."""
    buffer_name: str
    n_channels: int
    tiles: Tiles
    rows: Rows
    nodes: range


@rawkernel_helper
def slot_of(job: int, first_slot: int, bounds: In[int32]) -> int:
    if first_slot != SIBLINGS:
        return first_slot + job
    return 2 * job + to_int32(rows_in(bounds, 2 * job + 1) < rows_in(bounds, 2 * job))


@rawkernel_helper
def cost_of(job: int, first_slot: int, bounds: In[int32]) -> int:
    n_rows = rows_in(bounds, slot_of(job, first_slot, bounds))
    return n_rows + HAND_IN_ROWS if n_rows > 0 else 0


@rawkernel(block=PLANNERS)
def plan_histograms(
    bounds: In[int32], first_slot: Int32, n_jobs: Int32, offsets: Out[int64]
) -> None:
    """Lays the jobs end to end by cost, so that blocks can take equal shares of uneven nodes."""
    first = share_start(n_jobs, THREAD)
    stop = share_start(n_jobs, THREAD + 1)
    cost = int64(0)
    for job in range(first, stop):
        cost += cost_of(job, first_slot, bounds)
    offset = sum_before(cost)
    for job in range(first, stop):
        offsets[job] = offset
        offset += cost_of(job, first_slot, bounds)
    if is_last_thread():
        offsets[n_jobs] = offset


@rawkernel_helper
def add_word(cells: Out[int32], word: Any, first: int, second: int, has_second: bool) -> None:
    """Adds a row to eight features. A warp holds eight rows, and each starts at another byte, so
    that at every step its lanes are on 32 different features and no two want the same bank.
    """
    turn = LANE >> 2
    low = pick_bytes(word, 0x3210 ^ (0x1111 * turn))
    high = pick_bytes(word, 0x7654 ^ (0x1111 * turn))
    feature = 8 * (LANE & (WORDS - 1)) + turn
    for step in unrolled(8):
        code = ((low if step < 4 else high) >> (8 * (step & 3))) & 255
        cell = (code * LANES) | (feature ^ step)
        atomic_add(cells, cell, first)
        if has_second:
            atomic_add(cells, CELLS + cell, second)


@rawkernel(block=ADDERS)
def add_rows(
    words: In[uint64],
    channels: In[int32],
    n_channels: Fixed,
    n_rows: Int64,
    n_codes: Int32,
    n_places: Int32,
    order: In[int32],
    bounds: In[int32],
    first_slot: Int32,
    n_jobs: Int32,
    offsets: In[int64],
    sums: Out[int64],
) -> None:
    """A block takes one tile and two channels (along x), for one share of the rows (along y)."""
    share = greater(quotient(offsets[n_jobs] + GRID_Y - 1, GRID_Y), LEAST_SHARE)
    position = BLOCK_Y * share
    end = lesser(position + share, offsets[n_jobs])
    if position >= end:
        return
    tile = quotient(BLOCK_X, (n_channels + 1) >> 1)
    channel = 2 * (BLOCK_X - tile * ((n_channels + 1) >> 1))
    n_planes = 2 if n_channels & 1 == 0 else lesser(n_channels - channel, 2)
    place = tile * LANES + LANE
    n_own_codes = n_codes if place < n_places else 0  # padding adds to cells that nothing reads
    first_word = tile * n_rows * WORDS + (LANE & (WORDS - 1))

    cells = shared(int32, n_planes * CELLS)
    for plane in range(n_planes):
        for code in steps(WARP, n_own_codes, N_WARPS):
            cells[plane * CELLS + code * LANES + LANE] = 0

    loaded = local(uint64, ROWS_IN_FLIGHT)
    firsts = local(int32, ROWS_IN_FLIGHT)
    seconds = local(int32, ROWS_IN_FLIGHT)
    while position < end:
        job = owner_of(position, offsets, n_jobs)
        stop = lesser(offsets[job + 1] - HAND_IN_ROWS, end)
        if position >= stop:
            position = offsets[job + 1]
            continue
        count = to_int32(lesser(stop - position, BLOCK_ROWS))  # or int32 could overflow
        start = bounds[2 * slot_of(job, first_slot, bounds)] + to_int32(position - offsets[job])
        position += count

        barrier()
        for index in steps(THREAD >> 2, count, ROWS_AT_ONCE * ROWS_IN_FLIGHT):
            for k in unrolled(ROWS_IN_FLIGHT):
                row = int64(order[start + lesser(index + k * ROWS_AT_ONCE, count - 1)])
                loaded[k] = words[first_word + row * WORDS]
                firsts[k] = channels[row * n_channels + channel]
                seconds[k] = channels[row * n_channels + channel + n_planes - 1]
            # Past the end, add zeros: the compiler would move a load into a branch that skips them.
            for k in unrolled(ROWS_IN_FLIGHT):
                first = firsts[k] if index + k * ROWS_AT_ONCE < count else 0
                second = seconds[k] if index + k * ROWS_AT_ONCE < count else 0
                if n_channels <= 2 or first | second != 0:  # of many channels, most are zero
                    add_word(cells, loaded[k], first, second, n_planes == 2)
        barrier()

        for plane in range(n_planes):
            first_code = (int64(job) * n_channels + channel + plane) * n_codes
            for code in steps(WARP, n_own_codes, N_WARPS):
                cell = plane * CELLS + code * LANES + LANE
                if cells[cell] != 0:
                    atomic_add(sums, (first_code + code) * n_places + place, cells[cell])
                    cells[cell] = 0


@rawkernel(block=512)
def finish_histograms(
    sums: Out[int64],
    n_codes: Int32,
    n_places: Int32,
    bounds: In[int32],
    first_slot: Int32,
    parent_slots: In[int32],
    parents: In[int64],
    running: Out[int64],
) -> None:
    """By tile, job and channel; a warp takes a stretch of codes. Leaves `sums` zero again."""
    job = BLOCK_Y
    slot = slot_of(job, first_slot, bounds)
    has_sibling = first_slot == SIBLINGS
    if rows_in(bounds, slot ^ 1 if has_sibling else slot) == 0:
        return
    place = BLOCK_X * LANES + LANE
    length = quotient(n_codes + N_WARPS - 1, N_WARPS)
    first = WARP * length
    stop = lesser(first + length, n_codes) if place < n_places else first
    node_size = int64(GRID_Z) * n_codes * n_places
    origin = int64(BLOCK_Z) * n_codes * n_places + place

    stretches = shared(int64, N_WARPS * LANES)
    total = int64(0)
    for code in range(first, stop):
        total += sums[job * node_size + origin + int64(code) * n_places]
    stretches[THREAD] = total
    barrier()
    if first >= stop:
        return

    total = int64(0)
    for warp in range(WARP):
        total += stretches[warp * LANES + LANE]
    for code in range(first, stop):
        cell = origin + int64(code) * n_places
        added = sums[job * node_size + cell]
        if added != 0:
            sums[job * node_size + cell] = int64(0)
        total += added
        running[(slot if has_sibling else job) * node_size + cell] = total
        if has_sibling:
            above = parents[parent_slots[job] * node_size + cell]
            running[(slot ^ 1) * node_size + cell] = above - total


def histogram_slots(space: Workspace, bins: Bins, n_channels: int) -> int:
    """Two levels and the jobs' sums get half of what the tiles leave free."""
    tile_bytes = count_tiles(bins.n_features) * LANES * bins.n_rows
    node_bytes = 8 * n_channels * bins.n_codes * bins.n_features
    return max(2, min((space.free_bytes - tile_bytes) // (2 * 3 * node_bytes), MOST_SLOTS))


def histograms(
    space: Workspace,
    bins: Bins,
    rows: Rows,
    channels: Array,
    features: np.ndarray,
    nodes: range,
    parents: Histograms | None,
) -> Histograms:
    tiles, n_channels = tiles_for(space, bins, features), channels.shape[1]
    n_tiles, node_size = count_tiles(tiles.n_places), n_channels * bins.n_codes * tiles.n_places
    if parents is None:
        first_slot, n_jobs, name = nodes.start - rows.level.start, len(nodes), "even level"
    else:
        first_slot, n_jobs = SIBLINGS, len(nodes) // 2
        name = "odd level" if parents.buffer_name == "even level" else "even level"
    running = space.buffer(name, len(nodes) * node_size, int64)
    result = Histograms(running, name, n_channels, tiles, rows, nodes)
    if n_jobs * n_tiles == 0:
        return result

    sums = space.buffer("job sums", n_jobs * node_size, int64)
    offsets = space.buffer("offsets", n_jobs + 1, int64)
    plan_histograms.launch(
        (1,), rows.bounds, first_slot, n_jobs, offsets, shared_bytes=PLANNER_BYTES
    )

    # Whole waves of blocks, and more than one if rounding the shares down would idle many.
    shared_bytes, n_parts = 4 * CELLS * min(n_channels, 2), n_tiles * ((n_channels + 1) // 2)
    resident = space.limits.resident_blocks(ADDERS, shared_bytes)
    n_shares = min(
        resident * min(n_parts, MOST_WAVES) // n_parts,
        (bins.n_rows + n_jobs * HAND_IN_ROWS) // LEAST_SHARE,
    )
    add_rows.launch(
        (n_parts, max(1, n_shares)),
        *(tiles.words, channels, n_channels, bins.n_rows, bins.n_codes, tiles.n_places),
        *(rows.order, rows.bounds, first_slot, n_jobs, offsets, sums),
        shared_bytes=shared_bytes,
    )
    finish_histograms.launch(
        (n_tiles, n_jobs, n_channels),
        *(sums, bins.n_codes, tiles.n_places, rows.bounds, first_slot, rows.parent_slots),
        *(offsets if parents is None else parents.running, running),
        shared_bytes=8 * finish_histograms.block,
    )
    return result
