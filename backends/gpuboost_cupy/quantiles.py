"""Weighted quantiles by group, found a digit at a time from the top of the values' bits.

Each group has two searches, for its lower and its upper value. A pass adds up, by their next digit,
the weights of the rows that have a search's digits so far, and then picks that digit.
"""

from typing import Any

import cupy
from numpy import float64, int32, int64, uint64

from gpuboost.backend.operands import Array, Namespace
from gpuboost_cupy.kernel import rawkernel
from gpuboost_cupy.language import (
    In,
    Int32,
    Int64,
    Out,
    Traced,
    bits_of,
    from_bits,
    grid_steps,
    local,
    rawkernel_helper,
    to_int32,
    unrolled,
)
from gpuboost_cupy.tally import TALLIERS, finish_tally, plan_tally, start_tally, tally
from gpuboost_cupy.workspace import Workspace

KEY_BITS = 64
CHEAP_CELLS = 2**17
"""However few the rows, this many cells cost less than the launches of more passes."""
A_TOTAL = (int64(0),)


@rawkernel_helper
def key_of(value: Any) -> Any:
    """A uint64 in the order of the floats, and the same for both zeros."""
    sign = uint64(1) << uint64(63)
    bits = uint64(bits_of(value))
    return sign + bits if int64(bits) >= 0 else sign - (bits - sign)


@rawkernel_helper
def value_of(key: Any) -> Any:
    sign = uint64(1) << uint64(63)
    return from_bits(int64(key - sign if int64(key) < 0 else sign + (sign - key)))


@rawkernel(block=TALLIERS)
def weigh_digits(
    groups: In[int32],
    values: In[float64],
    weights: In[int64],
    has_weights: Int32,
    n_rows: Int64,
    n_groups: Int32,
    prefixes: In[uint64],
    shift: Int32,
    width: Int32,
    copies: Int32,
    cells: Out[int64],
) -> None:
    """`cells` is [groups, searches, digits]. While two searches agree, they use the first's."""
    n_cells = (2 * copies * n_groups) << width
    words = start_tally(n_cells)
    for row in grid_steps(n_rows):
        group = int64(groups[row])
        if group >= 0 and group < n_groups:
            digits = key_of(values[row]) >> uint64(shift)
            prefix = digits >> uint64(width)
            search = 2 * group + int64(prefix != prefixes[2 * group])
            if prefix == prefixes[search]:
                cell = (search << width) + int64(digits - (prefix << uint64(width)))
                weight = weights[row] if has_weights != 0 else int64(1)
                tally(words, n_cells, copies, cells, cell, weight)
    finish_tally(words, n_cells, copies, cells)


@rawkernel(block=64)
def pick_digits(
    shares: Traced,
    n_groups: Int32,
    shift: Int32,
    width: Int32,
    cells: Out[int64],
    prefixes: Out[uint64],
    needed: Out[int64],
    found: Out[float64],
) -> None:
    """`needed` is the weight to reach among the rows with the prefix. Leaves `cells` zero again."""
    n_digits = 1 << width
    firsts = local(int64, 2)
    for group in grid_steps(n_groups):
        firsts[0] = (2 * group) << width
        firsts[1] = firsts[0] + (n_digits if prefixes[2 * group] != prefixes[2 * group + 1] else 0)
        if shift + width == KEY_BITS:
            total = int64(0)
            for digit in range(n_digits):
                total += cells[firsts[0] + digit]
            for side in unrolled(2):
                needed[2 * group + side] = shares.run(0, total)[side]

        for side in unrolled(2):
            search = 2 * group + side
            share = needed[search]
            running = int64(0)
            passed = int64(0)
            n_passed = 0
            for digit in range(n_digits - 1):  # with no way out, so that the loads overlap
                running += cells[firsts[side] + digit]
                passed = running if running < share else passed
                n_passed += to_int32(running < share)
            needed[search] = share - passed
            prefixes[search] = (prefixes[search] << uint64(width)) | uint64(n_passed)
            if shift == 0:
                key = prefixes[search]
                found[int64(side) * n_groups + group] = value_of(key) if share > 0 else float64(0)
        for digit in range(2 * n_digits):
            cells[firsts[0] + digit] = int64(0)


def quantile_by(
    space: Workspace,
    groups: Array,
    n_groups: int,
    values: Array,
    weights: Array | None,
    fraction: float,
) -> tuple[Array, Array]:
    n_rows, n_searches = groups.shape[0], 2 * n_groups
    found = cupy.empty((2, n_groups), float64)
    if n_groups == 0:
        return found[0], found[1]
    # With many groups the digits are narrower, so that the cells stay in proportion to the input.
    width = next((bits for bits in (8, 4) if n_searches << bits <= max(n_rows, CHEAP_CELLS)), 2)
    cells = space.buffer("digit weights", n_searches << width, int64)
    prefixes, needed = cupy.zeros(n_searches, uint64), cupy.empty(n_searches, int64)
    stand_ins = space.buffer("no weights", 1, int64)
    rows = (groups, values, stand_ins if weights is None else weights, weights is not None, n_rows)

    grid, copies, shared_bytes = plan_tally(space.limits, n_rows, n_searches << width)
    pickers = (space.limits.blocks_for(n_groups, pick_digits.block),)
    shares = space.bind(_shares, (float(fraction),), A_TOTAL)
    for shift in range(KEY_BITS - width, -1, -width):
        weigh_digits.launch(
            grid, *rows, n_groups, prefixes, shift, width, copies, cells, shared_bytes=shared_bytes
        )
        pick_digits.launch(pickers, shares, n_groups, shift, width, cells, prefixes, needed, found)
    return found[0], found[1]


def _shares(xp: Namespace, total: Array, fraction: Array) -> tuple[Array, ...]:
    """The least whole weights that reach and exceed the share, or 0 for a group of no weight."""
    share = fraction * xp.astype(total, xp.float64)
    wholes = (xp.ceil(share), xp.floor(share) + 1.0)
    return tuple(xp.where(total > 0, xp.astype(whole, xp.int64), 0) for whole in wholes)
