"""Refuses the rows of totals in a spreadsheet, which a model would take for huge examples."""

import re
from typing import Any, NoReturn

import numpy as np

from gpuboost.cli.names import folded
from gpuboost.cli.sheets import Rows, pa, pc

FOOT_ROWS = 5
"""Notes may follow the totals."""
FEWEST_TERMS = 10
"""The sum of fewer may equal the next row by chance."""
LABEL = re.compile(r"((grand|sub) ?)?totals?:?|sum:?|summe|gesamt")
IN_LABEL = r"(?i)\b((sub)?totals?|(zwischen)?summe|average)\b"


def refuse_labelled_totals(rows: Rows, label: str) -> None:
    """A last row called Total, or rows with that in their name that lack what all others have."""
    texts = [column for column in rows.cells.columns if pa.types.is_string(column.type)]
    if not texts or len(rows.numbers) < 2:
        return
    if gappy := [each for each in rows.cells.columns if 0 < 2 * each.null_count <= len(each)]:
        is_named = np.asarray(pc.match_substring_regex(texts[0], IN_LABEL).fill_null(False))
        if any(np.array_equal(column.is_null(), is_named) for column in gappy):
            _refuse(label, rows.numbers[is_named], texts[0][is_named.argmax()].as_py())
    for column in texts:
        if word := (column[-1].as_py() or "").strip():
            if LABEL.fullmatch(folded(word)) and pc.sum(pc.equal(column, column[-1])).as_py() == 1:
                _refuse(label, rows.numbers[-1:], word)
            return


def refuse_summed_target(y: np.ndarray, numbers: np.ndarray, label: str) -> None:
    """Whatever the row is called. The cells above it may have been rounded."""
    if y.dtype.kind not in "iuf":
        return
    for row in range(max(len(y) - FOOT_ROWS, 0), len(y)):
        above = y[:row].astype(float)
        is_sum = y[row] and np.isclose(y[row], above.sum(), rtol=1e-3, atol=0)
        # Gains and losses may add up to what any one row could hold.
        if is_sum and np.count_nonzero(above) >= FEWEST_TERMS and abs(y[row]) > abs(above).max():
            _refuse(label, numbers[row : row + 1], y[row].item())


def _refuse(label: str, numbers: np.ndarray, cell: Any) -> NoReturn:
    raise ValueError(
        f"{label}, row {numbers[0]}: {cell!r:.60} looks like a row of totals. "
        f"Leave {'it' if len(numbers) == 1 else 'such rows'} out with "
        f"--skip-rows {','.join(map(str, numbers[:100]))}"
    )
