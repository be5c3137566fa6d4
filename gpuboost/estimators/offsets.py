"""Offsets: known parts of the raw score, such as the logarithm of an exposure."""

from gpuboost.backend.operands import Array
from gpuboost.data.table import Schema
from gpuboost.data.vectors import read_numbers
from gpuboost.losses.links import Link, Softmax


def offset_from_column(table: Array, position: int, schema: Schema, argument: str) -> Array:
    name = position if schema.names is None else schema.names[position]
    return read_numbers(table[:, position], table.shape[0], f"offset_column {name!r} of {argument}")


def check_offset_width(offset: Array, n_outputs: int, link: Link, argument: str) -> Array:
    width = 1 if offset.ndim == 1 else offset.shape[1]
    # The same offset for every class would cancel out, and so be ignored.
    if width != n_outputs and (width != 1 or isinstance(link, Softmax)):
        raise ValueError(
            f"{argument} must have a column for each of the {n_outputs} outputs, not {width}"
        )
    return offset
