"""Weighted means and quantiles that come out the same in any order of rows."""

from functools import lru_cache
from typing import Any

from gpuboost.backend.collective import collective_of, unshared
from gpuboost.backend.fixed_point import exact_sum, row_bits, scale_for, to_whole_weights, to_wide
from gpuboost.backend.operands import Array, Formula, Max, Namespace, identity
from gpuboost.backend.protocol import Backend


def weighted_mean(backend: Backend, weight: Array | None, term: Formula, *operands: Any) -> float:
    """Of `term(xp, *operands)`, whose first operand has rows. Waits for the device."""
    if weight is None:
        n_rows = collective_of(backend).sum(operands[0].shape[0])
        return float(exact_sum(backend, term, *operands) / n_rows)
    total = exact_sum(backend, _times_weight(term), weight, operands)
    return float(total / exact_sum(backend, identity, weight))


def means_by(
    backend: Backend,
    groups: Array,
    n_groups: int,
    values: Array,
    weight: Array | None,
    are_own: bool = False,
) -> Array:
    """0 for a group of no weight. The groups span all workers, unless they `are_own`."""
    bits = row_bits(backend, groups.shape[0])
    scales = backend.apply(_scales, backend.apply(_largest, values, weight), bits)
    sum_by = (unshared(backend) if are_own else backend).sum_by
    return backend.apply(_quotient, sum_by(groups, n_groups, _wide, values, weight, scales), scales)


def quantiles_by(
    backend: Backend,
    groups: Array,
    n_groups: int,
    values: Array,
    weight: Array | None,
    fraction: float,
    midpoint: bool,
) -> Array:
    """Where every value between two rows' would do, the lower or else their `midpoint`."""
    weights = to_whole_weights(backend, weight, 53)
    lower, upper = backend.quantile_by(groups, n_groups, values, weights, fraction)
    return backend.apply(_midpoint, lower, upper) if midpoint else lower


def quantile_of(
    backend: Backend, values: Array, weight: Array | None, fraction: float, midpoint: bool
) -> Array:
    """As a 0-D array."""
    xp = backend.xp
    one_group = xp.zeros_like(values, dtype=xp.int32)
    return xp.reshape(quantiles_by(backend, one_group, 1, values, weight, fraction, midpoint), ())


@lru_cache
def _times_weight(term: Formula) -> Formula:
    return lambda xp, weight, operands: weight * term(xp, *operands)


def _terms(xp: Namespace, value: Array, weight: Array | None) -> tuple[Array, Array]:
    return (value, xp.ones_like(value)) if weight is None else (value * weight, weight)


def _largest(xp: Namespace, value: Array, weight: Array | None) -> tuple[Max, ...]:
    return tuple(map(Max, _terms(xp, value, weight)))


def _scales(xp: Namespace, largest: tuple[Array, Array], bits: Array) -> tuple[Array, ...]:
    return tuple(scale_for(xp, each, bits) for each in largest)


def _wide(xp: Namespace, value: Array, weight: Array | None, scales: Any) -> tuple[Array, ...]:
    return tuple(to_wide(xp, *pair) for pair in zip(_terms(xp, value, weight), scales, strict=True))


def _quotient(xp: Namespace, sums: Any, scales: Any) -> Array:
    total, weight = (xp.astype(a, xp.float64) / b for a, b in zip(sums, scales, strict=True))
    return xp.where(weight > 0, total / weight, 0.0)


def _midpoint(xp: Namespace, lower: Array, upper: Array) -> Array:
    return lower + (upper - lower) / 2
