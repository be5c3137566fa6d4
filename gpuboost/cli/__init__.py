"""The `gpuboost` command. Each subcommand imports what it needs, so that `--help` is quick."""

import atexit
import gc
import os
import sys
import warnings
from importlib import import_module
from typing import Any

from gpuboost.cli.arguments import parse

INTERRUPTED, PIPE_CLOSED = 130, 141
"""What a shell reports for a program that those signals end."""


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    if arguments is None:  # the process is ours, and its many imports make objects but no garbage
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = import_module(f"gpuboost.cli.{options.command}").run(options)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
        return PIPE_CLOSED
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        _complain("there is not enough memory")
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        _complain(error)
    return 1


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _complain(f"warning: {message}")


def _complain(message: object) -> None:
    line = "".join(c if c.isprintable() else " " for c in str(message))
    print(f"gpuboost: {line}", file=sys.stderr)
