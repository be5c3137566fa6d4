"""Offsets: known parts of the raw score, such as the logarithm of an exposure."""

from gpuboost.backend.operands import Array
from gpuboost.data.schema import Schema
from gpuboost.data.table import column_of
from gpuboost.data.vectors import read_numbers
from gpuboost.losses.links import Link, Softmax


def offset_from_column(table: Array, position: int, schema: Schema, argument: str) -> Array:
    source = f"offset_column {schema.name_of(position)!r} of {argument}"
    return read_numbers(column_of(table, position), table.shape[0], source)


def check_offset_width(offset: Array, n_outputs: int, link: Link, argument: str) -> Array:
    width = 1 if offset.ndim == 1 else offset.shape[1]
    # The same offset for every class would cancel out, and so be ignored.
    if width != n_outputs and (width != 1 or isinstance(link, Softmax)):
        raise ValueError(
            f"{argument} must have a column for each of the {n_outputs} outputs, not {width}"
        )
    return offset
