"""AdaBoost's row weights, which always add up to 1."""

from gpuboost.backend.fixed_point import exact_sum, to_whole_weights
from gpuboost.backend.operands import Array, Namespace, identity
from gpuboost.backend.protocol import Backend
from gpuboost.backend.random import uniform
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import weighted_mean

SMALLEST = 1e-150
"""A weight that shrank to 0 could never grow again."""


def first_weights(backend: Backend, data: Dataset) -> Array:
    xp = backend.xp
    weight = xp.ones(data.n_rows, dtype=xp.float64, device=backend.device)
    return _normalised(backend, weight if data.weight is None else data.weight)


def mean_miss(backend: Backend, weight: Array, miss: Array) -> float:
    return weighted_mean(backend, weight, identity, miss)


def reweighted(backend: Backend, weight: Array, miss: Array, vote: float) -> Array:
    """Raise the rows by exp(vote * miss), for misses from 0 to 1. No factor used is above 1."""
    return _normalised(backend, backend.apply(_shrink_hits, weight, miss, vote))


def draw_counts(backend: Backend, weight: Array, key: int) -> Array:
    """How often each row comes up in as many draws as there are rows, as float64."""
    xp, n_rows = backend.xp, weight.shape[0]
    running = xp.cumulative_sum(to_whole_weights(backend, weight, 53), include_initial=True)
    draws = xp.arange(n_rows, dtype=xp.int64, device=backend.device)
    points = xp.sort(backend.apply(_point, draws, key, xp.reshape(running[-1], ())), stable=False)
    return xp.astype(xp.diff(xp.searchsorted(points, running)), xp.float64)


def _normalised(backend: Backend, weight: Array) -> Array:
    return backend.apply(_divide, weight, float(exact_sum(backend, identity, weight)))


def _divide(xp: Namespace, weight: Array, total: Array) -> Array:
    return xp.maximum(weight / total, SMALLEST)


def _shrink_hits(xp: Namespace, weight: Array, miss: Array, vote: Array) -> Array:
    return weight * xp.exp(xp.maximum(vote * (miss - 1.0), -300.0))


def _point(xp: Namespace, draw: Array, key: Array, total: Array) -> Array:
    return xp.astype(uniform(xp, key, draw) * xp.astype(total, xp.float64), xp.int64)
