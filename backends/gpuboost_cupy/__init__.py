"""The loops as CUDA kernels, written in Python and run through CuPy."""

from gpuboost_cupy.backend import CupyBackend
from gpuboost_cupy.device import current_device, describe_device, why_unusable

__all__ = ["CupyBackend", "current_device", "describe_device", "why_unusable"]
