"""Compiles a Python kernel for the arguments it is given, and launches it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints

import cupy
import numpy as np

from gpuboost_cupy.language import Fixed, In, Matrix, Out, Traced
from gpuboost_cupy.printer import Field, c_type
from gpuboost_cupy.transpiler import (
    ArrayType,
    FixedType,
    FormulaType,
    MatrixType,
    Scalar,
    transpile,
)

OPTIONS = ("--std=c++17", "--fmad=false")

# The emulator in the tests has its own, checked, versions of the first part. The conversions are
# PTX because CuPy compiles with -ftz=true, under which a cast turns a subnormal float32 into zero.
PRELUDE = """\
#ifndef EMULATED
#define INLINE __device__ __forceinline__
#define POINTER(T) T*
#define READ_ONLY(T) const T* __restrict__
#define STRIDED(T) const T* __restrict__
#define SHARED(T, length) reinterpret_cast<T*>(shared_bytes)
#define ATOMIC(array, index) ((array) + (index))
extern __shared__ __align__(16) char shared_bytes[];
INLINE double widen(float x) { double y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y; }
INLINE float shorten(double x) {
  float y; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); return y;
}
#endif
INLINE double widen(double x) { return x; }
template <class T> INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T greater(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T wrapping_add(T a, T b) {
  return static_cast<T>(static_cast<unsigned long long>(a) + static_cast<unsigned long long>(b));
}
template <class T, int N> struct Values {
  T values[N ? N : 1];
  INLINE T& operator[](int i) { return values[i]; }
};
template <class T> struct Matrix {
  STRIDED(T) first;
  long long row_step, column_step;
  INLINE double at(long long row, long long column) const {
    return widen(first[row * row_step + column * column_step]);
  }
};"""

_ARRAY_FORMS = {In: "READ_ONLY({})", Out: "POINTER({})"}


class Kernel:
    def __init__(self, function: Callable[..., None], block: int) -> None:
        self.name, self.block, self._function = function.__name__, block, function
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def launch(self, grid: tuple[int, ...], *arguments: Any, shared_bytes: int = 0) -> None:
        """On the current device and stream. Arrays go unchecked, for the sake of small fits."""
        variant, values = [], []
        for kind, argument in zip(self._kinds, arguments, strict=True):
            if kind is In:
                values.append(argument)
            elif kind is Traced:
                variant.append(argument.printed)
                values += argument.values
            elif kind is Fixed:
                variant.append(argument)
            elif kind is Matrix:
                variant.append(argument.dtype)
                steps = (np.int64(stride // argument.itemsize) for stride in argument.strides)
                values += (argument, *steps)
            else:
                values.append(kind(argument))

        key = (cupy.cuda.runtime.getDevice(), *variant)
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = self._compile(variant)
        compiled(grid, (self.block,), tuple(values), shared_mem=shared_bytes)

    def source(self, variant: Sequence[Any]) -> str:
        """`variant` has the `Printed`, number or dtype of each `Traced`, `Fixed` or `Matrix`."""
        choices = iter(variant)
        structs, types, parameters, passed = {}, [], [], []
        for (name, hint), kind in zip(self._hints.items(), self._kinds, strict=True):
            if kind is Fixed:
                types.append(FixedType(value := next(choices)))
                passed.append(str(value))
            elif kind is Traced or kind is Matrix:
                choice = next(choices)
                if kind is Traced:
                    structs[choice.name], fields = choice.code, choice.fields
                else:
                    fields = [Field(f"STRIDED({c_type(choice)})"), *[Field("long long")] * 2]
                types.append(FormulaType(choice) if kind is Traced else MatrixType(choice))
                parameters += [f"{f.parameter_type} {name}_{i}" for i, f in enumerate(fields)]
                filled = ", ".join(f"{name}_{i}{f.suffix}" for i, f in enumerate(fields))
                passed.append(f"{types[-1]}{{{filled}}}")
            else:
                dtype, form = np.dtype(get_args(hint)[-1]), _ARRAY_FORMS.get(get_origin(hint))
                types.append(ArrayType(form, dtype) if form else Scalar(dtype))
                parameters.append(f"{types[-1]} {name}")
                passed.append(name)
        head = f'extern "C" __global__ void __launch_bounds__({self.block}) {self.name}'
        return "\n".join(
            [
                PRELUDE,
                *structs.values(),
                f"namespace python {{\n{transpile(self._function, types)}\n}}",
                f"{head}({', '.join(parameters)}) {{",
                f"  python::{self.name}({', '.join(passed)});",
                "}\n",
            ]
        )

    def _compile(self, variant: Sequence[Any]) -> Any:
        source = self.source(variant)
        compiled = cupy.RawKernel(source, self.name, options=OPTIONS)
        if "= SHARED(" in source:  # more than 48 KB has to be asked for, on each device
            limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
            compiled.max_dynamic_shared_size_bytes = limit
        return compiled

    @cached_property
    def _hints(self) -> dict[str, Any]:
        hints = get_type_hints(self._function, include_extras=True)
        return {name: hint for name, hint in hints.items() if name != "return"}

    @cached_property
    def _kinds(self) -> list[Any]:
        """`In` for any array, the NumPy type for a number, and otherwise the annotation."""

        def kind(hint: Any) -> Any:
            if get_origin(hint) in _ARRAY_FORMS:
                return In
            special = [each for each in (Traced, Matrix, Fixed) if each == hint]
            return special[0] if special else get_args(hint)[-1]

        return [kind(hint) for hint in self._hints.values()]


def rawkernel(block: int) -> Callable[[Callable[..., None]], Kernel]:
    """Make a kernel, with this many threads in a block, of a function in `language`."""
    return lambda function: Kernel(function, block)
