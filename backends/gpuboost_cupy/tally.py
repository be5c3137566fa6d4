"""Adds int64 values into a table of totals, by way of shared memory if the table is small.

Lanes spread over `copies` of each total there. With no copies, they add to the totals themselves.
"""

from typing import Any, NamedTuple

from numpy import int64, uint32

from gpuboost_cupy.device import Limits
from gpuboost_cupy.language import (
    LANE,
    LANES,
    N_THREADS,
    THREAD,
    Out,
    atomic_add,
    barrier,
    greater,
    quotient,
    rawkernel_helper,
    shared,
    steps,
    wrapping_add,
)

TALLIERS = 512
LEAST_ROWS_PER_THREAD = 4
"""A block has its shared memory to clear and to hand in."""


class Plan(NamedTuple):
    grid: tuple[int]
    copies: int
    shared_bytes: int


def plan_tally(limits: Limits, n_rows: int, n_totals: int) -> Plan:
    # Half of the shared memory at most, so that two blocks fit on a processor.
    room = min(limits.shared_bytes_per_block // 16, n_rows) // n_totals
    copies = min(LANES, 1 << room.bit_length() >> 1)
    shared_bytes = 8 * copies * n_totals
    blocks = min(
        limits.resident_blocks(TALLIERS, shared_bytes),
        n_rows // (TALLIERS * LEAST_ROWS_PER_THREAD) + 1,
    )
    return Plan((blocks,), copies, shared_bytes)


@rawkernel_helper
def start_tally(n_cells: int) -> Any:
    """`n_cells` is the number of totals times their copies."""
    words = shared(uint32, 2 * n_cells)
    for cell in steps(THREAD, 2 * n_cells, N_THREADS):
        words[cell] = uint32(0)
    barrier()
    return words


@rawkernel_helper
def tally(
    words: Out[uint32], n_cells: int, copies: int, totals: Out[int64], position: int, value: int
) -> None:
    if copies == 0:
        atomic_add(totals, position, value)
    else:  # in two halves, since shared memory has no native 64-bit add
        cell = position * copies + (LANE & (copies - 1))
        low = uint32(value)
        carry = uint32(atomic_add(words, cell, low) + low < low)
        atomic_add(words, n_cells + cell, uint32(value >> 32) + carry)


@rawkernel_helper
def finish_tally(words: Out[uint32], n_cells: int, copies: int, totals: Out[int64]) -> None:
    barrier()
    for position in steps(THREAD, quotient(n_cells, greater(copies, 1)), N_THREADS):
        total = int64(0)
        for cell in steps(position * copies, (position + 1) * copies, 1):
            total = wrapping_add(total, (int64(words[n_cells + cell]) << 32) | int64(words[cell]))
        if total != 0:
            atomic_add(totals, position, total)
