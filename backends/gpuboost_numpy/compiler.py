"""How every loop is compiled.

A loop that is specialised, for a formula or a number of channels, passes that as its `variant`.
It goes into the symbol's name: two cached functions of one name, loaded into one process, would
both run the first one's code.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from gpuboost_numpy.cache import LoopCache

# Without Numba's runtime (_nrt) loops can't allocate, and threads share no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def loop(*variant: object) -> Callable[[Any], Any]:
    """For a function that Python calls. It runs without the GIL, and is cached on disk."""

    def decorate(function: Any) -> Any:
        compiled = numba.njit(nogil=True, **_OPTIONS)(_named(function, variant))
        with suppress(RuntimeError):  # there is no folder that we may write to
            compiled._cache = LoopCache(function)
        return compiled

    return decorate


def helper(*variant: object) -> Callable[[Any], Any]:
    """For a function that only loops call."""
    options = {"no_cpython_wrapper": True, **_OPTIONS}
    return lambda function: numba.njit(**options)(_named(function, variant))


def _named(function: Any, variant: tuple[object, ...]) -> Any:
    function.__qualname__ = "_".join([function.__module__, function.__name__, *map(str, variant)])
    return function
