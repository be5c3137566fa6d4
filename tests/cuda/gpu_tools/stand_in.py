"""A strict stand-in for `cupy`, on NumPy and the emulator.

It has only names that CuPy has, binds calls to CuPy's signatures, refuses host arrays and arrays
of another device, fills new memory with garbage, and counts launches and waits.
"""

import inspect
import operator
from contextlib import suppress
from functools import cache
from types import ModuleType

import cupy as real
import numpy as np

from gpu_tools.emulator import Emulated, KernelError
from gpu_tools.gpu_model import ATTRIBUTES, NULL_STREAM, Device, cuda, current, machine, pool

DLPACK_CUDA = 2
MOST_PARAMETER_BYTES = 32_764
WAITING = {"nonzero", "flatnonzero", "unique", "bincount", "repeat", "nanmin", "nanmax", "isin"}
VIEWS = {"reshape", "transpose", "moveaxis", "swapaxes", "broadcast_to", "expand_dims", "squeeze"}
ON_HOST = {"isdtype", "issubdtype", "result_type", "can_cast", "promote_types", "broadcast_shapes"}
OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, device_id):
        self._values, self._device_id = values, device_id

    device = property(lambda self: Device(self._device_id))
    T = property(lambda self: ndarray(self._values.T, self._device_id))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._device_id

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, ndarray | np.ndarray | list) for part in parts):
            has_ellipsis = any(part is ... for part in parts)  # which keeps a 0-D result a view
            return ndarray(self._values[parts if has_ellipsis else (*parts, ...)], self._device_id)
        if any(getattr(part, "dtype", None) == np.bool_ for part in parts):
            machine.wait()
        return _compute("getitem", operator.getitem, self, key)

    def __setitem__(self, key, value):
        machine.launch("setitem")
        _unwrap(self)[_unwrap(key)] = _unwrap(value)

    def get(self):
        assert self._device_id == current.device or current.stream is NULL_STREAM, "wrong stream"
        machine.wait()
        machine.places.add((self._device_id, current.stream))
        machine.bytes_to_host += self.nbytes
        return self._values.copy()

    def set(self, arr, stream=None):
        assert (arr.dtype, arr.shape) == (self.dtype, self.shape)
        assert self.flags.c_contiguous
        machine.places.add((self._device_id, stream or current.stream))
        machine.bytes_to_device += self.nbytes
        machine.copies_in_flight.append((arr, [arr.tobytes()]))
        _unwrap(self)[...] = arr

    def astype(self, dtype, order="K", copy=True):
        if not copy and dtype == self.dtype:
            return self
        return _compute("astype", np.ndarray.astype, self, dtype, order)

    def copy(self, order="C"):
        return _compute("copy", np.ndarray.copy, self, order)

    def reshape(self, *shape):
        return _view(np.ndarray.reshape, self, *shape)

    def view(self, dtype):
        return _view(np.ndarray.view, self, dtype)


def _unwrap(value):
    if isinstance(value, ndarray):
        if value._device_id != current.device:
            raise ValueError(f"the array is on device {value._device_id}, not the current one")
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return tuple(map(_unwrap, value)) if isinstance(value, list | tuple) else value


def _own(values):
    """Results as new device memory. Like CuPy's, a reduction gives a 0-D array."""
    if isinstance(values, tuple | list):
        return tuple(map(_own, values))
    if not isinstance(values, np.ndarray | np.generic | int):
        return values
    values = np.asarray(values)
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    values = values if values.base is None else values.copy()
    machine.allocate(values)
    return ndarray(values, current.device)


def _compute(name, function, *args, **kwargs):
    machine.launch(name)
    if name in WAITING:
        machine.wait()
    with np.errstate(all="ignore"):
        return _own(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))


def _view(function, array, *args, **kwargs):
    values = function(array._values, *args, **kwargs)
    if values.size and not np.may_share_memory(values, array._values):
        return _compute("copy", function, array, *args, **kwargs)
    return ndarray(values, array._device_id)


def _add_operator(name, flipped=False):
    function = getattr(operator, f"__{name}__")

    def method(*operands):
        return _compute(name, function, *(operands[::-1] if flipped else operands))

    setattr(ndarray, f"__{'r' * flipped}{name}__", method)


for _name in OPERATORS.split():
    _add_operator(_name)
    _add_operator(_name, flipped=True)
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    _add_operator(_name)
for _name in ("dtype", "shape", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for _type in (bool, int, float):
    setattr(ndarray, f"__{_type.__name__}__", lambda self, convert=_type: convert(self.get()))


def array(obj, dtype=None, copy=True, order="K"):
    if not isinstance(obj, ndarray):
        result = _own(np.array(obj, dtype, order=order))
        machine.bytes_to_device += result.nbytes
        return result
    as_asked = np.asarray(obj._values, dtype, order=order)
    if not copy and as_asked is obj._values and obj._device_id == current.device:
        return obj
    if obj._device_id != current.device:  # CuPy orders the copy only with this device's work
        assert obj._device_id not in machine.busy, "copied from a GPU that may still be writing"
        assert obj.flags.forc, "copied from a GPU that is still packing it"
    return _compute("copy", lambda: np.array(as_asked))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, None, order or "K")


def empty(shape, dtype=float, order="C"):
    values = np.empty(shape, dtype, order)
    values.reshape(-1, order="A").view(np.uint8).fill(0xA5)
    return _own(values)


def from_dlpack(array):
    """Another library's array hands over one of the stand-in's, in place of a capsule."""
    kind, device_id = array.__dlpack_device__()
    if kind != DLPACK_CUDA or device_id != current.device:
        raise BufferError("the array must be on the current GPU")
    return array.__dlpack__(stream=current.stream)


_emulated = cache(Emulated)


class RawKernel:
    def __init__(self, code, name, options=()):
        self._kernel, self._device_id = _emulated(code, name), current.device
        self.max_dynamic_shared_size_bytes = 48 * 1024
        machine.sources[code] = options

    def __call__(self, grid, block, args, *, shared_mem=0):
        kernel, [threads] = self._kernel, block
        # The opt-in holds for the device on which it was made.
        limit = self.max_dynamic_shared_size_bytes if current.device == self._device_id else 0
        fits = shared_mem <= limit <= ATTRIBUTES["MaxSharedMemoryPerBlockOptin"]
        fits &= threads % 32 == 0 and threads <= kernel.most_threads <= 1024
        fits &= type(grid) is tuple and min(grid) > 0 and max(grid[1:], default=1) < 2**16
        fits &= 8 * len(args) <= MOST_PARAMETER_BYTES
        if not fits:
            raise KernelError(f"{kernel.name}: can't launch {grid} x {block}, {shared_mem} bytes")
        machine.launch(kernel.name)
        backwards = machine.launches[kernel.name] % 2 == 0  # so that both schedules are tried
        kernel.run(grid, threads, _unwrap(args), shared_mem, backwards)


def _function(name):
    function, signature = getattr(np, name), None
    with suppress(TypeError, ValueError):
        signature = inspect.signature(getattr(real, name))

    def call(*args, **kwargs):
        if signature is not None:
            signature.bind(*args, **kwargs)
        if name in VIEWS:
            return _view(function, *args, **kwargs)
        if name == "arange":  # NumPy's takes no stop=None
            args = (*args, *(v for key in ("stop",) if (v := kwargs.pop(key, None)) is not None))
        return _compute(name, function, *args, **kwargs)

    call.__name__ = name
    return call


def make_module():
    members = {}
    for name in set(dir(real)) & set(np.__all__):
        value = getattr(np, name)
        if name in ON_HOST or isinstance(value, type | float | None):
            members[name] = value
        elif callable(value):
            members[name] = _function(name)
    members |= {each.__name__: each for each in (ndarray, array, asarray, empty, RawKernel)}
    members |= {"from_dlpack": from_dlpack, "cuda": cuda, "get_default_memory_pool": lambda: pool}
    module = ModuleType("cupy")
    vars(module).update(members, __version__=real.__version__)
    return module
