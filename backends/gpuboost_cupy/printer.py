"""Prints a traced formula as a C++ struct: its operands are the fields, and `run` is the work."""

from typing import NamedTuple

import numpy as np

from gpuboost.backend.tracer import FLOAT64, INT64, Operation, Program

FLOAT32 = np.dtype(np.float32)
C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}
ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
BITWISE = {"and": "&", "or": "|", "xor": "^"}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
FUNCTIONS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "round": "rint",
    "floor": "floor",
    "ceil": "ceil",
    "from_bits": "__longlong_as_double",
    "to_bits": "__double_as_longlong",
}


class Field(NamedTuple):
    """One field of a struct that a kernel takes, and the launch parameter that fills it."""

    parameter_type: str
    suffix: str = ""
    """What follows the parameter's name to give the field's value."""


def c_type(dtype: np.dtype) -> str:
    if dtype.name not in C_TYPES:
        raise TypeError(f"a CUDA kernel can't take {dtype}")
    return C_TYPES[dtype.name]


class Printed:
    """A program's struct. Its first `n_arguments` inputs come from the kernel, at each `run`.

    With `stores`, `run` writes the per-row outputs to arrays, which follow the operands as fields
    with the position of row 0, and returns the sums and then the bits of the maxima. Without, it
    returns every output.
    """

    def __init__(self, program: Program, n_arguments: int, stores: bool) -> None:
        self.name = f"Formula_{program.digest}_{n_arguments}_{int(stores)}"
        self.argument_types = [given.dtype for given in program.inputs[:n_arguments]]
        self.fields: list[Field] = []
        self._members: list[str] = []
        for position, (kind, dtype) in enumerate(program.inputs):
            if position >= n_arguments:
                self._add_operand(f"a{position}", kind, c_type(dtype))

        lines = [
            f"const {c_type(operation.dtype)} v{position} = {_value(program, operation)};"
            for position, operation in enumerate(program.operations)
        ]
        if stores:
            returned = self._store(program, lines)
            self.result_type = INT64
        else:
            returned = [f"v{output.operation}" for output in program.outputs]
            self.result_type = program.outputs[0].dtype
            if any(output.dtype != self.result_type for output in program.outputs):
                raise TypeError("this loop needs results of one dtype: use xp.astype")
        self.n_results = len(returned)

        arguments = [f", {c_type(dtype)} a{i}" for i, dtype in enumerate(self.argument_types)]
        result = f"Values<{c_type(self.result_type)}, {self.n_results}>"
        self.code = "\n".join(
            [
                f"struct {self.name} {{",
                *(f"  {member};" for member in self._members),
                f"  INLINE {result} run(long long row{''.join(arguments)}) const {{",
                *(f"    {line}" for line in lines),
                f"    return {{{{{', '.join(returned)}}}}};",
                "  }",
                "};",
            ]
        )

    def _add_operand(self, name: str, kind: str, element: str) -> None:
        array = f"POINTER(const {element})"
        if kind == "scalar array":  # read once, so that work on it can move out of loops
            self._add_field(name, element, Field(array, "[0]"))
        else:
            declared = element if kind == "number" else array
            self._add_field(name, declared, Field(declared))

    def _add_field(self, name: str, declared: str, field: Field) -> None:
        self._members.append(f"{declared} {name}")
        self.fields.append(field)

    def _store(self, program: Program, lines: list[str]) -> list[str]:
        sums, maxima = [], []
        for position, (kind, dtype, operation) in enumerate(program.outputs):
            if kind == "row":
                array = f"POINTER({c_type(dtype)})"
                self._add_field(f"r{position}", array, Field(array))
                lines.append(f"r{position}[at + row] = v{operation};")
            elif kind == "sum":
                sums.append(f"v{operation}")
            else:  # the GPU's fabs may leave the sign of a NaN
                maxima.append(f"__double_as_longlong(v{operation}) & 0x7fffffffffffffffLL")
        self._add_field("at", "long long", Field("long long"))
        return sums + maxima


def _value(program: Program, operation: Operation) -> str:
    name, dtype, positions, detail = operation
    operands = [f"v{position}" for position in positions]
    if name == "input":
        return f"a{detail}[row]" if program.inputs[detail].kind == "row" else f"a{detail}"
    if name == "lookup":
        return f"a{detail}[{operands[0]}]"
    if name == "constant":
        return _constant(dtype, detail)
    if name == "where":
        return "{} ? {} : {}".format(*operands)

    # CuPy has float32 instructions flush subnormals. Working in float64 and rounding back avoids
    # them, and gives the same result for + - * / and sqrt.
    source = program.operations[positions[0]].dtype
    if source == FLOAT32:
        operands, source = [f"widen({operand})" for operand in operands], FLOAT64
    code = _compute(name, source, *operands)
    if dtype == FLOAT32 and source == FLOAT64:
        return f"shorten({code})"
    return f"static_cast<{c_type(dtype)}>({code})"


def _constant(dtype: np.dtype, value: float) -> str:
    """By bit pattern, which is exact and covers infinities, NaN and the lowest integer."""
    bits = int(np.array(value, dtype).view(f"u{dtype.itemsize}"))
    if dtype == FLOAT32:
        return f"__int_as_float(static_cast<int>({bits:#x}U))"
    if dtype == FLOAT64:
        return f"__longlong_as_double(static_cast<long long>({bits:#x}ULL))"
    return f"static_cast<{c_type(dtype)}>({bits:#x}ULL)"


def _compute(name: str, dtype: np.dtype, a: str, b: str = "") -> str:
    """NumPy's result, including where C++ leaves it undefined."""
    if name == "cast":
        return a
    if name in FUNCTIONS:
        return f"{FUNCTIONS[name]}({a})"
    if name in COMPARISONS or name in BITWISE:
        return f"{a} {BITWISE.get(name, name)} {b}"
    if name == "invert":
        return f"!{a}" if dtype.kind == "b" else f"~{a}"

    wrapping = "unsigned long long" if dtype.itemsize == 8 else "unsigned int"
    cast = "" if dtype.kind == "f" else f"static_cast<{wrapping}>"
    if name in ARITHMETIC:
        return f"{cast}({a}) {ARITHMETIC[name]} {cast}({b})"
    if name == "negative":
        return f"-{cast}({a})"
    width = 8 * dtype.itemsize
    if name == "shift_left":
        return f"{cast}({b}) < {width} ? {cast}({a}) << {b} : 0"
    if name == "shift_right":
        beyond = f"{a} >> {width - 1}" if dtype.kind == "i" else "0"
        return f"{cast}({b}) < {width} ? {a} >> {b} : {beyond}"
    raise ValueError(f"the CUDA printer has no rule for the operation {name!r}")
