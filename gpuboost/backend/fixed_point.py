"""Scales for turning floats into integers, whose sums don't depend on the order of addition."""

from fractions import Fraction
from functools import lru_cache
from math import isfinite
from typing import Any

from gpuboost.backend.arrays import to_host
from gpuboost.backend.collective import collective_of
from gpuboost.backend.operands import Array, Formula, Max, Namespace, Sum, count_rows
from gpuboost.backend.protocol import BLOCK_ROWS, Backend

WIDE_BITS = 61


def scale_for(xp: Namespace, bound: Array, bits: Array) -> Array:
    """The largest power of two that keeps `bound` times it under 2**bits; NaN if there is none."""
    scale = xp.power_of_two(xp.clip(bits - 1 - xp.exponent(bound), -1000, 1000))
    return xp.where(xp.isfinite(bound), scale, xp.nan)


def to_wide(xp: Namespace, value: Array, scale: Array) -> Array:
    return xp.astype(xp.round(value * scale), xp.int64)


def to_whole_weights(backend: Backend, weight: Array | None, total_bits: int) -> Array | None:
    """int64 weights in the same proportions, with a total under 2**total_bits. None stays None."""
    if weight is None:
        return None
    bits = total_bits - collective_of(backend).sum(weight.shape[0]).bit_length()
    return backend.apply(_whole_weight, weight, backend.apply(largest_of, weight), bits)


def largest_of(xp: Namespace, value: Array) -> Max:
    return Max(value)


def _whole_weight(xp: Namespace, weight: Array, largest: Array, bits: Array) -> Array:
    return xp.astype(xp.ceil(weight * scale_for(xp, largest, bits)), xp.int64)  # none drops to 0


def narrow_scale(xp: Namespace, total: Array, largest: Array) -> Array:
    """The scale of a histogram channel, from the sum and the maximum of its magnitudes."""
    # By the maximum alone, one outlier would flatten every other row.
    block_bound = xp.minimum(total, BLOCK_ROWS * largest)
    return scale_for(xp, block_bound * (1 + 2**-10), 31)  # with room for rounding


def row_bits(backend: Backend, n_rows: int) -> int:
    """How many bits a value may have for a sum over all workers' `n_rows` to fit int64."""
    return WIDE_BITS - collective_of(backend).sum(n_rows).bit_length()


def exact_sum(backend: Backend, term: Formula, *operands: Any) -> Fraction | float:
    """The total of `term(xp, *operands)` over the rows, to twice the precision of a wide sum.

    Waits for the device. The result is a float only if a term is infinite or NaN.
    """
    largest_term, two_words = _sum_formulas(term)
    n_rows = count_rows(operands)
    bits = row_bits(backend, 1 if n_rows is None else n_rows)
    largest = float(to_host(backend.apply(largest_term, operands)))
    if not isfinite(largest):
        return largest
    high, low = backend.apply(two_words, operands, largest, bits)
    scale = float(to_host(backend.apply(scale_for, largest, bits)))
    return (int(to_host(high)) + Fraction(int(to_host(low)), 2**bits)) / Fraction(scale)


@lru_cache
def _sum_formulas(term: Formula) -> tuple[Formula, Formula]:
    def largest_term(xp: Namespace, operands: Any) -> Max:
        return Max(term(xp, *operands))

    def two_words(xp: Namespace, operands: Any, largest: Array, bits: Array) -> tuple[Sum, Sum]:
        scaled = term(xp, *operands) * scale_for(xp, largest, bits)
        high = xp.round(scaled)
        return Sum(xp.astype(high, xp.int64)), Sum(
            to_wide(xp, scaled - high, xp.power_of_two(bits))
        )

    return largest_term, two_words
