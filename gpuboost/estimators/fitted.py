"""What every fitted estimator can do with its forest."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuboost.backend.arrays import move, place_of
from gpuboost.backend.operands import Array
from gpuboost.backend.protocol import Backend
from gpuboost.backend.selector import open_backend, requested_backend
from gpuboost.data.table import Schema, read_table
from gpuboost.estimators.parameters import RULES, check_parameters, count_threads
from gpuboost.model.forest import Forest
from gpuboost.model.predictor import Predictor

Finish = Callable[[Backend, list[Array]], Array]
"""Turns the raw scores, one array for each output, into what a method returns."""


class ForestEstimator(BaseEstimator):
    backend: str
    n_jobs: int | None
    forest_: Forest

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, numbered as the tree's nodes are.

        The shape is (rows, rounds), or (rows, rounds, outputs) if a round has several trees.
        """
        table, backend = self._prepare(X)
        forest = self.forest_
        with backend:
            leaves = Predictor(backend, forest).leaves(table)
            if forest.n_outputs > 1:
                shape = (table.shape[0], forest.n_rounds, forest.n_outputs)
                leaves = backend.xp.reshape(leaves, shape)
            return move(leaves, *place_of(table))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the gain of all splits."""
        check_is_fitted(self)
        gain = self.forest_.gain_by_feature(self.n_features_in_)
        return gain / gain.sum() if gain.any() else gain

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _keep_model(self, forest: Forest, schema: Schema, backend: Backend) -> None:
        self.forest_, self._schema, self.backend_ = forest, schema, backend.name
        self.n_estimators_, self.n_features_in_ = forest.n_rounds, schema.n_features
        self.__dict__.pop("feature_names_in_", None)
        if schema.names is not None and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _predict(self, X: Any, finish: Finish) -> Array:
        table, backend = self._prepare(X)
        with backend:
            scores = Predictor(backend, self.forest_).scores(table)
            return move(finish(backend, scores), *place_of(table))

    def _predict_stages(self, X: Any, finish: Finish) -> Iterator[Array]:
        table, backend = self._prepare(X)
        with backend:
            stages = Predictor(backend, self.forest_).staged_scores(table)
        for _ in range(self.forest_.n_rounds):
            with backend:  # not held across the yield, when the caller's own code runs
                stage = move(finish(backend, next(stages)), *place_of(table))
            yield stage

    def _prepare(self, X: Any) -> tuple[Array, Backend]:
        check_is_fitted(self)
        check_parameters({"backend": self.backend, "n_jobs": self.n_jobs}, RULES)
        name = requested_backend(self.backend)
        table, schema = read_table(X)
        self._schema.check(schema, "X", type(self).__name__)
        cell_visits = table.shape[0] * len(self.forest_.tree_sizes)
        return table, open_backend(name, table, count_threads(self.n_jobs), cell_visits)


def raw_scores(backend: Backend, scores: list[Array]) -> Array:
    """As (rows,) for one output, and (rows, outputs) for more."""
    return scores[0] if len(scores) == 1 else backend.xp.stack(scores, axis=1)
