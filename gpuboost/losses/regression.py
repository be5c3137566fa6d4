"""Losses for a numeric target."""

from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.losses.base import Loss, identity, weighted_mean


class SquaredError(Loss):
    """Trains on ½(y - score)², so that hessians count rows, and reports (y - score)²."""

    name = "squared_error"

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array) -> tuple[Array, Array]:
        return score - y, xp.ones_like(score)

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array) -> Array:
        return xp.square(score - y)

    def baseline(self, backend: Backend, data: Dataset) -> list[float]:
        return [weighted_mean(backend, data.weight, identity, data.target)]

    def mean(self, backend: Backend, data: Dataset, scores: list[Array]) -> float:
        return weighted_mean(backend, data.weight, self.value, data.target, scores[0])
