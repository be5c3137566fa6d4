"""Losses for a target of class numbers, from 0."""

from typing import Any

import numpy as np

from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.backend.whole_arrays import on_host
from gpuboost.data.dataset import Dataset
from gpuboost.losses.base import Loss, weighted_mean

MAX_LOG_ODDS_STEP = 16.0
"""A Newton step is -G/H, and H all but vanishes where the model is sure and wrong."""


class BinaryLogLoss(Loss):
    """The score is the log-odds of class 1."""

    name = "log_loss"
    max_step = MAX_LOG_ODDS_STEP

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array) -> tuple[Array, Array]:
        negative, positive = two_probabilities(xp, score)
        return xp.where(y == 1, -negative, positive), positive * negative

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array) -> Array:
        wrong_way = xp.where(y == 1, -score, score)
        return xp.maximum(wrong_way, 0.0) + xp.log1p(xp.exp(-xp.abs(score)))

    def baseline(self, backend: Backend, data: Dataset) -> list[float]:
        negative, positive = log_shares(backend, data, 2)
        return [positive - negative]

    def mean(self, backend: Backend, data: Dataset, scores: list[Array]) -> float:
        return weighted_mean(backend, data.weight, self.value, data.target, scores[0])

    def predictions(self, backend: Backend, scores: list[Array]) -> list[Array]:
        return list(backend.apply(two_probabilities, scores[0]))


class MulticlassLogLoss(Loss):
    """One score for each class, with probabilities in proportion to their exponentials.

    Classes are taken one at a time, so that no formula depends on how many there are.
    """

    name = "log_loss"
    max_step = MAX_LOG_ODDS_STEP

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    @staticmethod
    def derivatives(
        xp: Namespace, y: Array, label: Array, score: Array, peak: Array, total: Array
    ) -> tuple[Array, Array]:
        p = _softmax(xp, score, peak, total)
        # Twice the true second derivative, since all the classes step at once.
        return xp.where(y == label, p - 1.0, p), 2.0 * p * (1.0 - p)

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        peak, total = _normaliser(backend, scores)
        return [(data.target, label, score, peak, total) for label, score in enumerate(scores)]

    def baseline(self, backend: Backend, data: Dataset) -> list[float]:
        return log_shares(backend, data, self.n_outputs)

    def mean(self, backend: Backend, data: Dataset, scores: list[Array]) -> float:
        own = scores[0]
        for label in range(1, len(scores)):
            own = backend.apply(_keep_own, data.target, label, scores[label], own)
        return weighted_mean(backend, data.weight, _surprise, own, *_normaliser(backend, scores))

    def predictions(self, backend: Backend, scores: list[Array]) -> list[Array]:
        peak, total = _normaliser(backend, scores)
        return [backend.apply(_softmax, score, peak, total) for score in scores]


def two_probabilities(xp: Namespace, log_odds: Array) -> tuple[Array, Array]:
    """Of class 0 and class 1. Neither is 1 minus the other, which would lose the small one."""
    odds_against = xp.exp(-xp.abs(log_odds))
    likelier = 1.0 / (1.0 + odds_against)
    rarer = odds_against * likelier
    return xp.where(log_odds > 0, rarer, likelier), xp.where(log_odds > 0, likelier, rarer)


def log_shares(backend: Backend, data: Dataset, n_classes: int) -> list[float]:
    """The logarithm of each class's share of the weight."""
    shares = [weighted_mean(backend, data.weight, _is, data.target, k) for k in range(n_classes)]
    return on_host.log(np.maximum(shares, 1e-300)).tolist()


def _normaliser(backend: Backend, scores: list[Array]) -> tuple[Array, Array]:
    """Each row's highest score, and its sum of exp(score - highest)."""
    peak = backend.apply(_higher, scores[0], scores[-1])
    for score in scores[1:-1]:
        peak = backend.apply(_higher, peak, score, out=peak)
    total = backend.xp.zeros_like(peak)
    for score in scores:
        total = backend.apply(_add_exponential, total, score, peak, out=total)
    return peak, total


def _higher(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.maximum(a, b)


def _add_exponential(xp: Namespace, total: Array, score: Array, peak: Array) -> Array:
    return total + xp.exp(score - peak)


def _softmax(xp: Namespace, score: Array, peak: Array, total: Array) -> Array:
    return xp.exp(score - peak) / total


def _surprise(xp: Namespace, score: Array, peak: Array, total: Array) -> Array:
    return xp.log(total) + (peak - score)


def _keep_own(xp: Namespace, y: Array, label: Array, score: Array, own: Array) -> Array:
    return xp.where(y == label, score, own)


def _is(xp: Namespace, y: Array, label: Array) -> Array:
    return xp.astype(y == label, xp.float64)
