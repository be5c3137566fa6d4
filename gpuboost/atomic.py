"""Writes a file whole, or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well, and is removed if not.

    As with `open`, a link is followed, an old file keeps its permissions, and a read-only one is
    refused. A pipe or a device can't be replaced, and so is written to directly.
    """
    path = Path(path)
    exists = path.exists()
    if exists and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = path.resolve()
    draft = target.with_name(f".gpuboost-{secrets.token_hex(8)}.tmp")
    try:
        file = draft.open("xb")  # tempfile's files would be for their owner alone
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if exists:
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
