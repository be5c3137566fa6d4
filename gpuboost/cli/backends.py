"""`gpuboost backends`."""

from gpuboost.backend.selector import NAMES, why_unavailable


def run() -> int:
    for name in NAMES:
        reason = why_unavailable(name)
        print(f"{name:<10}{'available' if reason is None else f'not available: {reason}'}")
    return 0
