"""Writes tables a batch at a time, whole or not at all."""

import codecs
import errno
import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gpuboost.atomic import atomic_write
from gpuboost.cli.files import PARQUET, TEXT
from gpuboost.cli.sheets import pa, pc
from gpuboost.extras import require

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 2**20, 2**14, 2**15 - 1


def write_tables(name: str, tables: Iterator[Any]) -> None:
    """`tables` are Arrow's, and there is at least one."""
    path = Path(name.lower())
    is_text = Path(name.lower().removesuffix(".gz")).suffix in (*TEXT, "")
    if not is_text and path.suffix not in (*PARQUET, ".xlsx"):
        raise ValueError(f"can't write {name}: use .csv, .tsv, .csv.gz, .parquet or .xlsx")
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer if name == "-" else stack.enter_context(atomic_write(name))
        if path.suffix in TEXT:
            file.write(codecs.BOM_UTF8)  # without which Excel garbles all but ASCII
        elif path.suffix == ".gz":
            file, path = stack.enter_context(gzip.GzipFile("", "wb", 6, file, 0)), Path(path.stem)
        first = next(tables)
        names, tables = first.column_names, chain([first], tables)
        if path.suffix in PARQUET:
            with require("pyarrow.parquet", "cli").ParquetWriter(file, first.schema) as writer:
                for table in tables:
                    writer.write_table(table)
        elif path.suffix == ".xlsx":
            _write_workbook(file, names, tables)
        else:
            _write_delimited(file, names, tables, "\t" if path.suffix == ".tsv" else ",")


def _write_delimited(file: Any, names: list[str], tables: Iterable[Any], separator: str) -> None:
    header = pa.table([[name] for name in names], names)
    for table in chain([header], tables):
        cells = [_as_field(table[name], name, separator) for name in names]
        lines = pc.binary_join_element_wise(*cells, separator).to_pylist()
        # Most readers pass over a line with nothing on it.
        file.write("\n".join([*(line or '""' for line in lines), ""]).encode())


def _as_field(column: Any, name: str, separator: str) -> Any:
    if pa.types.is_duration(column.type):  # Arrow would write a bare number
        column = pa.array(
            [None if cell is None else str(cell) for cell in column.to_pylist()], "string"
        )
    try:
        text = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise ValueError(f"the column {name!r} holds {column.type}: write .parquet") from None
    if pa.types.is_primitive(column.type):
        return text
    # A spreadsheet would run these as formulas, quoted or not.
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"^(\s*[-=+@]|[\t\r])"),
        pc.match_substring_regex(text, r"^\s*[-+]?[\d.,]*([eE][-+]?\d+)?\s*$"),
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'[{separator};"\t\r\n]'), quoted, text)


def _write_workbook(file: Any, names: list[str], tables: Iterable[Any]) -> None:
    rows = (r for t in tables for r in zip(*(c.to_pylist() for c in t.columns), strict=True))
    with (
        TemporaryDirectory(prefix="gpuboost-") as scratch,
        require("xlsxwriter", "cli").Workbook(
            file, {"constant_memory": True, "tmpdir": scratch}
        ) as book,
    ):
        sheet = book.add_worksheet()
        for row, cells in enumerate(chain([names], rows)):
            for column, cell in enumerate(cells):
                if cell is not None and _write_cell(sheet, row, column, cell):
                    raise ValueError(
                        f"row {row + 1:,} does not fit in a workbook, which holds {SHEET_ROWS:,} "
                        f"rows of {SHEET_COLUMNS:,} cells of {CELL_CHARACTERS:,} characters. "
                        "Write .csv or .parquet"
                    )


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> int:
    """Gives 0 if it fits."""
    is_float = isinstance(cell, float) and isfinite(cell)
    if is_float or (isinstance(cell, int) and abs(cell) < 10**15):  # Excel's digits
        return sheet.write(row, column, cell)
    if (text := str(cell)).startswith("<r>"):  # XlsxWriter would copy it in as XML
        return sheet.write_rich_string(row, column, "<", "r", text[2:])
    return sheet.write_string(row, column, text)


def check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    """Before any work, so that none is lost."""
    paths = [Path(name) for name in outputs if name and name != "-"]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(f"{paths[0]} is named for two outputs")
    read = [os.stat(sys.stdin.fileno() if name == "-" else name) for name in inputs if name]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            code = errno.EISDIR if path.is_dir() else errno.ENOENT
            raise OSError(code, os.strerror(code), str(path if path.is_dir() else path.parent))
        if path.is_file() and any(os.path.samestat(path.stat(), each) for each in read):
            raise ValueError(f"{path} is an input, and so can't be an output")
