"""Python to CUDA C++ through `cupyx.jit`: the only module that uses its private names."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cupyx.jit import _compile, _cuda_types, _internal_types

from gpuboost_cupy.printer import Printed, c_type

Code = _internal_types.Data
"""An expression: its `code`, and its `ctype`."""
Constant, Range, Scalar = _internal_types.Constant, _internal_types.Range, _cuda_types.Scalar
VOID, INT32, INT64 = _cuda_types.void, Scalar(np.int32), Scalar(np.int64)


class Intrinsic(_internal_types.BuiltinFunc):
    """Makes `emit(*arguments) -> Code` callable from a kernel. Numbers arrive as `Code` too."""

    def __init__(self, emit: Callable[..., Any]) -> None:
        self._emit = emit

    def call(self, env: Any, *arguments: Any) -> Any:
        def prepare(argument: Any) -> Any:
            is_dtype = isinstance(argument, Constant) and isinstance(argument.obj, type)
            return np.dtype(argument.obj) if is_dtype else Code.init(argument, env)

        return self._emit(*map(prepare, arguments))


class Helper(_internal_types.BuiltinFunc):
    """A Python function that kernels call, compiled for the types that each gives it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def call(self, env: Any, *arguments: Any) -> Any:
        values = [Code.init(argument, env) for argument in arguments]
        name, result = _add(self._function, [value.ctype for value in values], env.generated)
        return Code(f"{name}({', '.join(value.code for value in values)})", result)


class _Spelled:
    """A type that is known by its spelling in C++."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling

    def __eq__(self, other: object) -> bool:
        return self.spelling == str(other)

    def __hash__(self) -> int:
        return hash(self.spelling)


class ArrayType(_Spelled, _cuda_types.ArrayBase):
    """`form` has a place for the element's type."""

    def __init__(self, form: str, dtype: np.dtype) -> None:
        super().__init__(Scalar(dtype), 1)
        self.spelling = form.format(c_type(dtype))


class ValuesType(ArrayType):
    """A few values that belong to one thread."""

    def __init__(self, dtype: np.dtype, length: int) -> None:
        super().__init__(f"Values<{{}}, {length}>", dtype)
        self.length = length


class FixedType(_cuda_types.Scalar):
    def __init__(self, value: int) -> None:
        super().__init__(np.int32)
        self.value = value


class MatrixType(_Spelled, _cuda_types.TypeBase):
    def __init__(self, dtype: np.dtype) -> None:
        self.spelling = f"Matrix<{c_type(dtype)}>"

    def at(self, matrix: Any) -> Intrinsic:
        return Intrinsic(
            lambda row, column: Code(
                f"{matrix.code}.at({row.code}, {column.code})", Scalar(np.float64)
            )
        )


class FormulaType(_Spelled, _cuda_types.TypeBase):
    def __init__(self, printed: Printed) -> None:
        self.spelling, self._printed = printed.name, printed

    def n_results(self, formula: Any) -> Any:
        return Code(str(self._printed.n_results), FixedType(self._printed.n_results))

    def run(self, formula: Any) -> Intrinsic:
        printed = self._printed

        def emit(row: Any, *arguments: Any) -> Any:
            values = [value for argument in arguments for value in _spread(argument)]
            if (given := [value.ctype.dtype for value in values]) != printed.argument_types:
                raise TypeError(f"the formula takes {printed.argument_types}, not {given}")
            listed = ", ".join(value.code for value in (row, *values))
            results = ValuesType(printed.result_type, printed.n_results)
            return Code(f"{formula.code}.run({listed})", results)

        return Intrinsic(emit)


def transpile(function: Callable[..., Any], types: Sequence[Any]) -> str:
    """`function` and its helpers, as device functions that need no header."""
    generated = _compile.Generated()
    _add(function, types, generated)
    code = "\n".join(generated.codes)
    if narrowed := re.search(r".*\(int\)\(.*", code):
        raise TypeError(f"a value becomes int32 unasked; use to_int32 or int64: {narrowed[0]}")
    return code


def _add(function: Callable[..., Any], types: Sequence[Any], generated: Any) -> tuple[str, Any]:
    _refuse_traps(function)
    return _compile._transpile_func_obj(function, ["INLINE"], "cuda", tuple(types), None, generated)


def _refuse_traps(function: Callable[..., Any]) -> None:
    """What cupyx.jit gets wrong without saying so, or can't do without CuPy's headers."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        if isinstance(node, ast.Name) and re.search(r"in\d", node.id):
            raise SyntaxError(f"rename {node.id}: cupyx.jit turns `bin1 + n` into `bn + n`")
        if isinstance(node, ast.Div) or isinstance(getattr(node, "value", None), float):
            raise SyntaxError("float literals and / belong in a formula: cupyx.jit picks float32")
        if isinstance(node, ast.FloorDiv | ast.Mod):
            raise SyntaxError("use `quotient` in place of // and %")


def _spread(argument: Any) -> list[Any]:
    kind = argument.ctype
    if not isinstance(kind, ValuesType):
        return [argument]
    return [Code(f"{argument.code}[{i}]", kind.child_type) for i in range(kind.length)]
