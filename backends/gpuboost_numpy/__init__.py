"""The "numpy" back end: gpuboost's loops in Numba, on a team of threads."""

from gpuboost_numpy.backend import NumpyBackend

__all__ = ["NumpyBackend"]
