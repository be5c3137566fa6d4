"""The loops that run a formula on each row: `apply`, `stack` and `sum_by`."""

from typing import Any

import cupy
from numpy import float64, int32, int64

from gpuboost.backend.operands import Array, Formula, count_rows, leaves
from gpuboost_cupy.kernel import rawkernel
from gpuboost_cupy.language import (
    LANE,
    Fixed,
    In,
    Int32,
    Int64,
    Out,
    Traced,
    atomic_add,
    atomic_max,
    greater,
    grid_steps,
    local,
    unrolled,
    wrapping_add,
)
from gpuboost_cupy.tally import TALLIERS, finish_tally, plan_tally, start_tally, tally
from gpuboost_cupy.teamwork import warp_max, warp_sum
from gpuboost_cupy.workspace import Workspace, reuse


@rawkernel(block=256)
def apply_formula(formula: Traced, n_rows: Int64, n_sums: Fixed, totals: Out[int64]) -> None:
    own = local(int64, formula.n_results)
    for row in grid_steps(n_rows):
        values = formula.run(row)
        for k in unrolled(formula.n_results):
            own[k] = wrapping_add(own[k], values[k]) if k < n_sums else greater(own[k], values[k])
    for k in unrolled(formula.n_results):
        total = warp_sum(own[k]) if k < n_sums else warp_max(own[k])
        if LANE == 0 and total != 0:
            if k < n_sums:
                atomic_add(totals, k, total)
            else:
                atomic_max(totals, k, total)


@rawkernel(block=256)
def stack_results(formula: Traced, n_rows: Int64, stacked: Out[int32]) -> None:
    for row in grid_steps(n_rows):
        values = formula.run(row)
        for k in unrolled(formula.n_results):
            stacked[row * formula.n_results + k] = values[k]


@rawkernel(block=TALLIERS)
def sum_groups(
    formula: Traced,
    groups: In[int32],
    n_rows: Int64,
    n_groups: Int32,
    copies: Int32,
    totals: Out[int64],
) -> None:
    n_cells = copies * n_groups * formula.n_results
    words = start_tally(n_cells)
    for row in grid_steps(n_rows):
        group = groups[row]
        if group >= 0 and group < n_groups:
            values = formula.run(row)
            for k in unrolled(formula.n_results):
                tally(words, n_cells, copies, totals, int64(k) * n_groups + group, values[k])
    finish_tally(words, n_cells, copies, totals)


def apply(space: Workspace, formula: Formula, operands: tuple[Any, ...], out: Any, at: int) -> Any:
    bound, n_rows = space.bind(formula, operands, stores=True), count_rows(operands)
    outputs = bound.program.outputs
    earlier = [] if n_rows is None else leaves(out)
    shape = () if n_rows is None else (n_rows,)
    n_totals = bound.printed.n_results
    n_sums = sum(output.kind == "sum" for output in outputs) if n_totals else 0
    totals = space.counters(n_totals) if n_totals else space.buffer("no totals", 1, int64)

    results, next_sum, next_max = [], 0, n_sums
    for position, (kind, dtype, _) in enumerate(outputs):
        if kind == "sum":
            results.append(totals[next_sum])
            next_sum += 1
        elif kind == "max":
            results.append(totals.view(float64)[next_max])
            next_max += 1
        else:
            array = earlier[position] if earlier else cupy.empty(shape, dtype)
            if earlier and (array.dtype != dtype or array.size < at + (n_rows or 0)):
                raise ValueError(f"`out` has no room for {n_rows} {dtype} results from {at}")
            results.append(array)
            bound.values.append(array)
    bound.values.append(int64(at if earlier else 0))

    if n_rows != 0:
        blocks = space.limits.blocks_for(n_rows or 1, apply_formula.block)
        apply_formula.launch((blocks,), bound, n_rows or 1, n_sums, totals)
    return bound.program.arrange(results)


def stack(space: Workspace, formula: Formula, operands: tuple[Any, ...], out: Array) -> Array:
    bound, n_rows = space.bind(formula, operands), count_rows(operands) or 0
    stacked = reuse(out, (n_rows, bound.printed.n_results), int32)
    blocks = space.limits.blocks_for(n_rows, stack_results.block)
    stack_results.launch((blocks,), bound, n_rows, stacked)
    return stacked


def sum_by(
    space: Workspace, groups: Array, n_groups: int, formula: Formula, operands: tuple[Any, ...]
) -> tuple[Array, ...]:
    bound, n_rows = space.bind(formula, operands), groups.shape[0]
    totals = cupy.zeros((bound.printed.n_results, n_groups), int64)
    if totals.size:
        grid, copies, shared_bytes = plan_tally(space.limits, n_rows, totals.size)
        sum_groups.launch(
            grid, bound, groups, n_rows, n_groups, copies, totals, shared_bytes=shared_bytes
        )
    return tuple(totals[k] for k in range(totals.shape[0]))
