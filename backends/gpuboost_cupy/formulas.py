"""Binds formulas to their operands for a launch, tracing each only once."""

from typing import Any, NamedTuple

import cupy

from gpuboost.backend.operands import Formula, leaves
from gpuboost.backend.tracer import Program, trace
from gpuboost_cupy.printer import Printed

_printed: dict[tuple[str, int, bool], Printed] = {}
"""One for each program, since kernels find their compiled code by its identity."""


class Bound(NamedTuple):
    """What a kernel's `Traced` parameter takes. `values` fill the fields of `printed`."""

    printed: Printed
    values: list[Any]
    program: Program


class Formulas:
    def __init__(self) -> None:
        self._traced: dict[tuple[Any, ...], tuple[Printed, Program, list[tuple[int, type]]]] = {}

    def bind(
        self,
        formula: Formula,
        operands: tuple[Any, ...],
        arguments: tuple[Any, ...] = (),
        stores: bool = False,
    ) -> Bound:
        """`arguments` are examples, as NumPy numbers, of what the kernel passes ahead of them.

        With `stores`, the caller appends an array for each per-row result to the `values`, and
        then the position of the first row in them.
        """
        values: list[Any] = []
        signature: list[Any] = [formula, stores]
        _flatten(arguments, [], signature)
        _flatten(operands, values, signature)
        if (traced := self._traced.get(key := tuple(signature))) is None:
            traced = self._traced[key] = _trace(formula, operands, arguments, stores)
        printed, program, numbers = traced
        for position, number_type in numbers:
            values[position] = number_type(values[position])
        return Bound(printed, values, program)


def _flatten(nested: tuple[Any, ...], values: list[Any], signature: list[Any]) -> None:
    """Collect the leaves, and all that tracing can tell about them."""
    for item in nested:
        if isinstance(item, cupy.ndarray):
            values.append(item)
            signature += (item.dtype, item.ndim)
            continue
        signature.append(type(item))
        if isinstance(item, tuple):
            _flatten(item, values, signature)
        elif item is not None:
            values.append(item)
    signature.append(None)


def _trace(
    formula: Formula, operands: tuple[Any, ...], arguments: tuple[Any, ...], stores: bool
) -> tuple[Printed, Program, list[tuple[int, type]]]:
    program, n_arguments = trace(formula, *arguments, *operands), len(leaves(arguments))
    if (key := (program.digest, n_arguments, stores)) not in _printed:
        _printed.setdefault(key, Printed(program, n_arguments, stores))
    numbers = [
        (position, dtype.type)
        for position, (kind, dtype) in enumerate(program.inputs[n_arguments:])
        if kind == "number"
    ]
    return _printed[key], program, numbers
