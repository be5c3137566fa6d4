"""Reduces a formula over a range of positions for each row."""

from typing import Any

import cupy
from numpy import float64, int64

from gpuboost.backend.operands import Array, Formula, Namespace, count_rows
from gpuboost_cupy.kernel import rawkernel
from gpuboost_cupy.language import (
    LANE,
    LANES,
    Fixed,
    Int32,
    Int64,
    Out,
    Traced,
    greater,
    grid_steps,
    local,
    shuffle,
    steps,
    unrolled,
    wrapping_add,
)
from gpuboost_cupy.workspace import Workspace

A_POSITION = (int64(0),)


@rawkernel(block=256)
def reduce_over_ranges(
    formula: Traced,
    bounds: Traced,
    n_rows: Int64,
    n_sums: Fixed,
    team_bits: Int32,
    results: Out[int64],
) -> None:
    """A team of 2**team_bits lanes takes a row. Lanes past the last row stay for the shuffles."""
    member = LANE & ((1 << team_bits) - 1)
    for thread in grid_steps(((n_rows << team_bits) + LANES - 1) & -LANES):
        row = thread >> team_bits
        own = local(int64, formula.n_results)
        if row < n_rows:
            ends = bounds.run(row)
            for position in steps(ends[0] + member, ends[1], 1 << team_bits):
                values = formula.run(row, position)
                for k in unrolled(formula.n_results):
                    value = values[k]
                    own[k] = wrapping_add(own[k], value) if k < n_sums else greater(own[k], value)
        for k in unrolled(formula.n_results):
            for step in range(team_bits):
                value = shuffle(own[k], LANE ^ (1 << step))
                own[k] = wrapping_add(own[k], value) if k < n_sums else greater(own[k], value)
            if member == 0 and row < n_rows:
                results[k * n_rows + row] = own[k]


def reduce_ranges(
    space: Workspace,
    starts: Array | int,
    stops: Array | int,
    formula: Formula,
    operands: tuple[Any, ...],
) -> Any:
    bound = space.bind(formula, operands, A_POSITION, stores=True)
    kinds = [output.kind for output in bound.program.outputs]
    if "row" in kinds:
        raise TypeError("each result over a range must be a Sum or a Max")
    bound.values.append(int64(0))
    n_rows, n_sums = count_rows((starts, stops, *operands)) or 0, kinds.count("sum")
    results = cupy.empty((len(kinds), n_rows), int64)
    if n_rows:
        # Neighbours tend to share a range, and so its loads: teams are only for filling the GPU.
        limits = space.limits
        team = min(limits.processors * limits.threads_per_processor // n_rows, LANES)
        team_bits = max(team, 1).bit_length() - 1
        reduce_over_ranges.launch(
            (limits.blocks_for(n_rows << team_bits, reduce_over_ranges.block),),
            *(bound, space.bind(_bounds, (starts, stops)), n_rows, n_sums, team_bits, results),
        )
    sums = (results[k] for k in range(n_sums))
    maxima = (results[k].view(float64) for k in range(n_sums, len(kinds)))
    return bound.program.arrange([next(sums if kind == "sum" else maxima) for kind in kinds])


def _bounds(xp: Namespace, start: Array, stop: Array) -> tuple[Array, Array]:
    return start, stop
