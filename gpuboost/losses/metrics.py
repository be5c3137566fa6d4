"""What validation rows are scored by. The built-in ones come out the same on every back end."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import fsum, isnan, sqrt
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backend.arrays import to_host
from gpuboost.backend.collective import collective_of
from gpuboost.backend.fixed_point import to_whole_weights
from gpuboost.backend.operands import Array, Formula, Namespace
from gpuboost.backend.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.queries import MAX_QUERY_ROWS
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.base import Loss
from gpuboost.losses.classification import BinaryLogLoss
from gpuboost.losses.custom import CustomLoss
from gpuboost.losses.links import Logit, Softmax
from gpuboost.losses.ranking import LambdaRank, Ndcg
from gpuboost.losses.regression import AbsoluteError, SquaredError

SCORE_BINS = 2**16
"""AUC and average precision bin the scores over their range, and so need no sort."""

Measure = Callable[[list[Array]], float]
"""Scores one set of rows, from their raw scores."""


@dataclass(frozen=True)
class Metric:
    """A metric of your own, for `eval_metric`.

    `function(y, prediction)` gets NumPy arrays, and also `sample_weight=` and `qid=` where the
    validation rows have them. For a classifier, `y` holds positions in `classes_`, and the
    prediction is `predict_proba`, or just its second column if there are two classes.
    """

    function: Callable[..., float]
    greater_is_better: bool
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or not isinstance(self.greater_is_better, bool | np.bool):
            raise ValueError(
                f"Metric takes a function, and True or False as its direction; got {self}"
            )


class Scorer(NamedTuple):
    name: str
    greater_is_better: bool
    bind: Callable[[Backend, Dataset], Measure]


def find_scorers(eval_metric: Any, loss: Loss) -> list[Scorer]:
    known = _built_in(loss)
    scorers = []
    for metric in eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]:
        if isinstance(metric, Metric):
            name = metric.name or getattr(metric.function, "__name__", "metric")
            scorers.append(Scorer(name, metric.greater_is_better, partial(_own, metric, loss)))
        elif callable(metric):
            raise ValueError(
                "eval_metric needs a function's direction: "
                "pass gpuboost.Metric(function, greater_is_better=...)"
            )
        elif "ndcg" in known and (match := re.fullmatch(r"ndcg@([1-9]\d*)", str(metric))):
            scorers.append(Scorer(metric, True, partial(_ndcg, int(match[1]))))
        elif isinstance(metric, str) and (metric == "auto" or metric in known):
            scorers.append(known[next(iter(known)) if metric == "auto" else metric])
        else:
            choices = ", ".join(map(repr, [*known, *["ndcg@k"] * ("ndcg" in known)]))
            raise ValueError(
                f"eval_metric must be a Metric or, here, one of {choices}; got {metric!r}"
            )
    if len({scorer.name for scorer in scorers}) != len(scorers) or not scorers:
        raise ValueError("eval_metric must list one or more metrics, each with its own name")
    return scorers


def _built_in(loss: Loss) -> dict[str, Scorer]:
    """The metrics that suit the loss, with the default first."""

    def error(name: str, compute: Callable[..., float], *arguments: Any) -> Scorer:
        return Scorer(
            name, False, lambda backend, data: partial(compute, *arguments, backend, data)
        )

    if isinstance(loss, LambdaRank):
        return {"ndcg": Scorer("ndcg", True, partial(_ndcg, MAX_QUERY_ROWS))}
    scorers = [] if isinstance(loss, CustomLoss) else [error(loss.name, loss.mean)]
    if isinstance(loss.link, Logit):
        if loss.name != "log_loss":
            scorers.append(error("log_loss", _log_loss, loss.link.factor))
        scorers.append(error("error_rate", _error_rate, 2))
        scorers.append(Scorer("auc", True, partial(_curve, _auc)))
        scorers.append(Scorer("average_precision", True, partial(_curve, _average_precision)))
    elif isinstance(loss.link, Softmax):
        scorers.append(error("error_rate", _error_rate, loss.n_outputs))
    else:
        scorers += [
            error("rmse", _rmse, loss),
            error("mae", _mean_error, AbsoluteError.value, loss),
        ]
    return {scorer.name: scorer for scorer in scorers}


def _mean_error(term: Formula, loss: Loss, backend: Backend, data: Dataset, scores: Any) -> float:
    pairs = enumerate(loss.link.predictions(backend, scores))
    means = [weighted_mean(backend, data.weight, term, data.target_of(k), p) for k, p in pairs]
    return fsum(means) / len(means)


def _rmse(loss: Loss, backend: Backend, data: Dataset, scores: list[Array]) -> float:
    return sqrt(_mean_error(SquaredError.value, loss, backend, data, scores))


def _log_loss(factor: float, backend: Backend, data: Dataset, scores: list[Array]) -> float:
    return BinaryLogLoss().mean(backend, data, [scores[0] * factor])


def likeliest_class(backend: Backend, scores: list[Array], n_classes: int) -> Array:
    xp = backend.xp
    if n_classes == 2:
        return xp.astype(scores[0] > 0, xp.int64)
    return xp.argmax(xp.stack(scores, axis=1), axis=1)


def _error_rate(n_classes: int, backend: Backend, data: Dataset, scores: list[Array]) -> float:
    predicted = likeliest_class(backend, scores, n_classes)
    return weighted_mean(backend, data.weight, _differs, data.target_of(0), predicted)


def _differs(xp: Namespace, y: Array, predicted: Array) -> Array:
    return xp.astype(y != predicted, xp.float64)


def _ndcg(cutoff: int, backend: Backend, data: Dataset) -> Measure:
    ndcg = Ndcg(backend, data, cutoff)
    return lambda scores: ndcg.mean(scores[0])


def _curve(area: Callable[..., float], backend: Backend, data: Dataset) -> Measure:
    y, weight = data.target_of(0), to_whole_weights(backend, data.weight, 53)
    if len(set(_ends(backend, y))) == 1:
        raise ValueError(
            "eval_metric: AUC and average precision need validation rows of both classes"
        )

    def measure(scores: list[Array]) -> float:
        squashed = backend.apply(_squash, scores[0])
        bins = backend.apply(_score_bin, squashed, *_ends(backend, squashed))
        sums = np.array(
            [to_host(s) for s in backend.sum_by(bins, SCORE_BINS, _by_class, y, weight)]
        )
        return area(*sums[:, sums.any(axis=0)].astype(np.float64))

    return measure


def _ends(backend: Backend, values: Array) -> tuple[float, float]:
    """The lowest and the highest."""
    xp, own = backend.xp, np.full(2, -np.inf)
    if values.shape[0]:
        own = to_host(xp.stack([xp.min(values), xp.max(values)])) * [-1.0, 1.0]
    negated, highest = collective_of(backend).max(own).tolist()
    return -negated, highest


def _squash(xp: Namespace, log_odds: Array) -> Array:
    """Or one extreme score would leave all the others in one bin."""
    return log_odds / (xp.abs(log_odds) + 8.0)


def _score_bin(xp: Namespace, score: Array, lowest: Array, highest: Array) -> Array:
    """From the highest scores down."""
    position = (highest - score) / (highest - lowest) * (SCORE_BINS - 1)
    return xp.astype(xp.where(position > 0, position, 0.0), xp.int32)


def _by_class(xp: Namespace, y: Array, weight: Array | None) -> tuple[Array, Array]:
    weight = xp.asarray(1, dtype=xp.int64) if weight is None else weight
    return xp.where(y == 0, weight, 0), xp.where(y == 1, weight, 0)


def _auc(negative: np.ndarray, positive: np.ndarray) -> float:
    above = np.cumsum(positive) - positive / 2
    return fsum(negative * above) / (negative.sum() * positive.sum())


def _average_precision(negative: np.ndarray, positive: np.ndarray) -> float:
    return fsum(positive * np.cumsum(positive) / np.cumsum(positive + negative)) / positive.sum()


def _own(metric: Metric, loss: Loss, backend: Backend, data: Dataset) -> Measure:
    collective_of(backend).require_all_rows("a Metric of your own", "name a built-in eval_metric")

    def on_host(columns: Any) -> np.ndarray:
        """A copy, so that the function can't change what the fit goes on with."""
        table = np.stack([to_host(column) for column in columns], axis=1)
        return table[:, 0] if len(columns) == 1 else table

    def extras() -> dict[str, np.ndarray]:
        found = {} if data.weight is None else {"sample_weight": on_host([data.weight])}
        if data.queries is not None:
            found["qid"] = to_host(data.queries.query)[to_host(data.queries.place)]
        return found

    try:
        inspect.signature(metric.function).bind(None, None, **extras())
    except TypeError:
        raise ValueError(
            f"eval_metric's function must take ({', '.join(['y', 'prediction', *extras()])}) for "
            "these validation rows, whose weights include any class_weight"
        ) from None

    def measure(scores: list[Array]) -> float:
        y = on_host(data.targets)
        predictions = loss.link.predictions(backend, scores)[isinstance(loss.link, Logit) :]
        y = y if y.dtype.kind == "f" else y.astype(np.int64)
        if isnan(value := float(metric.function(y, on_host(predictions), **extras()))):
            raise ValueError(f"eval_metric {metric.function!r} returned NaN")
        return value

    return measure
