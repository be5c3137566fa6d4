"""Steps that the threads of a warp or a block take together."""

from typing import Any

from numpy import int64

from gpuboost_cupy.language import (
    LANE,
    LANES,
    N_THREADS,
    N_WARPS,
    THREAD,
    WARP,
    In,
    barrier,
    greater,
    quotient,
    rawkernel_helper,
    shared,
    shuffle,
    to_int32,
    unrolled,
    wrapping_add,
)

PLANNERS = 256
"""The threads of the single block that numbers a level's nodes, or shares out their rows."""
PLANNER_BYTES = 8 * PLANNERS // LANES


@rawkernel_helper
def warp_sum(value: Any) -> Any:
    for step in unrolled(5):
        value = wrapping_add(value, shuffle(value, LANE ^ (1 << step)))
    return value


@rawkernel_helper
def warp_max(value: Any) -> Any:
    for step in unrolled(5):
        value = greater(value, shuffle(value, LANE ^ (1 << step)))
    return value


@rawkernel_helper
def share_start(n_items: int, thread: int) -> int:
    """Where that thread's stretch of `range(n_items)` starts, and the one before it stops."""
    return to_int32(quotient(int64(n_items) * thread, N_THREADS))


@rawkernel_helper
def sum_before(value: Any) -> Any:
    """The int64 total over the block's earlier threads. Once a kernel, with `PLANNER_BYTES`."""
    warp_totals = shared(int64, N_WARPS)
    running = int64(value)
    for step in unrolled(5):
        earlier = shuffle(running, (LANE - (1 << step)) & (LANES - 1))
        if (1 << step) <= LANE:
            running += earlier
    if LANE == LANES - 1:
        warp_totals[WARP] = running
    barrier()
    for warp in range(WARP):
        running += warp_totals[warp]
    return running - value


@rawkernel_helper
def is_last_thread() -> bool:
    return THREAD == N_THREADS - 1


@rawkernel_helper
def owner_of(position: int, offsets: In[int64], n_owners: int) -> int:
    """The one whose stretch, from its offset up to the next one's, holds `position`."""
    low = 0
    high = n_owners
    while high - low > 1:
        middle = low + ((high - low) >> 1)
        if offsets[middle] <= position:
            low = middle
        else:
            high = middle
    return low
