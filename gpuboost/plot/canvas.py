"""What all the pictures share. matplotlib is imported only when one is drawn."""

from numbers import Integral
from typing import Any

from gpuboost.extras import require

Axes = Any

BLUE, RED, GREY = "#2166ac", "#d6604d", "#8c8c8c"
AS_IS = {"parse_math": False, "usetex": False}
"""For any text that may hold the user's words, in which `$` and `\\` must mean nothing."""


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot")


def axes(ax: Axes | None, height: float = 4.2, width: float = 7.5) -> Axes:
    if ax is None:
        _, ax = matplotlib("pyplot").subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def clipped(text: str, most: int) -> str:
    """Long names tend to differ at their ends, so it is the middle that goes."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def legend(ax: Axes, handles: list[Any], labels: list[str]) -> None:
    for text in ax.legend(handles, labels, frameon=False).get_texts():
        text.set(**AS_IS)


def position(value: Any, count: int, argument: str) -> int:
    """As an index into so many things, from either end."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not -count <= int(value) < count
    ):
        raise ValueError(f"{argument} must be a position among {count}, from 0; got {value!r}")
    return int(value) % count
