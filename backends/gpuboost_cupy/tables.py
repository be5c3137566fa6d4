"""Brings the caller's table to the kernels: in place if it is on a GPU, and otherwise in pieces."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cupy
import numpy as np
from array_api_compat import cupy as xp

from gpuboost.backend.arrays import cuda_device_of, move, to_host
from gpuboost.backend.operands import Array

PIECE_BYTES = 2**25
COPIERS = 8
"""One thread fills pinned memory several times slower than the bus empties it."""
LEAST_BYTES_PER_COPIER = 2**20


def on_this_device(array: Array) -> Array:
    """An array that is on some GPU, as CuPy's, copied only if that GPU is not the current one."""
    if not isinstance(array, cupy.ndarray):
        with cupy.cuda.Device(cuda_device_of(array)):  # its stream then waits for the producer's
            array = cupy.from_dlpack(array)
    return move(array, xp, cupy.cuda.Device())


def pieces(
    table: Array, n_threads: int, rows: np.ndarray | None = None
) -> Iterator[tuple[int, Array]]:
    """Consecutive rows on the device, each time with the number of the first.

    A piece is valid for the launches made before the next is asked for. Only a host table may
    come with `rows` to choose.
    """
    if (table.shape[0] if rows is None else len(rows)) == 0:
        return
    if cuda_device_of(table) is None:
        yield from _uploaded(to_host(table), rows, min(n_threads, COPIERS))
        return
    table = on_this_device(table)
    yield 0, table.copy() if any(stride % table.itemsize for stride in table.strides) else table


def _uploaded(
    table: np.ndarray, rows: np.ndarray | None, n_threads: int
) -> Iterator[tuple[int, Array]]:
    """While one pinned buffer is on its way, the host fills the other."""
    n_rows, n_features = table.shape[0] if rows is None else len(rows), table.shape[1]
    height = min(n_rows, max(1, PIECE_BYTES // (n_features * table.itemsize)))
    by_column = abs(table.strides[0]) < abs(table.strides[1])  # as data frames are
    stream = cupy.cuda.get_current_stream()
    arrived = cupy.empty(height * n_features, table.dtype)
    buffers = [
        (_pinned_like(arrived), cupy.cuda.Event(disable_timing=True))
        for _ in range(1 if height == n_rows else 2)
    ]

    def shaped(flat: Array) -> Array:
        return flat.reshape(n_features, -1).T if by_column else flat.reshape(-1, n_features)

    def fill(piece: np.ndarray, first: int, start: int, stop: int) -> None:
        wanted = slice(first + start, first + stop)
        piece[start:stop] = table[wanted if rows is None else rows[wanted]]

    try:
        with ThreadPoolExecutor(n_threads) as pool:
            for turn, first in enumerate(range(0, n_rows, height)):
                buffer, sent = buffers[turn % 2]
                count = min(height, n_rows - first)
                staged, target = buffer[: count * n_features], arrived[: count * n_features]
                n_parts = max(1, min(n_threads, staged.nbytes // LEAST_BYTES_PER_COPIER))
                cuts = [count * part // n_parts for part in range(n_parts + 1)]
                sent.synchronize()
                spread = pool.map if n_parts > 1 else map
                list(spread(partial(fill, shaped(staged), first), cuts[:-1], cuts[1:]))
                target.set(staged, stream=stream)
                sent.record(stream)
                yield first, shaped(target)
    finally:
        for _, sent in buffers:  # the pool may hand their memory to anyone next
            sent.synchronize()


def _pinned_like(array: Array) -> np.ndarray:
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(array.nbytes), array.dtype, array.size)
