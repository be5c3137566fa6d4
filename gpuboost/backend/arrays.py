"""Moving arrays between libraries and devices."""

from typing import Any

import array_api_compat
import numpy as np

from gpuboost.backend.operands import Array, Namespace


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array of an Array API library other than NumPy."""
    is_numpy = isinstance(value, np.ndarray | np.generic)
    return not is_numpy and array_api_compat.is_array_api_obj(value)


def place_of(array: Array) -> tuple[Namespace, Any]:
    """The namespace and the device of an array."""
    if not is_foreign(array):
        return np, "cpu"
    return array_api_compat.array_namespace(array), array_api_compat.device(array)


def to_host(array: Array) -> np.ndarray:
    return np.from_dlpack(array, device="cpu") if is_foreign(array) else np.asarray(array)


def move(array: Array, xp: Namespace, device: Any) -> Array:
    """`array` in that namespace and on that device, copied only if need be."""
    if xp is np:
        return to_host(array)
    if is_foreign(array) and place_of(array)[0] is not xp:
        array = to_host(array)
    return xp.asarray(array, device=device)
