"""Losses for a target of class numbers, from 0."""

from typing import Any

import numpy as np

from gpuboost.backend.operands import Array, Namespace, identity
from gpuboost.backend.protocol import Backend
from gpuboost.backend.whole_arrays import on_host
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.base import Loss
from gpuboost.losses.links import Logit, Softmax, softmax, softmax_normaliser, two_probabilities

MAX_LOG_ODDS_STEP = 16.0
"""A Newton step is -G/H, and H all but vanishes where the model is sure and wrong."""


class BinaryLogLoss(Loss):
    name = "log_loss"
    link = Logit()
    max_step = MAX_LOG_ODDS_STEP

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array) -> tuple[Array, Array]:
        negative, positive = two_probabilities(xp, score)
        return xp.where(y == 1, -negative, positive), positive * negative

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array) -> Array:
        wrong_way = xp.where(y == 1, -score, score)
        return xp.maximum(wrong_way, 0.0) + xp.log1p(xp.exp(-xp.abs(score)))

    def best_constant(self, backend: Backend, data: Dataset, output: int) -> float:
        if data.offsets:
            return super().best_constant(backend, data, output)
        negative, positive = _logs(class_shares(backend, data, 2))
        return float(positive - negative) / self.link.factor


class Exponential(BinaryLogLoss):
    """AdaBoost's loss, exp(-score) for class 1 and exp(score) for class 0."""

    name = "exponential"
    link = Logit(2.0)

    @staticmethod
    def derivatives(xp: Namespace, y: Array, score: Array) -> tuple[Array, Array]:
        loss = Exponential.value(xp, y, score)
        return xp.where(y == 1, -loss, loss), loss

    @staticmethod
    def value(xp: Namespace, y: Array, score: Array) -> Array:
        return xp.exp(xp.where(y == 1, -score, score))


class MulticlassLogLoss(Loss):
    name = "log_loss"
    link = Softmax()
    max_step = MAX_LOG_ODDS_STEP

    @staticmethod
    def derivatives(
        xp: Namespace, y: Array, label: Array, score: Array, peak: Array, total: Array
    ) -> tuple[Array, Array]:
        p = softmax(xp, score, peak, total)
        # Twice the true second derivative, since all the classes step at once.
        return xp.where(y == label, p - 1.0, p), 2.0 * p * (1.0 - p)

    @staticmethod
    def best_step(xp: Namespace, g: Array, h: Array, reg_lambda: Array, *constants: Array) -> Array:
        """Friedman's (K - 1)/K of a Newton step, with the true second derivative."""
        [n_classes] = constants
        return -g / (h / 2 + reg_lambda) * ((n_classes - 1.0) / n_classes)

    def constants(self, output: int) -> tuple[float]:
        return (float(self.n_outputs),)

    def operands(self, backend: Backend, data: Dataset, scores: list[Array]) -> list[Any]:
        y, (peak, total) = data.target_of(0), softmax_normaliser(backend, scores)
        return [(y, label, score, peak, total) for label, score in enumerate(scores)]

    def baseline(self, backend: Backend, data: Dataset) -> list[float]:
        constants = wanted = _logs(class_shares(backend, data, self.n_outputs))
        # With offsets, scale each class in turn until its mean probability is its share.
        for _ in range(200 if data.offsets else 0):
            scores = [data.offset_of(k) + c for k, c in enumerate(constants.tolist())]
            probabilities = self.link.predictions(backend, scores)
            means = [weighted_mean(backend, data.weight, identity, p) for p in probabilities]
            constants = constants + (step := wanted - _logs(means))
            if np.abs(step).max() < 1e-9:
                break
        return constants.tolist()

    def mean(self, backend: Backend, data: Dataset, scores: list[Array]) -> float:
        own, normaliser = scores[0], softmax_normaliser(backend, scores)
        for label in range(1, len(scores)):
            own = backend.apply(_keep_own, data.target_of(0), label, scores[label], own)
        return weighted_mean(backend, data.weight, _surprise, own, *normaliser)


def log_loss_for(n_classes: int) -> Loss:
    return BinaryLogLoss() if n_classes == 2 else MulticlassLogLoss(n_classes)


def class_shares(backend: Backend, data: Dataset, n_classes: int) -> list[float]:
    return [
        weighted_mean(backend, data.weight, _is, data.target_of(0), k) for k in range(n_classes)
    ]


def _logs(shares: list[float]) -> np.ndarray:
    return on_host.log(np.maximum(shares, 1e-100))  # a class may have no weight


def _surprise(xp: Namespace, score: Array, peak: Array, total: Array) -> Array:
    return xp.log(total) + (peak - score)


def _keep_own(xp: Namespace, y: Array, label: Array, score: Array, own: Array) -> Array:
    return xp.where(y == label, score, own)


def _is(xp: Namespace, y: Array, label: Array) -> Array:
    return xp.astype(y == label, xp.float64)
