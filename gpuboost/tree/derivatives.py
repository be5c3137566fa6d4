"""A round's gradients and hessians, and the two integer forms in which they are added up.

Split search uses the narrow form, whose sums over a block of rows fit 32 bits. Leaves use the wide
one, so rounding can move a cut between near ties but never biases a value.
"""

from functools import cache
from typing import Any, NamedTuple

from gpuboost.backend.fixed_point import WIDE_BITS, row_bits, scale_for, to_wide
from gpuboost.backend.operands import Array, Formula, Max, Namespace, Sum
from gpuboost.backend.protocol import BLOCK_ROWS, Backend


class Pair(NamedTuple):
    gradient: Any
    hessian: Any


class Scales(NamedTuple):
    """The powers of two by which gradients and hessians are multiplied before rounding."""

    narrow: Pair
    wide: Pair


class Derivatives:
    """Holds them for one tree at a time, in arrays that the next tree reuses."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._computed: Any = None
        self.channels: Array = None
        """The narrow form, as int32 [rows, 2]."""

    def update(self, formula: Formula, operands: Any, weight: Array | None) -> None:
        backend = self._backend
        self._computed = backend.apply(_weighted(formula), operands, weight, out=self._computed)
        self._rows, largest = self._computed
        bits = row_bits(self._rows.gradient.shape[0])
        magnitudes = backend.apply(_total_magnitudes, self._rows, largest, bits)
        self.scales: Scales = backend.apply(_scales, magnitudes, largest, bits)
        self.channels = backend.stack(_narrow, self._rows, self.scales.narrow, out=self.channels)

    def wide_sums(self, leaf: Array, n_nodes: int) -> Pair:
        """By node, in units of `scales.wide`."""
        return Pair(*self._backend.sum_by(leaf, n_nodes, _wide, self._rows, self.scales.wide))


@cache
def _weighted(formula: Formula) -> Formula:
    def weighted(xp: Namespace, operands: Any, weight: Array | None) -> tuple[Pair, Pair]:
        gradient, hessian = formula(xp, *operands)
        if weight is not None:
            gradient, hessian = gradient * weight, hessian * weight
        return Pair(gradient, hessian), Pair(Max(gradient), Max(hessian))

    return weighted


def _total_magnitudes(xp: Namespace, row: Pair, largest: Pair, bits: Array) -> Pair:
    """Rounded up, so that they are upper bounds."""
    scaled = (xp.abs(v) * scale_for(xp, top, bits) for v, top in zip(row, largest, strict=True))
    return Pair(*(Sum(xp.astype(xp.ceil(value), xp.int64)) for value in scaled))


def _scales(xp: Namespace, magnitudes: Pair, largest: Pair, bits: Array) -> Scales:
    narrow, wide = [], []
    for magnitude, top in zip(magnitudes, largest, strict=True):
        total = xp.astype(magnitude, xp.float64) / scale_for(xp, top, bits)
        # By the maximum alone, one outlier would flatten every other row.
        block_bound = xp.minimum(total, BLOCK_ROWS * top)
        narrow.append(scale_for(xp, block_bound * (1 + 2**-10), 31))  # room for rounding
        wide.append(scale_for(xp, total, WIDE_BITS))
    return Scales(Pair(*narrow), Pair(*wide))


def _narrow(xp: Namespace, row: Pair, scale: Pair) -> Pair:
    hessian = xp.round(row.hessian * scale.hessian)
    # Rows that the model is sure of still count for something, and so does a child of such rows.
    hessian = xp.where((hessian < 1) & (row.hessian > 0), 1.0, hessian)
    gradient = xp.round(row.gradient * scale.gradient)
    return Pair(xp.astype(gradient, xp.int32), xp.astype(hessian, xp.int32))


def _wide(xp: Namespace, row: Pair, scale: Pair) -> Pair:
    return Pair(to_wide(xp, row.gradient, scale.gradient), to_wide(xp, row.hessian, scale.hessian))
