"""A weighted quantile of each group: a counting sort by group, then a selection within each."""

from math import inf
from typing import Any

import numpy as np

from gpuboost_numpy.compiler import helper, loop
from gpuboost_numpy.team import in_parts

GROUPED_ROWS = 4096
"""About how many rows one part of the selection takes, where groups are small."""


@in_parts()
def _count(
    part: int, thread: int, n_rows: int, n_parts: int, stride: int, groups: Any, places: Any
) -> None:
    for row in range(n_rows * part // n_parts, n_rows * (part + 1) // n_parts):
        places[part * stride + groups[row]] += 1


@in_parts()
def _place(
    part: int,
    thread: int,
    n_rows: int,
    n_parts: int,
    stride: int,
    groups: Any,
    places: Any,
    values: Any,
    weights: Any,
    grouped_values: Any,
    grouped_weights: Any,
) -> None:
    for row in range(n_rows * part // n_parts, n_rows * (part + 1) // n_parts):
        place = places[part * stride + groups[row]]
        places[part * stride + groups[row]] = place + 1
        grouped_values[place] = values[row]
        if weights is not None:
            grouped_weights[place] = weights[row]


@helper()
def _select(values: Any, weights: Any, start: int, stop: int, fraction: float) -> Any:
    """Weigh the values against a pivot and keep only the side that matters, with no branches."""
    total, end = 0, start
    if weights is None:
        total = stop - start
    else:
        for i in range(start, stop):
            values[end], weights[end] = values[i], weights[i]
            total += weights[i]
            end += weights[i] > 0
        stop = end
    share, passed, next_up, draw = fraction * total, 0, inf, stop
    while start < stop:
        draw = (draw * 48_271 + 11) % 2_147_483_647  # so that no order of values is a slow one
        a, b = values[start + draw % (stop - start)], values[start + draw // 7 % (stop - start)]
        pivot = max(min(a, b), min(max(a, b), values[(start + stop) // 2]))
        below, up_to = passed, passed
        for i in range(start, stop):
            weight = 1 if weights is None else weights[i]
            below += weight if values[i] < pivot else 0
            up_to += weight if values[i] <= pivot else 0
        if below < share <= up_to:
            for i in range(start, stop if share == up_to else start):
                next_up = values[i] if pivot < values[i] < next_up else next_up
            return pivot + 0.0, (next_up if share == up_to else pivot) + 0.0
        side, end = 1.0 if share > up_to else -1.0, start
        passed, next_up = (up_to, next_up) if share > up_to else (passed, pivot)
        for i in range(start, stop):
            value = values[end] = values[i]
            if weights is not None:
                weights[end] = weights[i]
            end += side * value > side * pivot
        stop = end
    return 0.0, 0.0


@in_parts()
def _select_groups(
    part: int,
    thread: int,
    n_groups: int,
    step: int,
    places: Any,
    last_part: int,
    values: Any,
    weights: Any,
    fraction: float,
    lower: Any,
    upper: Any,
) -> None:
    for group in range(part * step, min((part + 1) * step, n_groups)):
        start = places[last_part + group - 1] if group else 0
        stop = places[last_part + group]
        lower[group], upper[group] = _select(values, weights, start, stop, fraction)


@loop()
def quantiles(
    board: np.ndarray,
    groups: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | None,
    fraction: float,
    n_parts: int,
    places: np.ndarray,
    grouped_values: np.ndarray,
    grouped_weights: np.ndarray | None,
    lower: np.ndarray,
    upper: np.ndarray,
) -> None:
    """`places` is zeros, by part and group."""
    n_groups, stride, place = len(lower), len(places) // n_parts, 0
    layout, grouped = (
        (len(groups), n_parts, stride, groups, places),
        (grouped_values, grouped_weights),
    )
    given = (values, weights)
    _count(board, n_parts, layout)
    for group in range(n_groups):
        for at in range(group, len(places), stride):
            places[at], place = place, place + places[at]
    _place(board, n_parts, layout + given + grouped)
    step = 1 + GROUPED_ROWS * n_groups // (len(groups) + 1)
    ends = (n_groups, step, places, len(places) - stride)
    _select_groups(board, -(-n_groups // step), ends + grouped + (fraction, lower, upper))
