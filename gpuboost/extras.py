"""Imports what only some features need."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an error with the command that installs the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this needs {error.name}. In your clone of gpuboost, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
