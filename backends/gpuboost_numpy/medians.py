"""Weighted medians of ranks, found bit by bit for a block of rows at once."""

from typing import Any

import numpy as np

from gpuboost_numpy.compiler import loop
from gpuboost_numpy.intrinsics import local_array, unchecked

BLOCK = 64


def median_ranks(weights: np.ndarray, half: float, n_bits: int, ranks: np.ndarray) -> np.ndarray:
    _bisect(ranks.ravel(), weights, half, n_bits, out := np.empty(ranks.shape[1], np.int64))
    return out


@loop()
def _bisect(flat: Any, weights: np.ndarray, half: float, n_bits: int, out: np.ndarray) -> None:
    ranks, n_rows = unchecked(flat), len(out)
    trial, below = local_array(BLOCK, np.float64), local_array(BLOCK, np.float64)
    for start in range(0, n_rows, BLOCK):
        count = min(BLOCK, n_rows - start)
        for i in range(count):
            trial[i] = 0.0
        for bit in range(n_bits - 1, -1, -1):
            step = float(1 << bit)
            for i in range(count):
                trial[i], below[i] = trial[i] + step, 0.0
            for tree in range(len(weights)):
                first, weight = tree * n_rows + start, weights[tree]
                for i in range(count):
                    below[i] += weight if ranks[first + i] < trial[i] else 0.0
            for i in range(count):
                trial[i] -= step if below[i] >= half else 0.0
        for i in range(count):
            out[start + i] = trial[i]
