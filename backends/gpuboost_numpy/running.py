"""The running sums of one feature's cells, laid out so that a formula over them vectorizes."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backend.protocol import CODES
from gpuboost_numpy.compiler import helper
from gpuboost_numpy.intrinsics import F64, I32, I64, element

LANES = 8
"""Cells are taken this many at a time, so a buffer of them needs as many to spare at its end."""
STRIDE = CODES + LANES
MAX_VECTOR_CHANNELS = 4

# An integer added to the bits of this float is added to its value. So running sums become floats
# by one subtraction, where most processors have no vector instruction to convert int64.
MAGIC = 1.5 * 2.0**52
MAGIC_BITS = int(np.float64(MAGIC).view(np.int64))


@cache
def running_sums(n_channels: int) -> tuple[Any, Any]:
    """`run_up(cells, start, count, running)` and `sums_at(running, index, extra)`.

    The first sums `count` cells, and repeats their total up to the next multiple of LANES. The
    second gives each channel's sum at `index`, plus its entry of `extra`, as floats.
    """

    @helper(n_channels)
    def run_up_by_cell(cells: Any, start: int, count: int, running: Any) -> None:
        for channel in range(n_channels):
            total = 0
            for k in range(-(-count // LANES) * LANES):
                total += cells[start + k * n_channels + channel] if k < count else 0
                running[channel * STRIDE + k] = total

    @intrinsic
    def run_up_by_vector(_: Any, cells: Any, start: Any, count: Any, running: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
            first = element(context, builder, cells, *given[:2])
            _emit_vector_sums(builder, n_channels, first, *given[2:])

        return types.void(cells, types.int64, types.int64, running), emit

    @intrinsic
    def sums_at(_: Any, running: Any, index: Any, extra: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            values = []
            for channel in range(n_channels):
                position = builder.add(given[1], I64(channel * STRIDE))
                total = builder.load(builder.gep(given[0], [position], inbounds=True))
                added = builder.add(builder.extract_value(given[2], channel), I64(MAGIC_BITS))
                values.append(
                    builder.fsub(builder.bitcast(builder.add(total, added), F64), F64(MAGIC))
                )
            return context.make_tuple(builder, signature.return_type, values)

        extras = types.UniTuple(types.int64, n_channels)
        return types.UniTuple(types.float64, n_channels)(running, types.int64, extras), emit

    return run_up_by_vector if n_channels <= MAX_VECTOR_CHANNELS else run_up_by_cell, sums_at


def _emit_vector_sums(builder: Any, n_channels: int, first: Any, count: Any, running: Any) -> None:
    """Compilers don't vectorize running sums. Here, three shifted additions give eight of them."""
    width = LANES * n_channels
    block, wide = ir.VectorType(first.type.pointee, width), ir.VectorType(I64, LANES)
    zeros = block(None)

    def lanes(vector: Any, chosen: Any) -> Any:
        indices = ir.VectorType(I32, len(chosen))(list(chosen))
        return builder.shuffle_vector(vector, vector.type(None), indices)

    carried = cgutils.alloca_once_value(builder, zeros)
    with cgutils.for_range_slice(builder, I64(0), count, I64(LANES)) as (k, _):
        address = builder.gep(first, [builder.mul(k, I64(n_channels))])
        sums = builder.load(builder.bitcast(address, block.as_pointer()), align=4)
        numbers = ir.VectorType(I32, width)([lane // n_channels for lane in range(width)])
        n_left = builder.insert_element(numbers, builder.trunc(builder.sub(count, k), I32), I32(0))
        sums = builder.select(
            builder.icmp_signed("<", numbers, lanes(n_left, [0] * width)), sums, zeros
        )
        for shift in (n_channels, 2 * n_channels, 4 * n_channels):
            sums = builder.add(sums, lanes(sums, [*[width] * shift, *range(width - shift)]))
        before = builder.load(carried)
        own_total = lanes(sums, [*range(width - n_channels, width)] * LANES)
        builder.store(builder.add(before, own_total), carried)
        sums = builder.add(sums, before)
        for channel in range(n_channels):
            values = lanes(sums, range(channel, width, n_channels))
            address = builder.gep(running, [builder.add(k, I64(channel * STRIDE))])
            values = values if values.type == wide else builder.sext(values, wide)
            builder.store(values, builder.bitcast(address, wide.as_pointer()), align=8)
