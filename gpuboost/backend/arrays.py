"""Moving arrays between libraries and devices."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import array_api_compat
import numpy as np

from gpuboost.backend.operands import Array, Namespace

DLPACK_CUDA, DLPACK_CUDA_MANAGED = 2, 13

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array of an Array API library other than NumPy."""
    is_numpy = isinstance(value, np.ndarray | np.generic)
    return not is_numpy and array_api_compat.is_array_api_obj(value)


def place_of(array: Array) -> tuple[Namespace, Any]:
    """The namespace and the device of an array."""
    if not is_foreign(array):
        return np, "cpu"
    return array_api_compat.array_namespace(array), array_api_compat.device(array)


def cuda_device_of(array: Array) -> int | None:
    """The number of the GPU that holds an array of any library, or None if none does."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    kind, index = array.__dlpack_device__()
    return index if kind in (DLPACK_CUDA, DLPACK_CUDA_MANAGED) else None


def made_current(*values: Any) -> AbstractContextManager[Any]:
    """Within the block, the current GPU is that of the first CuPy array among `values`, if any.

    CuPy computes on the current GPU and makes new arrays there, whatever device it is asked for.
    """
    kind = getattr(sys.modules.get("cupy"), "ndarray", ())
    return next((value.device for value in values if isinstance(value, kind)), nullcontext())


def on_its_arguments_gpu(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For array code that runs outside a back end, as the checks of input do."""

    @wraps(function)
    def wrapper(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        with made_current(*arguments, *named.values()):
            return function(*arguments, **named)

    return wrapper


def to_host(array: Array) -> np.ndarray:
    if not is_foreign(array):
        return np.asarray(array)
    if array_api_compat.is_cupy_array(array):
        with array.device:  # so that the copy follows the work on that GPU's current stream
            return array.get()
    if array_api_compat.is_torch_array(array):  # older ones can't export to another device
        array = array.detach().cpu()
    return np.from_dlpack(array, device="cpu")


def move(array: Array, xp: Namespace, device: Any) -> Array:
    """`array` in that namespace and on that device, copied only if need be."""
    if xp is np:
        return to_host(array)
    if is_foreign(array) and place_of(array)[0] is not xp:
        from_gpu = cuda_device_of(array) is not None
        between_gpus = from_gpu and cuda_device_of(xp.empty(0, device=device)) is not None
        array = xp.from_dlpack(array) if between_gpus else to_host(array)
    if array_api_compat.is_cupy_array(array) and array.device.id != device.id:
        return _to_another_gpu(array, xp, device)
    return xp.asarray(array, device=device)


def _to_another_gpu(array: Array, xp: Namespace, device: Any) -> Array:
    """CuPy queues the copy on the receiving GPU, in no order with the other's work."""
    array = xp.asarray(array, device=array.device, order="C")
    array.device.synchronize()
    copy = xp.asarray(array, device=device)
    device.synchronize()  # before the original's memory can be used again
    return copy
