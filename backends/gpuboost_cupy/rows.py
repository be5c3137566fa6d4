"""Keeps each node's rows together, and hands them down from level to level."""

from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy import int32, int64, uint8, uint32

from gpuboost.backend.operands import Array, Formula
from gpuboost.backend.protocol import Links, Tree
from gpuboost_cupy.binning import Bins
from gpuboost_cupy.kernel import Kernel, rawkernel
from gpuboost_cupy.language import (
    BLOCK_X,
    GRID_X,
    LANE,
    LANES,
    N_THREADS,
    N_WARPS,
    THREAD,
    WARP,
    In,
    Int32,
    Int64,
    Out,
    Traced,
    atomic_add,
    ballot,
    barrier,
    lesser,
    local,
    popcount,
    quotient,
    rawkernel_helper,
    shuffle,
    steps,
    to_int32,
    unrolled,
)
from gpuboost_cupy.teamwork import (
    PLANNER_BYTES,
    PLANNERS,
    is_last_thread,
    owner_of,
    share_start,
    sum_before,
    warp_sum,
)
from gpuboost_cupy.workspace import Workspace

ROWS_PER_LANE = 16
CHUNK = LANES * ROWS_PER_LANE
"""A warp moves this many rows for one atomic add on each child's bounds."""

A_CODE = (uint8(0),)


class Rows(NamedTuple):
    """A node's slot is its position in the level. Rows that stopped in a leaf are dropped."""

    order: Array
    """int32 row numbers. Their order within a node is left to chance, as sums are integers."""
    bounds: Array
    """int32 [slots, 2]: where each node's rows start and stop in `order`."""
    parent_slots: Array
    """int32: by pair of siblings, the slot in the level above, or -1 if they are dead."""
    level: range


@rawkernel_helper
def rows_in(bounds: In[int32], slot: int) -> int:
    return bounds[2 * slot + 1] - bounds[2 * slot]


@rawkernel_helper
def hand_over(
    rows: Any, lefts: int, count: int, pair: int, bounds: Out[int32], order: Out[int32]
) -> None:
    """A warp's `count` rows go to two siblings, which grow from either end until they meet.

    `rows[k]` is row `k * LANES + LANE` of them, and goes left if bit k of `lefts` is set.
    """
    n_left = warp_sum(popcount(lefts))
    claimed = 0
    if LANE < 2:  # the left one's stop, and the right one's start
        claimed = atomic_add(bounds, 4 * pair + 1 + LANE, n_left - LANE * count)
    left = shuffle(claimed, 0)
    right = shuffle(claimed, 1) + n_left - count
    for k in unrolled(ROWS_PER_LANE):
        if k * LANES < count:
            is_left = (lefts >> k) & 1 != 0
            votes = ballot(is_left)
            ahead = popcount(votes & ((uint32(1) << uint32(LANE)) - uint32(1)))
            if k * LANES + LANE < count:
                order[left + ahead if is_left else right + LANE - ahead] = rows[k]
            left += popcount(votes)
            right += LANES - popcount(votes)


@rawkernel(block=256)
def choose_rows(chosen: In[np.bool_], n_rows: Int64, bounds: Out[int32], order: Out[int32]) -> None:
    rows = local(int32, ROWS_PER_LANE)
    for first in steps((BLOCK_X * N_WARPS + WARP) * CHUNK, n_rows, GRID_X * N_WARPS * CHUNK):
        count = to_int32(lesser(n_rows - first, CHUNK))
        lefts = 0
        for k in unrolled(ROWS_PER_LANE):
            rows[k] = to_int32(first) + k * LANES + LANE
            if k * LANES + LANE < count and chosen[rows[k]]:
                lefts |= 1 << k
        hand_over(rows, lefts, count, 0, bounds, order)


@rawkernel_helper
def chunks_in(bounds: In[int32], slot: int) -> int:
    return quotient(rows_in(bounds, slot) + CHUNK - 1, CHUNK) if slot >= 0 else 0


@rawkernel(block=PLANNERS)
def plan_partition(
    bounds: In[int32],
    first_node: Int32,
    parent: In[int32],
    first_child: Int32,
    n_pairs: Int32,
    parent_slots: Out[int32],
    child_bounds: Out[int32],
    offsets: Out[int64],
) -> None:
    """Starts each pair empty, at the ends of its parent's rows, and numbers the chunks."""
    first = share_start(n_pairs, THREAD)
    stop = share_start(n_pairs, THREAD + 1)
    n_chunks = 0
    for pair in range(first, stop):
        node = parent[first_child + 2 * pair]
        slot = node - first_node if node >= 0 else -1
        parent_slots[pair] = slot
        for end in unrolled(4):
            child_bounds[4 * pair + end] = bounds[2 * slot + (end >> 1)] if slot >= 0 else 0
        n_chunks += chunks_in(bounds, slot)
    offset = sum_before(n_chunks)
    for pair in range(first, stop):
        offsets[pair] = offset
        offset += chunks_in(bounds, parent_slots[pair])
    if is_last_thread():
        offsets[n_pairs] = offset


@rawkernel(block=256)
def partition_rows(
    goes_left: Traced,
    feature: In[int32],
    codes: In[uint8],
    n_rows: Int64,
    order: In[int32],
    bounds: In[int32],
    first_node: Int32,
    parent_slots: In[int32],
    offsets: In[int64],
    n_pairs: Int32,
    child_bounds: Out[int32],
    child_order: Out[int32],
) -> None:
    rows = local(int32, ROWS_PER_LANE)
    for chunk in steps(BLOCK_X * N_WARPS + WARP, offsets[n_pairs], GRID_X * N_WARPS):
        pair = owner_of(chunk, offsets, n_pairs)
        slot = parent_slots[pair]
        first = bounds[2 * slot] + to_int32(chunk - offsets[pair]) * CHUNK
        count = lesser(bounds[2 * slot + 1] - first, CHUNK)
        column = feature[first_node + slot] * n_rows
        # Lanes past the end repeat the last row: without branches, the loads overlap.
        for k in unrolled(ROWS_PER_LANE):
            rows[k] = order[first + lesser(k * LANES + LANE, count - 1)]
        lefts = 0
        for k in unrolled(ROWS_PER_LANE):
            is_left = goes_left.run(first_node + slot, codes[column + rows[k]])[0]
            lefts |= to_int32(is_left and k * LANES + LANE < count) << k
        hand_over(rows, lefts, count, pair, child_bounds, child_order)


@rawkernel(block=PLANNERS)
def link_children(
    is_split: In[np.bool_],
    first_node: Int32,
    n_nodes: Int32,
    room: Int32,
    n_slots: Int32,
    left_child: Out[int32],
    parent: Out[int32],
    n_children: Out[int64],
) -> None:
    """Writes at most `room` parents, and marks the rest of the first `n_slots` dead."""
    first = first_node + share_start(n_nodes, THREAD)
    stop = first_node + share_start(n_nodes, THREAD + 1)
    first_child = first_node + n_nodes
    n_splits = 0
    for node in range(first, stop):
        n_splits += to_int32(is_split[node])
    child = 2 * to_int32(sum_before(n_splits))
    for node in range(first, stop):
        left_child[node] = first_child + child if is_split[node] else 0
        if is_split[node]:
            for sibling in range(child, lesser(child + 2, room)):
                parent[first_child + sibling] = node
            child += 2
    if is_last_thread():
        n_children[0] = child
    barrier()
    for dead in steps(n_children[0] + THREAD, n_slots, N_THREADS):
        parent[first_child + dead] = -1


def root(space: Workspace, bins: Bins, chosen: Array | None) -> Rows:
    n_rows = bins.n_rows
    if (key := ("root", n_rows)) not in space.kept:
        ends = np.array([0, n_rows], int32)
        space.kept[key] = (
            cupy.arange(n_rows, dtype=int32),
            cupy.asarray(ends),
            cupy.asarray(np.repeat(ends, 2)),
        )
    order, bounds, two_empty_nodes = space.kept[key]
    if chosen is not None:  # the others go to a sibling that nothing looks at
        order, bounds = cupy.empty(n_rows, int32), two_empty_nodes.copy()
        choose_rows.launch(_grid(space, choose_rows, n_rows, 1), chosen, n_rows, bounds, order)
    return Rows(order, bounds, space.buffer("no parents", 1, int32), range(1))


def link(
    space: Workspace, links: Links, is_split: Array, level: range, at_most: int | None
) -> tuple[Links, range]:
    n_children = space.buffer("children", 1, int64)
    free, n_slots = links.parent.size - level.stop, 2 * (at_most or 0)
    room = free if at_most is None else n_slots
    if n_slots <= free:
        link_children.launch(
            (1,),
            *(is_split, level.start, len(level), room, n_slots, *links, n_children),
            shared_bytes=PLANNER_BYTES,
        )
    width = int(n_children.get()[0]) if at_most is None else n_slots
    if width > free:
        raise ValueError(f"the links have room for {free} more nodes, and {width} are needed")
    return links, range(level.stop, level.stop + width)


def partition(
    space: Workspace,
    bins: Bins,
    rows: Rows,
    goes_left: Formula,
    tree: Tree,
    parent: Array,
    children: range,
) -> Rows:
    n_pairs, first_node = len(children) // 2, rows.level.start
    order, bounds = cupy.empty(bins.n_rows, int32), cupy.empty(4 * n_pairs, int32)
    parent_slots, offsets = cupy.empty(n_pairs, int32), space.buffer("offsets", n_pairs + 1, int64)
    plan_partition.launch(
        (1,),
        *(rows.bounds, first_node, parent, children.start, n_pairs, parent_slots, bounds, offsets),
        shared_bytes=PLANNER_BYTES,
    )
    partition_rows.launch(
        _grid(space, partition_rows, bins.n_rows, n_pairs),
        space.bind(goes_left, (tree.question,), A_CODE),
        *(tree.feature, bins.codes, bins.n_rows, rows.order, rows.bounds, first_node),
        *(parent_slots, offsets, n_pairs, bounds, order),
    )
    return Rows(order, bounds, parent_slots, children)


def _grid(space: Workspace, kernel: Kernel, n_rows: int, n_nodes: int) -> tuple[int]:
    """A warp for each chunk that there can be."""
    return (space.limits.blocks_for((n_rows // CHUNK + n_nodes) * LANES, kernel.block),)
