"""Takes a fitted estimator to a file, and back."""

import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import gpuboost
from gpuboost.atomic import atomic_write
from gpuboost.backend.selector import GPU_NAME, NAMES
from gpuboost.estimators.parameters import (
    NONE,
    NOT_NEGATIVE,
    RULES,
    SHARE,
    check_parameters,
    list_of,
    whole,
)
from gpuboost.losses.links import Identity
from gpuboost.losses.metrics import Metric
from gpuboost.model.contents import Contents
from gpuboost.storage.archive import read_archive, write_archive
from gpuboost.storage.checks import check_contents
from gpuboost.storage.layout import pack, unpack
from gpuboost.storage.values import Unsaved

# By name, since their modules import this one.
ESTIMATORS = {
    ("gradient", "regression"): "GradientBoostingRegressor",
    ("gradient", "classification"): "GradientBoostingClassifier",
    ("gradient", "ranking"): "GradientBoostingRanker",
    ("adaboost", "regression"): "AdaBoostRegressor",
    ("adaboost", "classification"): "AdaBoostClassifier",
}

RESOLVED_RULES = {
    "learning_rate": NOT_NEGATIVE | list_of(NOT_NEGATIVE),
    "max_depth": NONE | whole(1),
    "random_state": whole(0, 2**63 - 1),
    **dict.fromkeys(("min_child_weight", "reg_lambda", "reg_alpha", "reg_gamma"), NOT_NEGATIVE),
    **dict.fromkeys(("subsample", "colsample_bytree", "colsample_bynode"), SHARE),
}
"""For what explanations and warm starts take from `params_`, which `fit` does not check again."""


class StorageMixin:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `gpuboost.load`. If this raises, an old file stays.

        Parameters that are code, such as a loss of your own, are saved by name only.
        """
        model = contents_of(self)
        try:
            _check(model)  # so that no file is written that would be refused
            with atomic_write(path) as file:
                write_archive(file, *pack(model))
        except ValueError as error:
            raise ValueError(f"can't save the model to {os.fspath(path)}: {error}") from None


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that `save` wrote. Nothing in the file is run.

    A file that is damaged, too new, too large or not a model raises a ValueError.
    """
    refusal = f"can't load {os.fspath(path)}"
    with open(path, "rb") as file:
        try:
            model = unpack(*read_archive(file))
            _check(model)
        except ValueError as error:
            raise ValueError(f"{refusal}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # on damaged input, the ZIP, NumPy and JSON readers raise many
            raise ValueError(f"{refusal}: it is damaged ({error!r:.200})") from error
    return _estimator_of(model)


def contents_of(estimator: Any) -> Contents:
    check_is_fitted(estimator)
    [(algorithm, task)] = [kind for kind in ESTIMATORS if isinstance(estimator, _class_of(*kind))]
    names = _class_of(algorithm, task)().get_params()  # a subclass may have more
    parameters = {name: _without_metrics(getattr(estimator, name)) for name in names}
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = estimator.params_["random_state"]
    return Contents(
        algorithm=algorithm,
        task=task,
        forest=estimator.forest_,
        schema=estimator._schema,
        link=getattr(estimator, "_link", Identity()),
        offset=estimator._offset_source,
        classes=getattr(estimator, "classes_", None),
        votes=getattr(estimator, "estimator_weights_", None),
        errors=getattr(estimator, "estimator_errors_", None),
        parameters=parameters,
        resolved=estimator.params_,
        history=getattr(estimator, "evals_result_", {}),
        best_score=getattr(estimator, "best_score_", None),
        trained_on=estimator.backend_,
    )


def _estimator_of(model: Contents) -> Any:
    estimator = _class_of(model.algorithm, model.task)(**model.parameters)
    estimator._keep_model(model.forest, model.schema, model.trained_on)
    estimator._link, estimator._offset_source = model.link, model.offset
    estimator.params_ = model.resolved
    if model.classes is not None:
        estimator.classes_ = model.classes
    if model.votes is None:
        estimator.evals_result_, estimator.best_score_ = model.history, model.best_score
    else:
        estimator.estimator_errors_, estimator.estimator_weights_ = model.errors, model.votes
        estimator.amount_of_say_ = model.votes / 2
    return estimator


def _class_of(algorithm: str, task: str) -> Any:
    return getattr(gpuboost, ESTIMATORS[algorithm, task])


def _without_metrics(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_without_metrics, value))
    return Unsaved("Metric") if isinstance(value, Metric) else value


def _check(model: Contents) -> None:
    """Of the given parameters, only those that predicting reads. `fit` checks the others."""
    check_contents(model)
    defaults = _class_of(model.algorithm, model.task)().get_params()
    if unknown := [name for name in model.parameters if name not in defaults]:
        raise ValueError(f"this release has no parameter {unknown[0]!r}: upgrade gpuboost")
    resolved: dict[str, Any] = dict.fromkeys(defaults) | model.resolved
    check_parameters(resolved, RESOLVED_RULES)
    if np.ndim(rates := resolved["learning_rate"]) and len(rates) < model.forest.n_rounds:
        raise ValueError("it has fewer learning rates than rounds")
    given = defaults | model.parameters
    check_parameters({name: given[name] for name in ("backend", "n_jobs")}, RULES)
    if given["backend"] not in ("auto", *NAMES) and not GPU_NAME.fullmatch(given["backend"]):
        raise ValueError(f"this release has no back end {given['backend']!r}")
