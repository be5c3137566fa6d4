"""Gradient boosting for a numeric target."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sklearn.base import RegressorMixin

from gpuboost.backend.operands import Array
from gpuboost.backend.protocol import Backend
from gpuboost.data.vectors import read_numbers
from gpuboost.estimators.fitted import raw_scores
from gpuboost.estimators.gradient_boosting import GradientBoosting, Task
from gpuboost.estimators.parameters import one_of
from gpuboost.losses.regression import SquaredError


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(RegressorMixin, GradientBoosting):
    """Gradient boosted trees for a numeric target.

    Parameters
    ----------
    loss : "squared_error"
    """

    loss: str = "squared_error"

    _loss_rule = one_of("squared_error")

    def predict(self, X: Any) -> Array:
        """The prediction for each row, in the library and on the device of `X`."""
        return self._predict(X, self._predictions)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        return self._predict_stages(X, self._predictions)

    def _predictions(self, backend: Backend, scores: list[Array]) -> Array:
        return raw_scores(backend, self._loss.predictions(backend, scores))

    def _read_target(self, values: Any, n_rows: int, argument: str) -> Array:
        return read_numbers(values, n_rows, argument)

    def _task(self, target: Array) -> Task:
        return Task(SquaredError(), {})
