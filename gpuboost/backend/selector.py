"""Chooses the back end: the only module that names one, and it imports them on demand."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

from gpuboost.backend.arrays import place_of
from gpuboost.backend.operands import Array
from gpuboost.backend.portable import PortableBackend
from gpuboost.backend.protocol import Backend

NAMES = ("numpy", "portable")

_context_choice: ContextVar[str | None] = ContextVar("gpuboost_backend", default=None)


class BackendUnavailableError(RuntimeError):
    """The back end that was asked for by name can't run here."""


def available_backends() -> list[str]:
    """The names of the back ends that work on this machine."""
    return [name for name in NAMES if why_unavailable(name) is None]


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Within the block, estimators that leave `backend` at "auto" use this one."""
    _check(name, "use_backend")
    token = _context_choice.set(name)
    try:
        yield
    finally:
        _context_choice.reset(token)


def why_unavailable(name: str) -> str | None:
    """Why the named back end can't run here, or None if it can."""
    if name == "numpy":
        try:
            import_module("gpuboost_numpy")
        except ImportError as error:
            return f"Numba does not load ({error})"
    return None


def requested_backend(parameter: str) -> str:
    """The name that the parameter, `use_backend` or GPUBOOST_BACKEND gives, in that order."""
    if parameter != "auto":
        return _check(parameter, "backend")
    if (name := _context_choice.get()) is not None:
        return name
    return _check(os.environ.get("GPUBOOST_BACKEND") or "auto", "GPUBOOST_BACKEND")


def open_backend(name: str, table: Array, n_threads: int, cell_visits: int) -> Backend:
    """A back end for one job on `table`, which reads about `cell_visits` of its values in all."""
    if name == "portable":
        return PortableBackend(*place_of(table))
    return import_module("gpuboost_numpy").NumpyBackend(n_threads)


def _check(name: str, source: str) -> str:
    if name == "auto":
        return name
    if name not in NAMES:
        choices = ", ".join(map(repr, ("auto", *NAMES)))
        raise ValueError(f"{source} names an unknown back end, {name!r}; the choices are {choices}")
    if (reason := why_unavailable(name)) is not None:
        raise BackendUnavailableError(f"{source} names {name!r}, which can't run here: {reason}")
    return name
