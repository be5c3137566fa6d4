"""The stand-in's machine: two small GPUs, with their streams and memory, and a count of events."""

import threading
import weakref
from collections import Counter
from types import SimpleNamespace

import cupy as real
import numpy as np

ATTRIBUTES = {  # an sm_75 with few processors
    "MultiProcessorCount": 3,
    "MaxThreadsPerMultiProcessor": 1024,
    "MaxSharedMemoryPerMultiprocessor": 2**16,
    "MaxSharedMemoryPerBlockOptin": 2**16,
}
assert all(hasattr(real.cuda.runtime, f"cudaDevAttr{name}") for name in ATTRIBUTES)


class Machine(SimpleNamespace):
    def reset(self):
        self.n_devices, self.capability, self.driver, self.memory_bytes = 2, "75", 12090, 2**30
        self.launches = Counter()
        """By kernel or function."""
        self.waits = self.bytes_to_host = self.bytes_to_device = self.pool_releases = 0
        self.places = set()
        """The (device, stream) of all that was launched or copied."""
        self.copies_in_flight = []
        self.busy = set()
        """The devices that have had work since the host last waited for them."""

    def launch(self, name):
        self.launches[name] += 1
        self.busy.add(current.device)
        self.places.add((current.device, current.stream))

    def wait(self, for_copies=None):
        self.waits += 1
        for source, as_queued in self.copies_in_flight if for_copies is None else for_copies:
            assert not as_queued or source.tobytes() == as_queued.pop(), "changed while in flight"

    def allocate(self, array):
        if self.used_bytes + array.nbytes > self.memory_bytes:
            raise real.cuda.memory.OutOfMemoryError(array.nbytes, self.used_bytes)
        self.used_bytes += array.nbytes
        weakref.finalize(array, self._free, array.nbytes)

    def _free(self, n_bytes):
        self.used_bytes -= n_bytes


machine = Machine(used_bytes=0, sources={})
machine.reset()


class _Context:
    """Makes itself the thread's current device or stream."""

    def __enter__(self):
        self._outer.append(getattr(current, self._sets))
        setattr(current, self._sets, getattr(self, "id", self))
        return self

    def __exit__(self, *exception):
        setattr(current, self._sets, self._outer.pop())

    def synchronize(self):
        machine.wait()


class Stream(_Context):
    _sets = "stream"

    def __init__(self, non_blocking=False):
        self._outer = []


class Device(_Context):
    _sets = "device"
    attributes = ATTRIBUTES
    compute_capability = property(lambda self: machine.capability)
    mem_info = property(lambda _: (machine.memory_bytes - machine.used_bytes, machine.memory_bytes))

    def __init__(self, device=None):
        self.id, self._outer = current.device if device is None else int(device), []
        assert self.id < machine.n_devices

    def synchronize(self):
        machine.wait()
        machine.busy.discard(self.id)

    def __int__(self):
        return self.id

    def __eq__(self, other):  # and so unhashable, like CuPy's
        return isinstance(other, Device) and other.id == self.id


class _Current(threading.local):
    """As in CuPy, each device has its own current stream."""

    def __init__(self):
        self.device, self._streams = 0, {}

    @property
    def stream(self):
        return self._streams.get(self.device, NULL_STREAM)

    @stream.setter
    def stream(self, stream):
        self._streams[self.device] = stream


NULL_STREAM, current = Stream(), _Current()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._copies, self._has_time = [], not disable_timing

    def record(self, stream=None):
        machine.copies_in_flight = [copy for copy in machine.copies_in_flight if copy[1]]
        self._copies, self.launches = list(machine.copies_in_flight), machine.launches.total()

    def synchronize(self):
        machine.wait(self._copies)


def _elapsed_milliseconds(start, end):
    """The stand-in's clock ticks once for each launch."""
    assert start._has_time
    assert end._has_time
    return float(end.launches - start.launches)


def _count_devices():
    if machine.n_devices == 0:
        raise real.cuda.runtime.CUDARuntimeError(100)  # cudaErrorNoDevice
    return machine.n_devices


def _release():
    machine.pool_releases += 1


def like(original, **members):
    """A namespace whose every member is known to exist in CuPy's."""
    assert all(hasattr(original, name) for name in members)
    return SimpleNamespace(**members)


pool = like(
    real.cuda.MemoryPool,
    used_bytes=lambda: machine.used_bytes,
    free_bytes=lambda: 0,
    get_limit=lambda: 0,
    free_all_blocks=_release,
)
cuda = like(
    real.cuda,
    Device=Device,
    Event=Event,
    Stream=Stream,
    get_current_stream=lambda: current.stream,
    get_elapsed_time=_elapsed_milliseconds,
    alloc_pinned_memory=lambda size: np.full(size, 0xA5, np.uint8).data,
    memory=like(real.cuda.memory, OutOfMemoryError=real.cuda.memory.OutOfMemoryError),
    nvrtc=like(real.cuda.nvrtc, getVersion=lambda: (0, 0)),
    runtime=like(
        real.cuda.runtime,
        getDevice=lambda: current.device,
        getDeviceCount=_count_devices,
        getDeviceProperties=lambda index: {"name": b"Emulated GPU"},
        driverGetVersion=lambda: machine.driver,
    ),
)
