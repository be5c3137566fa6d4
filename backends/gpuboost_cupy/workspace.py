"""What the loops of one fit or prediction share."""

from functools import cached_property
from typing import Any

import cupy
import numpy as np

from gpuboost.backend.operands import Array
from gpuboost_cupy.device import free_bytes, limits_of
from gpuboost_cupy.formulas import Formulas

COUNTERS_PER_BATCH = 1024


class Workspace:
    def __init__(self, device_index: int, n_threads: int) -> None:
        self.limits, self.n_threads = limits_of(device_index), n_threads
        self.bind = Formulas().bind
        self.kept: dict[Any, Any] = {}
        """Device memory that a loop reuses from call to call."""
        self._n_counters_used = 0

    @cached_property
    def free_bytes(self) -> int:
        """As it was when first asked, since asking the driver is slow."""
        return free_bytes()

    def buffer(self, name: Any, size: int, dtype: Any) -> Array:
        """A flat array of at least this size, that starts as zeros and keeps what is written."""
        array = self.kept.get(name)
        if array is None or array.size < size:
            array = self.kept[name] = None  # so that the pool can hand its memory on
            array = self.kept[name] = cupy.zeros(size, dtype)
        return array

    def counters(self, count: int) -> Array:
        """New int64 zeros, cut from a batch so that they need no launch of their own."""
        batch, first = self.kept.get("counters"), self._n_counters_used
        if batch is None or first + count > batch.size:
            batch = self.kept["counters"] = cupy.zeros(max(count, COUNTERS_PER_BATCH), np.int64)
            first = 0
        self._n_counters_used = first + count
        return batch[first : first + count]


def reuse(out: Array | None, shape: tuple[int, ...], dtype: Any) -> Array:
    """`out` if it is such an array, and otherwise a new one."""
    fits = out is not None and out.shape == shape and out.dtype == dtype
    return out if fits else cupy.empty(shape, dtype)
