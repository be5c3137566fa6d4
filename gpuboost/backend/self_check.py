"""Before a device is first used, a tiny fit on it must equal the CPU's bit for bit.

A pass is kept on disk for that device, driver and version of the code. A failure is not, so that
the next process tries again.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import gpuboost

_lock = threading.RLock()
_verdicts: dict[tuple[str, ModuleType], str | None] = {}


def why_refused(name: str, package: ModuleType, describe: Callable[[], str]) -> str | None:
    """Why the back end of this name, from `package`, fails the check; None if it passes."""
    with _lock:
        if (key := (name, package)) in _verdicts:
            return _verdicts[key]
        _verdicts[key] = None  # the check's own fit asks again, on this thread
        try:
            verdict = _check(name, _record_of(describe(), package))
        except MemoryError as error:  # which may pass
            return f"its self-check found no memory ({error})"
        except Exception as error:
            verdict = f"the GPU's self-check could not run ({type(error).__name__}: {error})"
        finally:
            del _verdicts[key]
        _verdicts[key] = verdict
        return verdict


def _check(name: str, record: Path) -> str | None:
    if os.path.exists(record):
        return None
    for what, found, expected in zip(
        ("model", "predictions"), _tiny_fit(name), _tiny_fit("portable"), strict=True
    ):
        if found != expected:
            return f"the GPU failed its self-check: a tiny fit's {what} differed from the CPU's"
    with suppress(OSError):  # with a read-only home, each process checks
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()
    return None


def _tiny_fit(name: str) -> tuple[Any, bytes]:
    """With missing values, weights, a subnormal column, and several tiles and blocks."""
    random = np.random.default_rng(0)
    X = random.integers(0, 40, (2500, 34)).astype(np.float32)
    y = X[:, 0] + X[:, 1] + X[:, 33] + random.normal(0, 8, len(X)) > 60
    X[:, 1] *= np.float32(2.0**-149)
    X[::7, 0] = np.nan
    model = gpuboost.GradientBoostingClassifier(n_estimators=2, max_depth=3, backend=name)
    model.fit(X, y, random.uniform(0.5, 2, len(X)))
    return model.forest_, model.predict_proba(X).tobytes()


def _record_of(device: str, package: ModuleType) -> Path:
    """Named by our source, not our version, which a clone's changes leave as it is."""
    digest = hashlib.sha256(device.encode())
    for folder in (gpuboost.__path__[0], package.__path__[0]):
        for path in sorted(Path(folder).rglob("*.py")):
            digest.update(path.read_bytes())
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "gpuboost", f"passed-{digest.hexdigest()[:32]}")
