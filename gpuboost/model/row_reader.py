"""Reads one row. The usual types take a short cut to what `read_table` gives; it gets the rest."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import nan
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from gpuboost.backend.arrays import is_foreign, to_host
from gpuboost.data.columns import EXACT_IN_FLOAT64
from gpuboost.data.schema import Kind, Schema
from gpuboost.data.table import Reading, read_table

FLOATS = (float, np.float64, np.float32)
WHOLE_NUMBERS = (int, bool, np.bool, np.int64, np.int32, np.int16, np.int8, np.uint8)
PLAIN = frozenset((*FLOATS, *WHOLE_NUMBERS, NoneType))
EPOCH, ZONED_EPOCH = dt.datetime(1970, 1, 1), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)

Converters = dict[type, Callable[[Any], Any]]


class RowReader:
    def __init__(self, schema: Schema, owner: str) -> None:
        self._schema, self._reading = schema, Reading(owner=owner).fixed_to(schema)
        self._converted = [(p, _converters(schema, p)) for p in schema.not_numbers]
        self._size, names = schema.n_features, schema.names or ()
        self._by_name = itemgetter(*names) if len(names) > 1 else self._in_order

    def read(self, row: Any) -> np.ndarray:
        """A number for each column, which may be `row` itself."""
        kind = type(row)
        if kind is np.ndarray and row.shape == (self._size,) and row.dtype.kind in "biuf":
            if not self._converted:
                return row
            values = row.tolist()
        elif kind is dict and len(row) == self._size:
            try:
                values = self._by_name(row)
            except KeyError:
                values = self._in_order(row)
        elif (kind is list or kind is tuple) and len(row) == self._size:
            values = row
        elif isinstance(values := self._in_order(row), np.ndarray):
            return read_table(values[None], "row", self._reading)[0][0]
        try:
            numbers = values
            if self._converted:
                numbers = list(values)
                for position, converters in self._converted:
                    value = numbers[position]
                    numbers[position] = converters[type(value)](value)
            if PLAIN.issuperset(map(type, numbers)):
                return np.array(numbers, np.float64)
        except (KeyError, TypeError, OverflowError):
            pass
        names = self._schema.names
        columns = None if names is None else pd.Index(names, dtype=object, tupleize_cols=False)
        frame = pd.DataFrame(np.fromiter(values, object)[None], columns=columns, dtype=object)
        return read_table(frame, "row", self._reading)[0][0]

    def _in_order(self, row: Any) -> list[Any] | np.ndarray:
        """A list of the right length, or an array whose dtype says how to read it."""
        schema, given = self._schema, None
        if isinstance(row, pd.Series) and schema.names is None:
            row = row.to_numpy()
        if schema.names and set(getattr(type(row), "_fields", ())) == set(schema.names):
            row = row._asdict()  # by position, a named tuple in another order would be misread
        if isinstance(row, Mapping | pd.Series):
            if schema.names is None:
                raise TypeError(
                    "row is by name, but the model was fitted without column names: pass a list"
                )
            if len(row) == self._size and all(name in row for name in schema.names):
                by_name = dict(row.items())
                return [by_name[name] for name in schema.names]
            keys = tuple(row.keys())
            given = None if set(keys) == set(schema.names) else keys  # some may be doubled
        elif isinstance(row, np.ndarray) or is_foreign(row):
            row = row if isinstance(row, np.ndarray) else to_host(row)
            if row.ndim != 1:
                raise ValueError(f"row must be 1-D, but its shape is {row.shape}: use predict")
            if row.dtype != object or isinstance(row, np.ma.MaskedArray):
                return row
        elif not isinstance(row, Sequence) or isinstance(row, str | bytes):
            raise TypeError(f"row must be a sequence or a dict, not {type(row).__name__}")
        schema.check(len(row), given, "row", self._reading.owner)
        return list(row)


def _converters(schema: Schema, position: int) -> Converters:
    """By type, what gives a value's number. Each may raise, to leave it to `read_table`."""
    kind = schema.level_kinds.get(position, schema.kinds[position])
    converters = dict(_SECONDS.get(kind, {}))
    if position in schema.levels:
        find = schema.index_of_levels(position).get
        converters = {each: partial(_level, find, to) for each, to in converters.items()}
        if kind == Kind.TEXT:
            converters = dict.fromkeys((str, np.str_), find)
        elif kind == Kind.NUMBER:
            converters = dict.fromkeys((*FLOATS, *WHOLE_NUMBERS), partial(_level, find, _exact))
            if schema.levels[position].dtype.kind in "iu":
                converters |= dict.fromkeys((int, np.int64), partial(_level, find, np.int64))
    missing = dict.fromkeys((NoneType, type(pd.NA), type(pd.NaT)), lambda value: nan)
    return dict.fromkeys(FLOATS, _only_nan) | missing | converters


def _level(find: Callable[[Any], Any], convert: Callable[[Any], Any], value: Any) -> int | None:
    return find(convert(value))


def _exact(number: Any) -> float:
    if abs(number := float(number)) >= EXACT_IN_FLOAT64:
        raise OverflowError
    return number


def _only_nan(value: float) -> float:
    if value == value:
        raise TypeError
    return nan


def _duration(span: dt.timedelta) -> float:
    return span.days * 86_400 + span.seconds + span.microseconds / 10**6


def _stamp(is_zoned: bool, stamp: Any) -> float:
    if (getattr(stamp, "tzinfo", None) is not None) != is_zoned:
        raise TypeError
    whole, nanoseconds = divmod(stamp.value, 10**9)
    return whole + nanoseconds / 10**9


_SECONDS: dict[Kind, Converters] = {
    Kind.DATETIME: {
        dt.datetime: lambda value: _duration(value - EPOCH),
        dt.date: lambda value: _duration(value - EPOCH.date()),
        pd.Timestamp: partial(_stamp, False),
    },
    Kind.ZONED_DATETIME: {
        dt.datetime: lambda value: _duration(value - ZONED_EPOCH),
        pd.Timestamp: partial(_stamp, True),
    },
    Kind.DURATION: {dt.timedelta: _duration, pd.Timedelta: partial(_stamp, False)},
    Kind.TIME: {dt.time: lambda value: _duration(dt.datetime.combine(EPOCH, value) - EPOCH)},
}
