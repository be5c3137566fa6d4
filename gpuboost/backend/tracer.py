"""Turns a formula into typed operations, by calling it on symbols.

Every cast is an operation of its own, placed by the Array API's promotion rules, so a back end
that carries out the operations as listed gets the bits that whole arrays give.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import e, inf, nan, pi
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuboost.backend.functions import ExactFunctions
from gpuboost.backend.operands import Formula, Max, Sum, map_operands, map_results

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)


class Input(NamedTuple):
    kind: Literal["row", "table", "scalar array", "number"]
    dtype: np.dtype


class Operation(NamedTuple):
    """`operands` are positions of earlier operations.

    `detail` is the position of the input for "input" and "lookup", and the value for "constant".
    """

    name: str
    dtype: np.dtype
    operands: tuple[int, ...] = ()
    detail: Any = None


class Output(NamedTuple):
    kind: Literal["row", "sum", "max"]
    dtype: np.dtype
    operation: int


@dataclass(frozen=True, eq=False)
class Program:
    """A traced formula. Inputs and outputs are in the order of `operands.leaves`."""

    inputs: tuple[Input, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[Output, ...]
    result_layout: Any

    @cached_property
    def text(self) -> str:
        lines = [f"take {kind} {dtype.char}" for kind, dtype in self.inputs]
        for name, dtype, operands, detail in self.operations:
            lines.append(f"{name} {dtype.char} {operands} {detail!r}")
        lines += [f"give {kind} {operation}" for kind, _, operation in self.outputs]
        return "\n".join(lines)

    @cached_property
    def digest(self) -> str:
        """Names the compiled code, so that an edited formula can't find the old one's."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:24]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.digest == other.digest

    def arrange(self, arrays: list[Any]) -> Any:
        """Nest one array per output as the formula nested its results."""
        return map_results(arrays.__getitem__, self.result_layout)


def trace(formula: Formula, *operands: Any) -> Program:
    """Trace `formula` for the dtypes and the nesting of `operands`; their values play no part."""
    xp = _Tracer()
    inputs: list[Input] = []
    outputs: list[Output] = []

    def take(leaf: Any, is_table: bool) -> Any:
        position = len(inputs)
        if isinstance(leaf, int | float | np.generic):
            inputs.append(Input("number", np.asarray(leaf).dtype))
        elif leaf.ndim == 0:
            inputs.append(Input("scalar array", leaf.dtype))
        else:
            inputs.append(Input("table" if is_table else "row", leaf.dtype))
        kind, dtype = inputs[position]
        if kind == "table":
            return _Lookup(xp, position, dtype)
        return xp.emit("input", dtype, detail=position)

    def give(result: Any) -> int:
        value = xp.asarray(result.value if isinstance(result, Sum | Max) else result)
        kind: Any = {Sum: "sum", Max: "max"}.get(type(result), "row")
        if value.dtype != {"sum": INT64, "max": FLOAT64}.get(kind, value.dtype):
            raise TypeError(f"Sum takes int64 and Max takes float64; got {value.dtype}")
        outputs.append(Output(kind, value.dtype, (abs(value) if kind == "max" else value).position))
        return len(outputs) - 1

    layout = map_results(give, formula(xp, *map_operands(take, operands)))
    return Program(tuple(inputs), tuple(xp.operations), tuple(outputs), layout)


def _operator(name: str, kinds: str, *, flip: bool = False, compares: bool = False) -> Callable:
    def method(self: "Symbol", other: Any) -> "Symbol":
        a, b = self.xp.promote(*((other, self) if flip else (self, other)))
        return self.xp.emit(name, BOOL if compares else a.dtype, a, b, kinds=kinds)

    return method


def _both_ways(name: str, kinds: str) -> tuple[Callable, Callable]:
    return _operator(name, kinds), _operator(name, kinds, flip=True)


class Symbol:
    """Stands for one value of the formula while it is traced."""

    __array_ufunc__ = None

    def __init__(self, xp: "_Tracer", position: int, dtype: np.dtype) -> None:
        self.xp, self.position, self.dtype = xp, position, dtype

    __add__, __radd__ = _both_ways("add", "iuf")
    __sub__, __rsub__ = _both_ways("subtract", "iuf")
    __mul__, __rmul__ = _both_ways("multiply", "iuf")
    __truediv__, __rtruediv__ = _both_ways("divide", "f")
    __and__, __rand__ = _both_ways("and", "biu")
    __or__, __ror__ = _both_ways("or", "biu")
    __xor__, __rxor__ = _both_ways("xor", "biu")
    __lshift__, __rlshift__ = _both_ways("shift_left", "iu")
    __rshift__, __rrshift__ = _both_ways("shift_right", "iu")
    __lt__ = _operator("<", "iuf", compares=True)
    __le__ = _operator("<=", "iuf", compares=True)
    __gt__ = _operator(">", "iuf", compares=True)
    __ge__ = _operator(">=", "iuf", compares=True)
    __eq__ = _operator("==", "biuf", compares=True)
    __ne__ = _operator("!=", "biuf", compares=True)

    def __neg__(self) -> "Symbol":
        return self.xp.emit("negative", self.dtype, self, kinds="if")

    def __invert__(self) -> "Symbol":
        return self.xp.emit("invert", self.dtype, self, kinds="biu")

    def __abs__(self) -> "Symbol":
        if self.dtype.kind == "f":
            return self.xp.emit("abs", self.dtype, self)
        return self.xp.where(self < 0, -self, self)

    def __pow__(self, power: Any) -> "Symbol":
        if isinstance(power, Symbol) or power != 2:
            raise TypeError("`**` rounds differently on each device, but for squares: use xp.pow")
        return self * self

    def __bool__(self) -> bool:
        raise TypeError("a formula can't branch on an array: use xp.where")

    def __array__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("a formula can't call NumPy: use its xp argument")


@dataclass
class _Lookup:
    xp: "_Tracer"
    position: int
    dtype: np.dtype

    def __getitem__(self, index: Any) -> Symbol:
        index = self.xp.astype(index, INT64)
        return self.xp.emit("lookup", self.dtype, index, detail=self.position)


class _Tracer(ExactFunctions):
    """The `xp` that a formula gets while it is traced."""

    float32, float64 = np.dtype(np.float32), FLOAT64
    int32, int64 = np.dtype(np.int32), INT64
    uint8, uint32, uint64 = np.dtype(np.uint8), np.dtype(np.uint32), np.dtype(np.uint64)
    bool = BOOL
    e, inf, nan, pi = e, inf, nan, pi

    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def emit(
        self, name: str, dtype: np.dtype, *operands: Symbol, detail: Any = None, kinds: str = ""
    ) -> Symbol:
        if kinds and operands[0].dtype.kind not in kinds:
            raise TypeError(f"'{name}' does not take {operands[0].dtype}: use xp.astype")
        positions = tuple([operand.position for operand in operands])
        self.operations.append(Operation(name, dtype, positions, detail))
        return Symbol(self, len(self.operations) - 1, dtype)

    def promote(self, a: Any, b: Any) -> tuple[Symbol, Symbol]:
        """Cast to a common dtype. A Python number takes the dtype of the array beside it."""
        dtypes = [value.dtype for value in (a, b) if isinstance(value, Symbol | np.generic)]
        dtype = np.promote_types(dtypes[0], dtypes[-1]) if dtypes else np.result_type(a, b)
        if dtype.kind != "f" and (isinstance(a, float) or isinstance(b, float)):
            dtype = FLOAT64
        return self.astype(a, dtype), self.astype(b, dtype)

    def asarray(self, value: Any, dtype: Any = None) -> Symbol:
        if dtype is None:
            dtype = value.dtype if isinstance(value, Symbol) else np.result_type(value)
        return self.astype(value, dtype)

    def astype(self, x: Any, dtype: np.dtype) -> Symbol:
        if not isinstance(x, Symbol):
            if not isinstance(x, int | float | np.generic):
                raise TypeError(f"a formula can't use a {type(x).__name__} from outside itself")
            return self.emit("constant", dtype, detail=dtype.type(x).item())
        if x.dtype == dtype:
            return x
        return x != 0 if dtype == BOOL else self.emit("cast", dtype, x)

    def where(self, condition: Symbol, a: Any, b: Any) -> Symbol:
        a, b = self.promote(a, b)
        return self.emit("where", a.dtype, self.astype(condition, BOOL), a, b)

    def zeros_like(self, x: Symbol) -> Symbol:
        return self.astype(0, x.dtype)

    def ones_like(self, x: Symbol) -> Symbol:
        return self.astype(1, x.dtype)

    def full_like(self, x: Symbol, fill_value: float) -> Symbol:
        return self.astype(fill_value, x.dtype)

    def abs(self, x: Symbol) -> Symbol:
        return abs(x)

    def sqrt(self, x: Symbol) -> Symbol:
        return self.emit("sqrt", x.dtype, x, kinds="f")

    def round(self, x: Symbol) -> Symbol:
        return self.emit("round", x.dtype, x, kinds="f")

    def floor(self, x: Symbol) -> Symbol:
        return self.emit("floor", x.dtype, x, kinds="f")

    def ceil(self, x: Symbol) -> Symbol:
        return self.emit("ceil", x.dtype, x, kinds="f")

    def power_of_two(self, k: Symbol) -> Symbol:
        return self.emit("from_bits", FLOAT64, (self.astype(k, INT64) + 1023) << 52)

    def exponent(self, x: Symbol) -> Symbol:
        return ((self.emit("to_bits", INT64, self.astype(x, FLOAT64)) >> 52) & 2047) - 1023
