"""A formula gives the same bits on whole arrays and in each back end's loops."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_max_ulp

from gpuboost.backend.arrays import to_host
from gpuboost.backend.fixed_point import exact_sum
from gpuboost.backend.operands import Max, Sum, Table, leaves
from gpuboost.backend.random import random_bits, uniform
from gpuboost.backend.tracer import trace
from gpuboost.backend.whole_arrays import on_host

EDGES = [0.0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1.7e308, 709.7, -745]
RNG = np.random.default_rng(0)
FLOATS = np.concatenate([EDGES, RNG.normal(size=300) * 10.0 ** RNG.integers(-8, 4, 300)])


def assert_same_bits(backend, formula, *operands):
    with backend.open() as loops:
        results = loops.apply(formula, *(loops.asarray(operand) for operand in operands))
        results = [to_host(result) for result in leaves(results)]
    for result, expected in zip(results, leaves(on_host.run(formula, *operands)), strict=True):
        assert_array_equal(result, expected, strict=True)
        if result.dtype.kind == "f":
            assert_array_equal(
                np.signbit(result) & (result == 0), np.signbit(expected) & (expected == 0)
            )


def test_float_operations(backend):
    def formula(xp, a, b):
        arithmetic = (a * 0.1 + b, a - b, a / b, -a, a**2, xp.abs(a), xp.sqrt(a), xp.sign(a))
        rounding = (xp.round(a), xp.floor(a), xp.ceil(a), xp.maximum(a, b), xp.minimum(a, 0.0))
        tests = (a < b, a <= b, a > b, a >= b, a == b, a != b, xp.isnan(a), xp.isfinite(a))
        return arithmetic, rounding, tests, xp.where(a > 0, 1.0, 2), xp.clip(a, -1.0, 1.0)

    assert_same_bits(backend, formula, FLOATS, np.roll(FLOATS, 1))


def test_transcendental_functions(backend):
    def formula(xp, a, b):
        return xp.exp(a), xp.log(a), xp.log1p(a), xp.expm1(a), xp.tanh(a), xp.pow(a, b)

    assert_same_bits(backend, formula, FLOATS, np.roll(FLOATS, 1))


def test_integer_operations_wrap_and_promote_as_the_standard_says(backend):
    def formula(xp, byte, small, big):
        unsigned = xp.astype(big, xp.uint64)
        wrapping = (byte + byte, small * small, big * big, byte + small, small - big, -big, ~small)
        bitwise = (big >> 7, unsigned >> 7, small << 9, big & 255, small ^ 5)
        casts = (xp.astype(big, xp.float64), xp.astype(big, xp.uint8), xp.astype(byte, xp.bool))
        return wrapping, bitwise, casts, byte > 200, xp.abs(small), uniform(xp, big, small)

    dtypes = (np.uint8, np.int32, np.int64)
    operands = [RNG.integers(np.iinfo(d).min, np.iinfo(d).max, 300, dtype=d) for d in dtypes]
    assert_same_bits(backend, formula, *operands)


def test_float32_stays_float32(backend):
    def formula(xp, a):
        return a * 0.1 + 0.7, xp.astype(a, xp.float64) * 0.1

    assert_same_bits(backend, formula, RNG.normal(size=300).astype(np.float32))


@pytest.mark.parametrize(
    ("name", "low", "high", "ulps"),
    [
        ("exp", -708, 709, 2),
        ("log", 0, 4, 2),
        ("log1p", -1, 1, 4),
        ("expm1", -2, 2, 8),
        ("tanh", -3, 3, 8),
    ],
)
def test_our_functions_are_accurate(name, low, high, ulps):
    x = np.concatenate([np.random.default_rng(1).uniform(low, high, 20_000), [1e-300, 1e-9]])
    with np.errstate(all="ignore"):
        assert_array_max_ulp(getattr(on_host, name)(x), getattr(np, name)(x), ulps)
        edges = np.array(EDGES)
        np.testing.assert_allclose(getattr(on_host, name)(edges), getattr(np, name)(edges), 1e-15)


def test_pow():
    x, y = np.meshgrid([0.0, 1, -1, 0.3, -2.5, 40], [0.0, 1, 2, -3, 0.5, 1.7])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on_host.pow(x, y), np.pow(x, y), rtol=1e-14)


def test_random_bits_are_splitmix64():
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert on_host.run(random_bits, 1234567, np.arange(3)).view(np.uint64).tolist() == expected


@pytest.mark.parametrize("n_rows", [0, 1, 20_001])
def test_reductions_tables_and_numbers(backend, n_rows):
    def formula(xp, index, table, factor, unused):
        value = table[index] * factor
        return value, (Sum(xp.astype(index, xp.int64)), Max(value))

    index, table = RNG.integers(0, 50, n_rows, dtype=np.int32), RNG.normal(size=50)
    with backend.open() as loops:
        results = loops.apply(formula, loops.asarray(index), Table(loops.asarray(table)), 3.0, None)
        values, total, largest = map(to_host, leaves(results))
    assert_array_equal(values, table[index] * 3)
    assert (total, largest) == (index.sum(), np.abs(values).max(initial=0))


def test_exact_sum_survives_cancellation(backend):
    values = np.array([1e15, 0.1, -1e15, 0.2, 3.0])
    with backend.open() as loops:
        total = exact_sum(loops, lambda xp, value: value, loops.asarray(values))
    assert total == sum(map(Fraction, values))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda xp, a: a if a > 0 else -a, "xp.where"),
        (lambda xp, a: a**1.5, "xp.pow"),
        (lambda xp, a: np.where(a > 0, a, 0), "its xp argument"),
        (lambda xp, a: a & 1, "xp.astype"),
        (lambda xp, a: Sum(a), "Sum takes int64"),
    ],
)
def test_what_would_differ_between_devices_is_refused(formula, message):
    with pytest.raises(TypeError, match=message):
        trace(formula, FLOATS)
