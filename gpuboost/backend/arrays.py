"""Moving arrays between libraries and devices."""

from typing import Any

import array_api_compat
import numpy as np

from gpuboost.backend.operands import Array, Namespace

DLPACK_CUDA, DLPACK_CUDA_MANAGED = 2, 13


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


def to_host(array: Array) -> np.ndarray:
    if not is_foreign(array):
        return np.asarray(array)
    if array_api_compat.is_cupy_array(array):
        return array.get()  # on the current stream, and so after the work that is queued there
    if array_api_compat.is_torch_array(array):  # older ones can't export to another device
        array = array.cpu()
    return np.from_dlpack(array, device="cpu")


def move(array: Array, xp: Namespace, device: Any) -> Array:
    """`array` in that namespace and on that device, copied only if need be."""
    if xp is np:
        return to_host(array)
    if is_foreign(array) and place_of(array)[0] is not xp:
        from_gpu = cuda_device_of(array) is not None
        between_gpus = from_gpu and cuda_device_of(xp.empty(0, device=device)) is not None
        array = xp.from_dlpack(array) if between_gpus else to_host(array)
    return xp.asarray(array, device=device)
