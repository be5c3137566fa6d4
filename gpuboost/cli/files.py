"""Opens a local file, or standard input, by its format."""

import bz2
import csv
import gzip
import io
import lzma
import shutil
import sys
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gpuboost.cli.delimited import open_delimited, undecodable
from gpuboost.cli.sheets import Rows, Sheet, pa
from gpuboost.cli.workbooks import open_workbook
from gpuboost.extras import require

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TEXT = (".csv", ".tsv", ".txt")
TABLES = (*TEXT, *PARQUET, *WORKBOOKS)
DAMAGE = (EOFError, OSError, csv.Error, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def _only_member(file: Any) -> Any:
    archive = zipfile.ZipFile(file)
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files, and not one")
    return archive.open(names[0])


UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".zip": _only_member,
}


@contextmanager
def open_sheet(name: str, wanted: list[str], options: Namespace) -> Iterator[Sheet]:
    """`wanted` are column names, by which the header, the separator and the sheet are known."""
    path, label = Path(name), "standard input" if name == "-" else name
    suffix = path.suffix.lower()
    with (
        open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file,
        TemporaryDirectory(prefix="gpuboost-") as scratch,
    ):
        try:
            if suffix in PARQUET:
                sheet = _open_parquet(path, label)
            elif suffix in WORKBOOKS:
                sheet = open_workbook(path, label, wanted, options)
            else:
                is_plain = name != "-" and path.is_file() and suffix not in UNPACKERS
                if not is_plain or options.encoding != "utf-8":
                    path = Path(scratch, "decoded")
                    _decode(
                        UNPACKERS.get(suffix, lambda plain: plain)(file), options.encoding, path
                    )
                sheet = open_delimited(path, label, wanted, options, Path(scratch))
        except UnicodeError:
            raise undecodable(label, options.encoding) from None
        except (*DAMAGE, pa.ArrowException) as error:
            raise ValueError(f"can't read {label}: {error}") from None
        yield sheet


def _decode(file: Any, encoding: str, path: Path) -> None:
    """Into a file, since the first rows are read twice."""
    with (
        io.TextIOWrapper(file, encoding, newline="") as text,
        path.open("w", encoding="utf-8", newline="") as decoded,
    ):
        shutil.copyfileobj(text, decoded)


def _open_parquet(path: Path, label: str) -> Sheet:
    # Given a name, Arrow would take it for a URL if it looked like one.
    file = require("pyarrow.parquet", "cli").ParquetFile(
        pa.OSFile(str(path)), pre_buffer=False, buffer_size=2**16
    )

    def pieces() -> Iterator[Rows]:
        first = 1
        for batch in file.iter_batches(2**13):
            yield Rows(pa.table(batch), np.arange(first, first + len(batch)))
            first += len(batch)

    return Sheet(label, without_index(file.schema_arrow.names), pieces(), is_typed=True)


def without_index(names: list[str]) -> list[str]:
    """pandas and Dask store a frame's index under such names."""
    return ["" if n.startswith(("__index_level_", "__null_dask_index")) else n for n in names]
