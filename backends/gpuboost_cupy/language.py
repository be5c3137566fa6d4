"""What a kernel may use beside Python's own integer arithmetic, `if`, `while` and `range`.

Integer literals are int32, and a variable keeps the type of its first value. cupyx.jit compares
uint64 as signed, so use only == and != on them. A kernel's annotations say how each argument
travels.
"""

from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

import numpy as np

from gpuboost_cupy.printer import c_type
from gpuboost_cupy.transpiler import (
    INT32,
    INT64,
    VOID,
    ArrayType,
    Code,
    Helper,
    Intrinsic,
    Range,
    Scalar,
    ValuesType,
)

LANES = 32

Element = TypeVar("Element")


class In(Generic[Element]):
    """A contiguous array, seen as flat, that nothing writes while the kernel runs."""

    __getitem__: Callable[..., Any]


class Out(In[Element]):
    """A contiguous array, seen as flat, that the kernel may write."""

    __setitem__: Callable[..., None]


class Matrix:
    """A float32 or float64 table of any strides. `at(row, column)` is exact, as float64."""

    at: Callable[..., Any]


class Traced:
    """A formula from `Formulas.bind`. `run(row, *arguments)` gives its `n_results` values."""

    run: Callable[..., Any]
    n_results: int


Int32 = Annotated[int, np.int32]
Int64 = Annotated[int, np.int64]
Fixed = Annotated[int, "compiled in"]
"""An int32 for each value of which the kernel is compiled again."""


def rawkernel_helper(function: Callable[..., Any]) -> Any:
    """Let kernels call `function`. cupyx.jit warns of a decorator not named after rawkernel."""
    return Helper(function)


def _intrinsic(emit: Callable[..., Any]) -> Any:
    return Intrinsic(emit)


def _index(code: str) -> Any:
    return Code(f"static_cast<int>({code})", INT32)


THREAD, LANE, WARP = _index("threadIdx.x"), _index("threadIdx.x & 31"), _index("threadIdx.x >> 5")
N_THREADS, N_WARPS = _index("blockDim.x"), _index("blockDim.x >> 5")
BLOCK_X, BLOCK_Y, BLOCK_Z = (_index(f"blockIdx.{axis}") for axis in "xyz")
GRID_X, GRID_Y, GRID_Z = (_index(f"gridDim.{axis}") for axis in "xyz")


def _common(*values: Any) -> tuple[Any, list[str]]:
    dtype = np.result_type(*(value.ctype.dtype for value in values))
    return Scalar(dtype), [f"static_cast<{c_type(dtype)}>({value.code})" for value in values]


def _of_two(form: str) -> Any:
    def emit(a: Any, b: Any) -> Any:
        kind, codes = _common(a, b)
        return Code(form.format(*codes), kind)

    return Intrinsic(emit)


lesser, greater = _of_two("lesser({}, {})"), _of_two("greater({}, {})")
wrapping_add = _of_two("wrapping_add({}, {})")
quotient = _of_two("({} / {})")
"""Of numbers that are not negative."""


@_intrinsic
def to_int32(value: Any) -> Any:
    return _index(value.code)


@_intrinsic
def steps(start: Any, stop: Any, step: Any) -> Any:
    """`range` for a positive step, in the widest of the three types."""
    kind, codes = _common(start, stop, step)
    return Range(*(Code(code, kind) for code in codes), kind, True)


@_intrinsic
def grid_steps(stop: Any) -> Any:
    """This thread's share of `range(stop)`, as int64, among the blocks along x."""
    first = Code("static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x", INT64)
    return Range(first, stop, Code("1LL * gridDim.x * blockDim.x", INT64), INT64, True)


@_intrinsic
def unrolled(stop: Any) -> Any:
    """`range` up to a constant, unrolled so that `local` values stay in registers."""
    return Range(Code("0", INT32), stop, Code("1", INT32), INT32, True, unroll=True)


@_intrinsic
def local(dtype: np.dtype, length: Any) -> Any:
    """Zeros for this thread alone. `length` is a constant, or `Fixed`."""
    fixed = length.ctype.value if hasattr(length.ctype, "value") else int(length.code)
    kind = ValuesType(dtype, fixed)
    return Code(f"{kind}{{}}", kind)


@_intrinsic
def shared(dtype: np.dtype, length: Any) -> Any:
    """The block's shared memory, uninitialised. The launch must ask for enough."""
    return Code(f"SHARED({c_type(dtype)}, {length.code})", ArrayType("POINTER({})", dtype))


@_intrinsic
def barrier() -> Any:
    return Code("__syncthreads()", VOID)


def _atomic(function: str, int64_as: str) -> Any:
    def emit(array: Any, index: Any, value: Any) -> Any:
        kind = array.ctype.child_type
        raw = int64_as if kind.dtype == np.int64 else c_type(kind.dtype)
        cell = f"reinterpret_cast<{raw}*>(ATOMIC({array.code}, {index.code}))"
        call = f"{function}({cell}, static_cast<{raw}>({value.code}))"
        return Code(f"static_cast<{kind}>({call})", kind)

    return Intrinsic(emit)


atomic_add = _atomic("atomicAdd", "unsigned long long")
atomic_max = _atomic("atomicMax", "long long")


@_intrinsic
def shuffle(value: Any, lane: Any) -> Any:
    """That lane's `value`. As with `ballot`, the whole warp must take part."""
    return Code(f"__shfl_sync(0xffffffffu, {value.code}, {lane.code})", value.ctype)


@_intrinsic
def ballot(vote: Any) -> Any:
    return Code(f"__ballot_sync(0xffffffffu, {vote.code})", Scalar(np.uint32))


@_intrinsic
def popcount(bits: Any) -> Any:
    return Code(f"__popc(static_cast<unsigned int>({bits.code}))", INT32)


@_intrinsic
def pick_bytes(word: Any, selector: Any) -> Any:
    """An int32 of four of a uint64's bytes: those that the selector's hex digits name."""
    halves = (f"static_cast<unsigned int>({word.code} >> {shift})" for shift in (0, 32))
    return _index(f"__byte_perm({', '.join(halves)}, {selector.code})")


@_intrinsic
def bits_of(value: Any) -> Any:
    """As int64. Floats that are not negative keep their order."""
    return Code(f"__double_as_longlong({value.code})", INT64)


@_intrinsic
def from_bits(bits: Any) -> Any:
    return Code(f"__longlong_as_double({bits.code})", Scalar(np.float64))
