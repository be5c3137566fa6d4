"""What goes into a formula and what comes out.

A formula is a function `f(xp, *operands)` that describes the work on one row, bin or node. An
operand is a 1-D array (one value per row), a number or 0-D array (the same for every row), a
`Table`, `None`, or a tuple of these. A result is a value, a `Sum`, a `Max`, or a tuple of these.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Array = Any
Namespace = Any
Formula = Callable[..., Any]


class Table(NamedTuple):
    """Hands the 1-D arrays in `values` to the formula whole, to be read as `array[index]`."""

    values: Any


class Sum(NamedTuple):
    """Asks for the total over all rows. Only int64, so that the order of addition can't matter."""

    value: Array


class Max(NamedTuple):
    """Asks for the largest magnitude of a float64 over all rows: NaN if any is, 0 for no rows."""

    value: Array


def identity(xp: Namespace, value: Any) -> Any:
    """The formula that gives back its operand, which may be a tuple."""
    return value


def map_operands(function: Callable[[Any, bool], Any], operands: Any, table: bool = False) -> Any:
    """Replace each array or number by `function(leaf, is_in_a_table)`, and unwrap the tables."""
    if isinstance(operands, Table):
        return map_operands(function, operands.values, True)
    if isinstance(operands, tuple):
        return same_kind(operands, [map_operands(function, item, table) for item in operands])
    return None if operands is None else function(operands, table)


def map_results(function: Callable[[Any], Any], results: Any) -> Any:
    """Replace each value, `Sum` or `Max` by `function(result)`."""
    if isinstance(results, tuple) and not isinstance(results, Sum | Max):
        return same_kind(results, [map_results(function, item) for item in results])
    return None if results is None else function(results)


def leaves(nested: Any) -> list[Any]:
    """The arrays and numbers in nested tuples, depth first."""
    if isinstance(nested, tuple):
        return [leaf for item in nested for leaf in leaves(item)]
    return [] if nested is None else [nested]


def count_rows(operands: Any) -> int | None:
    """The length of the first per-row operand, or None if there are only numbers and tables."""
    for operand in operands:
        if isinstance(operand, tuple):
            if type(operand) is not Table and (rows := count_rows(operand)) is not None:
                return rows
        elif getattr(operand, "ndim", 0):
            return operand.shape[0]
    return None


def same_kind(original: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    return getattr(original, "_make", tuple)(items)
