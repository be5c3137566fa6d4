"""Reads a whole table whose target is known."""

import re
from argparse import Namespace
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from gpuboost.cli.cells import CellReader, Wanted
from gpuboost.cli.sheets import Sheet, pa, pc
from gpuboost.cli.totals import refuse_labelled_totals, refuse_summed_target
from gpuboost.data.schema import Kind

TARGET, MISSING = "target_column", "missing_words"
LETTER_CASE, HAD_COMMA = "letter_case", "had_decimal_comma"
"""What `train` adds to a model's `params_`, so that later files mean what the first one did."""


class Examples(NamedTuple):
    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    numbers: np.ndarray
    """Of the rows in the file."""
    label: str

    def take(self, is_taken: np.ndarray) -> "Examples":
        X = self.X.filter(is_taken) if isinstance(self.X, pa.Table) else self.X[is_taken]
        weight = None if self.weight is None else self.weight[is_taken]
        return Examples(X, self.y[is_taken], weight, self.numbers[is_taken], self.label)

    def refuse(self, is_bad: np.ndarray, values: np.ndarray, what: str, why: str) -> None:
        if is_bad.any():
            row = is_bad.argmax()
            [value] = values[row : row + 1].tolist()
            raise ValueError(f"{self.label}, row {self.numbers[row]}: the {what} {value!r} {why}")

    def in_rows_of_file(self, message: str) -> str:
        """The estimators count rows from 0, and only those that they were given."""

        def renumbered(match: re.Match[str]) -> str:
            row = int(match[1])
            return f"row {self.numbers[row]} of {self.label}" if row < len(self.y) else match[0]

        return re.sub(r"\brow (\d+)", renumbered, message)


def read_examples(
    sheet: Sheet, features: list[Wanted], target: Wanted, options: Namespace
) -> tuple[Examples, int, dict[str, str]]:
    """The rows that have a target, how many have none, and the reader's notes."""
    weights = [] if options.weight is None else [Wanted(options.weight, Kind.NUMBER)]
    reader = CellReader(sheet, [*features, target, *weights], options)
    [rows] = sheet.batches(options.skip_rows, inf)
    if not sheet.is_typed:
        refuse_labelled_totals(rows, sheet.label)
    columns = reader.read(rows)
    y, *weight = columns[len(features) :]
    X = pa.table(columns[: len(features)], [each.name for each in features])

    def kept(is_known: np.ndarray) -> Any:
        return X if is_known.all() else X.filter(is_known)

    examples, n_unknown = examples_of(kept, y, weight, rows.numbers, sheet.label, target.name)
    if not sheet.is_typed:
        refuse_summed_target(examples.y, examples.numbers, sheet.label)
    return examples, n_unknown, reader.notes


def examples_of(
    features: Callable[[np.ndarray], Any],
    y: Any,
    weight: list[Any],
    numbers: np.ndarray,
    label: str,
    target: str,
) -> tuple[Examples, int]:
    """From Arrow columns. `features` gives those of the rows that have a target."""
    y = y.cast(y.type.value_type) if pa.types.is_dictionary(y.type) else y
    if pa.types.is_temporal(y.type) or pa.types.is_nested(y.type):
        raise ValueError(f"the target {target!r} must hold numbers or labels, not {y.type}")
    y = y.cast(pa.float64()) if pa.types.is_decimal(y.type) else y
    is_known = ~np.asarray(pc.is_null(y, nan_is_null=True))
    if not is_known.any():
        raise ValueError(f"the target {target!r} has no values in {label}")
    examples = Examples(
        features(is_known),
        np.asarray(y.filter(is_known)),
        np.asarray(weight[0].cast(pa.float64(), safe=False))[is_known] if weight else None,
        numbers[is_known],
        label,
    )
    if (given := examples.weight) is not None:
        examples.refuse(~((given >= 0) & (given < inf)), given, "weight", "is not from 0 up")
    if examples.y.dtype.kind == "f":
        examples.refuse(np.isinf(examples.y), examples.y, "target", "is not finite")
    return examples, int((~is_known).sum())
