"""What the boosting loop needs from a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any

from gpuboost.backend.fixed_point import exact_sum
from gpuboost.backend.operands import Array, Formula, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.data.dataset import Dataset


class Loss(ABC):
    """A loss of `n_outputs` raw scores a row. `scores` is a list with an array for each output."""

    name: str
    n_outputs = 1
    max_step = inf
    """The most that one leaf may move a score, before the learning rate."""

    derivatives: Callable[..., tuple[Array, Array]]
    """The formula for a row's gradient and hessian, from one output's `operands`."""

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        """For each output, what `derivatives` takes. Only that output's scores may be among it."""
        return [(data.target, scores[0])]

    @abstractmethod
    def baseline(self, backend: Backend, data: Dataset) -> list[float]:
        """The constant scores with the least loss."""

    @abstractmethod
    def mean(self, backend: Backend, data: Dataset, scores: list[Array]) -> float:
        """The loss, averaged over the rows by weight."""

    def predictions(self, backend: Backend, scores: list[Array]) -> list[Array]:
        """Raw scores on the target's scale, or as one probability for each class."""
        return scores


def weighted_mean(backend: Backend, weight: Array | None, term: Formula, *operands: Any) -> float:
    if weight is None:
        return float(exact_sum(backend, term, *operands) / operands[0].shape[0])
    total = exact_sum(backend, _times_weight(term), weight, operands)
    return float(total / exact_sum(backend, identity, weight))


def identity(xp: Namespace, value: Array) -> Array:
    return value


@cache
def _times_weight(term: Formula) -> Formula:
    return lambda xp, weight, operands: weight * term(xp, *operands)
