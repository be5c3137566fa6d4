"""The container: a ZIP file of one JSON document and NumPy vectors.

Nothing in it is compressed, so that reading takes memory in proportion to the file's own size.
"""

import json
from io import SEEK_END, BytesIO
from typing import Any, BinaryIO
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from gpuboost.storage.values import restored, to_json

FORMAT, VERSION = "gpuboost", 1
DOCUMENT = "model.json"
MAX_BYTES = 2**32
PLAIN_KINDS = "biufMmSU"
"""Of the dtypes that a vector may have."""

Vectors = dict[str, np.ndarray]


def write_archive(file: BinaryIO, document: dict[str, Any], vectors: Vectors) -> None:
    members = {DOCUMENT: to_json({"format": FORMAT, "version": VERSION} | document)}
    for name, vector in vectors.items():
        little_endian = vector.astype(vector.dtype.newbyteorder("<"), copy=False)
        npy.write_array(buffer := BytesIO(), little_endian, (1, 0), allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    _check_size(sum(len(data) + 256 for data in members.values()))  # with room for the headers
    with ZipFile(file, "w") as archive:
        for name, data in members.items():
            member = ZipInfo(name)  # which has a fixed date
            member.create_system, member.external_attr = 3, 0o644 << 16  # as on Unix, everywhere
            archive.writestr(member, data)


def read_archive(file: BinaryIO) -> tuple[dict[str, Any], Vectors]:
    if file.read(2) != b"PK":
        raise ValueError("it is not a gpuboost model file")
    _check_size(size := file.seek(0, SEEK_END))
    with ZipFile(file) as archive:
        members, names = archive.infolist(), archive.namelist()
        if DOCUMENT not in names:
            raise ValueError(f"it is not a gpuboost model file: it has no {DOCUMENT}")
        _check_members([archive.getinfo(DOCUMENT)], size)
        document = _read_document(archive.read(DOCUMENT))
        _check_members(members, size)
        return document, {
            name.removesuffix(".npy"): _read_vector(name, archive.read(name))
            for name in names
            if name != DOCUMENT
        }


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it takes {size:,} bytes, and the limit is {MAX_BYTES:,}")


def _check_members(members: list[ZipInfo], size: int) -> None:
    if any(member.compress_type != ZIP_STORED for member in members):
        raise ValueError("it has compressed members, which a model file never has")
    if sum(max(member.file_size, member.compress_size) for member in members) > size:
        raise ValueError("its members claim more bytes than it has")
    if len({member.filename for member in members}) < len(members):
        raise ValueError("two of its members have the same name")


def _read_document(data: bytes) -> dict[str, Any]:
    document = json.loads(data)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is not a gpuboost model file")
    if (version := document["version"]) != VERSION:
        raise ValueError(
            f"it is of format version {version!r:.20}, and this release reads up to {VERSION}: "
            "upgrade gpuboost"
        )
    return restored(document)


def _read_vector(name: str, data: bytes) -> np.ndarray:
    """NumPy's own reader would allocate whatever the header declares."""
    if npy.read_magic(stream := BytesIO(data)) != (1, 0):
        raise ValueError(f"{name} is not of NumPy's format 1.0")
    shape, _, dtype = npy.read_array_header_1_0(stream)
    if len(shape) != 1 or dtype.kind not in PLAIN_KINDS or not dtype.itemsize:
        raise ValueError(f"{name} is not a vector of plain values")
    if shape[0] * dtype.itemsize != len(data) - stream.tell():
        raise ValueError(f"{name} is not of the size that it declares")
    vector = np.frombuffer(data, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))
    unit, highest = {"b": (np.uint8, 1), "U": (np.uint32, 0x10FFFF)}.get(dtype.kind, (None, 0))
    if unit and vector.view(unit).max(initial=0) > highest:
        raise ValueError(f"{name} holds bytes that are not of its type")
    return vector
