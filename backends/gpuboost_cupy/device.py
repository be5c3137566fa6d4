"""What a GPU offers, and whether it will do."""

import os
from functools import cache
from typing import NamedTuple

import cupy

LEAST_CAPABILITY = 75
"""The first with the 64 KB of shared memory for a block that a histogram takes."""

RESERVED_SHARED_BYTES = 1024
"""What the driver keeps for itself beside each block's shared memory."""


class Limits(NamedTuple):
    processors: int
    threads_per_processor: int
    shared_bytes_per_processor: int
    shared_bytes_per_block: int

    def resident_blocks(self, threads: int, shared_bytes: int = 0) -> int:
        """How many such blocks can run at once."""
        by_memory = self.shared_bytes_per_processor // (shared_bytes + RESERVED_SHARED_BYTES)
        return self.processors * max(1, min(self.threads_per_processor // threads, by_memory))

    def blocks_for(self, n_items: int, threads: int) -> int:
        """Enough for a thread an item, but no more than can run at once."""
        most = self.processors * (self.threads_per_processor // threads)
        return max(1, min(-(-n_items // threads), most))


@cache
def limits_of(index: int) -> Limits:
    attributes = cupy.cuda.Device(index).attributes
    return Limits(
        attributes["MultiProcessorCount"],
        attributes["MaxThreadsPerMultiProcessor"],
        attributes["MaxSharedMemoryPerMultiprocessor"],
        attributes["MaxSharedMemoryPerBlockOptin"],
    )


def free_bytes() -> int:
    """On the current device, counting what CuPy's pool holds idle, and within the pool's limit."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, limit - pool.used_bytes()) if (limit := pool.get_limit()) else free


def current_device() -> int:
    return cupy.cuda.runtime.getDevice()


def why_unusable(index: int | None) -> str | None:
    """Why kernels can't run on this device, or on the current one if None."""
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if (index or 0) >= count:
            return f"there is no GPU number {index or 0}: CUDA sees {count}"
        return _why_unsuited(current_device() if index is None else index, os.getpid())
    except (RuntimeError, MemoryError) as error:
        return f"CUDA finds no working driver and GPU ({error})"


@cache
def _why_unsuited(index: int, process: int) -> str | None:
    with cupy.cuda.Device(index) as device:
        if int(capability := device.compute_capability) < LEAST_CAPABILITY:
            return f"the GPU is sm_{capability}, and sm_{LEAST_CAPABILITY} or later is needed"
        free_bytes()  # raises without a context, which a busy GPU or a forked process can't have
    return None


def describe_device(index: int) -> str:
    """All that could change what the kernels compute there, but for our own code."""
    runtime = cupy.cuda.runtime
    name = runtime.getDeviceProperties(index)["name"].decode()
    compiler = ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
    return (
        f"{name} (sm_{cupy.cuda.Device(index).compute_capability}), "
        f"driver {runtime.driverGetVersion()}, NVRTC {compiler}, CuPy {cupy.__version__}"
    )
