"""Losses of the residual: for its mean, for its quantiles, and Huber's between the two."""

from typing import Any

from gpuboost.backend.arrays import to_host
from gpuboost.backend.operands import Array, Max, Namespace, Table
from gpuboost.backend.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import means_by, quantile_of, quantiles_by, weighted_mean
from gpuboost.losses.base import Loss
from gpuboost.losses.links import Rearranged


def residual(xp: Namespace, y: Array, score: Array | None) -> Array:
    return y if score is None else y - score


class SquaredError(Loss):
    """Trains on ½(y - score)², so that hessians count rows, and reports (y - score)²."""

    name = "squared_error"
    hessian_is_one = True

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array) -> tuple[Array, Array]:
        return score - y, xp.ones_like(score)

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array) -> Array:
        return xp.square(score - y)

    def best_constant(self, backend: Backend, data: Dataset, output: int) -> float:
        operands = data.target_of(output), data.offset_of(output)
        return weighted_mean(backend, data.weight, residual, *operands)


class SearchedLoss(Loss):
    """With no curvature to go by, weights stand in for hessians, and leaves are quantiles."""

    hessian_is_one = True

    def fraction(self, constants: Any) -> float:
        return 0.5

    def best_constant(self, backend: Backend, data: Dataset, output: int) -> float:
        residuals = backend.apply(residual, data.target_of(output), data.offset_of(output))
        fraction = self.fraction(self.constants(output))
        return float(to_host(quantile_of(backend, residuals, data.weight, fraction, True)))

    def line_search(
        self,
        backend: Backend,
        leaf: Array,
        n_nodes: int,
        operands: Any,
        weight: Array | None,
        midpoint: bool,
    ) -> Array:
        residuals, fraction = backend.apply(residual, *operands[:2]), self.fraction(operands[2:])
        return quantiles_by(backend, leaf, n_nodes, residuals, weight, fraction, midpoint)


class AbsoluteError(SearchedLoss):
    """If `rounded`, splits follow the slope of sqrt(residual² + δ²), with δ the median |residual|.

    That tells near misses from far ones, which bare signs don't. Leaves are medians either way.
    """

    name = "absolute_error"

    def __init__(self, n_targets: int, rounded: bool) -> None:
        super().__init__(n_targets)
        self._rounded = rounded

    @staticmethod
    def derivatives(
        xp: Namespace, y: Array, score: Array, delta: Array = None
    ) -> tuple[Array, Array]:
        slope = xp.sign(score - y)
        if delta is not None:
            slope = xp.where(score == y, 0.0, slope / xp.sqrt(1.0 + xp.square(delta / (score - y))))
        return slope, xp.ones_like(score)

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array) -> Array:
        return xp.abs(score - y)

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        pairs = super().operands(backend, data, scores)
        if not self._rounded:
            return pairs
        return [(y, score, _spread(backend, y, score, data.weight, 0.5)[0]) for y, score in pairs]


class Quantile(SearchedLoss):
    """The pinball loss, with one output for each quantile or else for each target."""

    name = "quantile"

    def __init__(self, n_targets: int, quantiles: tuple[float, ...]) -> None:
        super().__init__(n_targets * len(quantiles))
        self._quantiles = quantiles
        if len(quantiles) > 1:
            self.link = Rearranged(quantiles)

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array, quantile: Array) -> tuple[Array, Array]:
        # Rows right on the score get 0, or a target of mostly zeros would have equal gradients.
        gradient = xp.where(score > y, 1.0 - quantile, xp.where(score < y, -quantile, 0.0))
        return gradient, xp.ones_like(score)

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array, quantile: Array) -> Array:
        return (y - score) * xp.where(y > score, quantile, quantile - 1.0)

    def constants(self, output: int) -> tuple[float]:
        return (self._quantiles[output % len(self._quantiles)],)

    def fraction(self, constants: Any) -> float:
        return constants[0]

    def mean(self, backend: Backend, data: Dataset, scores: list[Array]) -> float:
        return super().mean(backend, data, self.link.predictions(backend, scores))


class Huber(SearchedLoss):
    """Squared within δ and absolute beyond, where δ is each round's `quantile` of |residual|.

    The reported loss keeps the first round's δ, so that rounds can be compared.
    """

    name = "huber"

    def __init__(self, n_targets: int, quantile: float) -> None:
        super().__init__(n_targets)
        self._quantile = quantile
        self._first_deltas: list[Array] = [None] * n_targets

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array, delta: Array) -> tuple[Array, Array]:
        return xp.clip(score - y, -delta, delta), xp.ones_like(score)

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array, delta: Array) -> Array:
        within = xp.minimum(xp.abs(score - y), delta)
        return within * (xp.abs(score - y) - within / 2)

    def constants(self, output: int) -> tuple[Array]:
        return (self._first_deltas[output],)

    def best_constant(self, backend: Backend, data: Dataset, output: int) -> float:
        median = super().best_constant(backend, data, output)
        residuals = backend.apply(residual, data.target_of(output), data.offset_of(output))
        self._first_deltas[output] = self._delta(backend, residuals, median, data.weight)
        return median

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        pairs = [(data.target_of(output), score) for output, score in enumerate(scores)]
        return [(*pair, self._delta(backend, *pair, data.weight)) for pair in pairs]

    def line_search(
        self,
        backend: Backend,
        leaf: Array,
        n_nodes: int,
        operands: Any,
        weight: Array | None,
        midpoint: bool,
    ) -> Array:
        """Friedman's one step from the median."""
        medians = super().line_search(backend, leaf, n_nodes, operands, weight, midpoint)
        clipped = backend.apply(_clipped_deviation, *operands, leaf, Table(medians))
        return medians + means_by(backend, leaf, n_nodes, clipped, weight)

    def _delta(self, backend: Backend, y: Array, score: Array, weight: Array | None) -> Array:
        delta, largest = _spread(backend, y, score, weight, self._quantile)
        return backend.apply(_positive_or, delta, largest)  # at 0, no row would have a gradient


def _spread(
    backend: Backend, y: Array, score: Array, weight: Array | None, fraction: float
) -> tuple[Array, Array]:
    """A quantile of |residual|, and the largest."""
    distances, largest = backend.apply(_distance, y, score)
    return quantile_of(backend, distances, weight, fraction, False), largest


def _distance(xp: Namespace, y: Array, score: Array) -> tuple[Array, Max]:
    return xp.abs(y - score), Max(y - score)


def _positive_or(xp: Namespace, value: Array, otherwise: Array) -> Array:
    return xp.where(value > 0, value, otherwise)


def _clipped_deviation(
    xp: Namespace, y: Array, score: Array, delta: Array, leaf: Array, medians: Array
) -> Array:
    return xp.clip(y - score - medians[leaf], -delta, delta)
