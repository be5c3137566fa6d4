"""Runs a formula as it stands, on whole arrays of any Array API library."""

from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from gpuboost.backend.functions import ExactFunctions
from gpuboost.backend.operands import Array, Formula, Namespace, map_operands


class WholeArrays(ExactFunctions):
    """The `xp` that a formula gets: `library`, with our functions in place of its inexact ones."""

    def __init__(self, library: Namespace, device: Any) -> None:
        self._library, self._device = library, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def run(self, formula: Formula, *operands: Any) -> Any:
        def prepare(leaf: Any, is_table: bool) -> Any:
            array = self.asarray(leaf)
            return _Lookup(self._library, array) if is_table and array.ndim else array

        # `where` computes both branches, and the one it drops may well divide by zero.
        with np.errstate(all="ignore"):
            return formula(self, *map_operands(prepare, operands))

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        if dtype is None and type(value) in (int, float):
            dtype = self.int64 if isinstance(value, int) else self.float64
        return self._library.asarray(value, dtype=dtype, device=self._device)

    def astype(self, x: Array, dtype: Any) -> Array:
        return self._library.astype(self.asarray(x), dtype)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if not hasattr(a, "dtype") and not hasattr(b, "dtype"):  # the standard wants one array
            a = self.asarray(float(a) if isinstance(b, float) else a)
        return self._library.where(condition, a, b)

    def power_of_two(self, k: Array) -> Array:
        return _Lookup(self._library, self._powers)[k + 1022]

    def exponent(self, x: Array) -> Array:
        magnitudes = self.reshape(self.where(x != x, inf, self.abs(x)), (-1,))
        reached = self.searchsorted(self._powers, magnitudes, side="right")
        return self.astype(self.reshape(reached, x.shape), self.int64) - 1023

    @cached_property
    def _powers(self) -> Array:
        return self.asarray(np.append(np.ldexp(1.0, np.arange(-1022, 1024)), inf))


class _Lookup:
    def __init__(self, xp: Namespace, values: Array) -> None:
        self._xp, self._values = xp, values

    def __getitem__(self, index: Array) -> Array:
        xp = self._xp
        flat = xp.astype(xp.reshape(index, (-1,)), xp.int64)
        return xp.reshape(xp.take(self._values, flat), index.shape)


on_host = WholeArrays(np, "cpu")
