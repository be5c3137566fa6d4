"""The steps of `predict_row`, which must take microseconds, and give what `predict` gives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backend.operands import Array, Namespace
from gpuboost.backend.selector import open_cpu
from gpuboost.data.vectors import MAX_MAGNITUDE
from gpuboost.estimators.served import served
from gpuboost.losses.links import Identity, Link, Softmax, WithinFormula

MAX_FUSED_OUTPUTS = 32
"""Up to so many, a link becomes one formula. More would take long to compile."""

Rescale = Callable[[list[Array], Array], list[Array]]


def row_scores(estimator: Any, row: Any, offset: Any) -> np.ndarray:
    kept = served(estimator)
    values, start = kept.read_row(row), kept.forest.baseline
    if estimator._offset_source is not None or offset is not None:
        start = start + _row_offset(estimator, values, offset)
    return kept.row_walk()(values, start)


def row_predictions(estimator: Any, row: Any, offset: Any) -> np.ndarray:
    """What the link gives."""
    kept = served(estimator)
    if kept.finish_row is None:
        kept.finish_row = _row_link(estimator._link, kept.forest.n_outputs, *estimator._rescaling())
    return kept.finish_row(row_scores(estimator, row, offset))


def number_or_array(predictions: np.ndarray) -> Any:
    return predictions[0] if len(predictions) == 1 else predictions


def _row_offset(estimator: Any, values: np.ndarray, offset: Any) -> Any:
    source, number = estimator._offset_source, None
    if source == "argument":
        number = None if type(estimator._link) is Softmax else offset
    elif offset is None:
        number = float(values[source])
    if isinstance(number, float | int) and abs(number) <= MAX_MAGNITUDE:
        return float(number)
    return estimator._read_offset(values[None], None if offset is None else [offset], "row")[0]


def _row_link(
    link: Link, n_outputs: int, rescale: Rescale | None, scale: float
) -> Callable[[np.ndarray], np.ndarray]:
    def on(backend: Any, scores: Any, scale: Any) -> list[Array]:
        return link.predictions(backend, rescale(scores, scale) if rescale else scores)

    def formula(xp: Namespace, scores: tuple[Array, ...], scale: Array) -> tuple[Array, ...]:
        return tuple(on(WithinFormula(xp), scores, scale))

    def step_by_step(scores: np.ndarray) -> np.ndarray:
        with open_cpu(1) as backend:
            return np.asarray(on(backend, scores[:, None], scale))[:, 0]

    if isinstance(link, Identity):
        return np.asarray
    if n_outputs > MAX_FUSED_OUTPUTS:
        return step_by_step
    return open_cpu(1).row_formula(formula, n_outputs, scale)
