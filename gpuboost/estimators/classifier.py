"""Gradient boosting for class labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from gpuboost.backend.arrays import move, place_of, to_host
from gpuboost.backend.operands import Array
from gpuboost.backend.protocol import Backend
from gpuboost.data.vectors import encode_labels, find_classes, read_labels
from gpuboost.estimators.fitted import ForestEstimator, raw_scores
from gpuboost.estimators.gradient_boosting import GradientBoosting, Task
from gpuboost.estimators.parameters import one_of
from gpuboost.losses.classification import BinaryLogLoss, MulticlassLogLoss


class ForestClassifier(ClassifierMixin, ForestEstimator):
    """Labels and probabilities from the scores: one for two classes, otherwise one a class."""

    classes_: np.ndarray

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        return self._labels(self._predict(X, self._likeliest))

    def predict_proba(self, X: Any) -> Array:
        """Probabilities of shape (rows, classes), in the order of `classes_`."""
        return self._predict(X, self._probabilities)

    def decision_function(self, X: Any) -> Array:
        """The raw scores: (rows,) in favour of `classes_[1]` of two, or else (rows, classes)."""
        return self._predict(X, raw_scores)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._labels, self._predict_stages(X, self._likeliest))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return self._predict_stages(X, self._probabilities)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function` after each round."""
        return self._predict_stages(X, raw_scores)

    def _probabilities(self, backend: Backend, scores: list[Array]) -> Array:
        return backend.xp.stack(self._loss.predictions(backend, scores), axis=1)

    def _likeliest(self, backend: Backend, scores: list[Array]) -> Array:
        xp = backend.xp
        if len(self.classes_) == 2:
            return xp.astype(scores[0] > 0, xp.int64)
        return xp.argmax(xp.stack(scores, axis=1), axis=1)

    def _labels(self, positions: Array) -> Array:
        if self.classes_.dtype.kind not in "biuf":  # only NumPy has arrays of words
            return self.classes_[to_host(positions)]
        xp, device = place_of(positions)
        return xp.take(move(self.classes_, xp, device), positions)


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(ForestClassifier, GradientBoosting):
    """Gradient boosted trees for two or more classes.

    Parameters
    ----------
    loss : "log_loss"
    """

    loss: str = "log_loss"

    _loss_rule = one_of("log_loss")

    def _read_target(self, values: Any, n_rows: int, argument: str) -> Array:
        return read_labels(values, n_rows, argument)

    def _task(self, target: Array) -> Task:
        classes = find_classes(target, "y")
        loss = BinaryLogLoss() if len(classes) == 2 else MulticlassLogLoss(len(classes))
        return Task(loss, {"classes_": classes})

    def _encode_target(self, target: Array, task: Task, argument: str) -> Array:
        return encode_labels(target, task.attributes["classes_"], argument)
