"""Suits the settings left at "auto" to the data: by its shape, and by a search on held-out rows.

What matters most is the distance, the sum of all rounds' rates. A search finds it with large steps,
and the final fit covers it with small ones, on every row. docs/defaults.md has the reasoning.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from math import ceil, fsum, sqrt
from typing import Any, NamedTuple

from gpuboost.backend.operands import identity
from gpuboost.backend.protocol import Backend
from gpuboost.boosting.params import Params
from gpuboost.boosting.search import Folds, Search
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.base import Loss
from gpuboost.losses.classification import MulticlassLogLoss

MIN_ROWS = 50
"""With fewer there is nothing to hold out or to sample, and the plain settings stand."""
MIN_QUERIES = 10
PLAIN_ROUNDS = 100
"""Where no search can find them."""
MAX_ROUNDS = 1200
MAX_HELD_ROWS = 200_000
FIRST_SEARCH_RATE, LAST_SEARCH_RATE = 0.1, 0.4
LOW_RATE, STOPPING_RATE, HIGH_RATE = 0.03, 0.05, 0.3
FURTHER = 1.25
"""More rows and smaller steps both put off overfitting."""
MUCH_FURTHER = 2.0
"""If the search was still gaining when it ended."""


class Shape(NamedTuple):
    n_rows: int
    n_columns: int
    n_outputs: int
    n_queries: int | None
    rate_unit: float
    """What a rate must be multiplied by to move the scores as far as under other losses."""
    penalty_units: dict[str, float]


def shape_of(backend: Backend, data: Dataset, loss: Loss, method: str) -> Shape:
    """Penalties are in units of a row, or weights such as 1/n would forbid every split."""
    weight = 1.0 if data.weight is None else weighted_mean(backend, None, identity, data.weight)
    weight, hessian, is_newton = (
        min(1.0, weight),
        loss.typical_hessian(backend, data),
        method == "newton",
    )
    return Shape(
        data.n_rows,
        data.table.shape[1],
        loss.n_outputs,
        None if data.queries is None else data.queries.n_queries,
        # The multiclass hessian is doubled, which halves the steps.
        2.0 if is_newton and isinstance(loss, MulticlassLogLoss) else 1.0,
        {
            "reg_lambda": weight * hessian,
            "min_child_weight": weight * (hessian if is_newton else 1),
        },
    )


def tune(
    params: Params,
    automatic: set[str],
    shape: Shape,
    open_search: Callable[[Params, Folds], Search] | None,
) -> Params:
    """`params` holds plain values for the `automatic` ones. Without a metric there is no search."""
    stops_early = params.early_stopping_rounds is not None
    if "n_estimators" not in automatic or (stops_early and "max_depth" not in automatic):
        return _by_shape(params, automatic, shape)
    is_tiny = shape.n_rows < MIN_ROWS or (shape.n_queries or MIN_QUERIES) < MIN_QUERIES
    if open_search is None or is_tiny:
        return _by_shape(params if stops_early else params.cut_to(PLAIN_ROUNDS), automatic, shape)

    recipes = [_shallow(shape), _deep(shape)] if "max_depth" in automatic else [_middling(shape)]
    candidates = [_with(params, recipe, automatic, shape) for recipe in recipes]
    folds, most_rounds = _folds(shape), _most_rounds(shape)
    rates = _search_rates(most_rounds, folds, shape.rate_unit)
    if "learning_rate" not in automatic:
        rates = [max(rate, params.rate_of(index)) for index, rate in enumerate(rates)]
    search = open_search(params, folds)
    found = [
        search.run(replace(c, n_estimators=len(rates), learning_rate=rates)) for c in candidates
    ]
    best, params = min(zip(found, candidates, strict=True), key=lambda pair: pair[0].error)
    is_unfinished = best.n_rounds > 0.9 * len(rates)
    distance = (
        (MUCH_FURTHER if is_unfinished else FURTHER) * best.trust * fsum(rates[: best.n_rounds])
    )

    if "learning_rate" in automatic:
        rate = min(
            max(distance / most_rounds, LOW_RATE * shape.rate_unit), HIGH_RATE * shape.rate_unit
        )
        params = replace(params, learning_rate=_rounded(rate))
    return params if stops_early else _as_far_as(params, distance)


def _by_shape(params: Params, automatic: set[str], shape: Shape) -> Params:
    if shape.n_rows < MIN_ROWS:
        plain = {name: getattr(params, name) for name in shape.penalty_units}
        return _with(params, plain, automatic, shape)
    if "learning_rate" in automatic:
        rate = (5 + 0.7 * sqrt(sqrt(shape.n_rows))) / params.n_estimators
        rate = min(max(rate, STOPPING_RATE if params.early_stopping_rounds else 0), HIGH_RATE)
        params = replace(params, learning_rate=_rounded(rate * shape.rate_unit))
    # The rest goes by the rate and never by the rounds, so that a warm start equals one fit.
    settings = _middling(shape)
    if params.rate_of(0) >= HIGH_RATE:  # the steps are too long for the draws to average out
        settings |= {"subsample": 1.0, "colsample_bytree": 1.0, "colsample_bynode": 1.0}
    return _with(params, settings, automatic, shape)


def _shallow(shape: Shape) -> dict[str, Any]:
    """For a noisy target, or one to which many columns each add a little."""
    depth = max(2 + _steps(shape, 500, 5000, 100_000), min(3, shape.n_outputs))
    per_node = min(0.4, 1.5 / sqrt(shape.n_columns))
    return _recipe(shape, depth, 0.6 if shape.n_rows <= 5000 else 0.8, per_node)


def _middling(shape: Shape) -> dict[str, Any]:
    """For when nothing is known of the target."""
    depth = 4 + sum(shape.n_rows > size for size in (500, 5000, 100_000)) + (shape.rate_unit > 1)
    recipe = _recipe(shape, depth, 0.8 if shape.n_rows <= 5000 else 1.0, 0.5)
    return recipe | {"reg_lambda": 2.0 if shape.rate_unit == 1 else 1.0}


def _deep(shape: Shape) -> dict[str, Any]:
    """For a target with little noise, or one that depends on how columns interact."""
    depth = 5 + _steps(shape, 500, 10_000, 25_000, 200_000)
    per_node = min(0.4, (3 if shape.n_outputs == 1 else 1.5) / sqrt(shape.n_columns))
    return _recipe(shape, depth, 1.0, per_node)


def _steps(shape: Shape, *sizes: float) -> int:
    return sum(shape.n_rows / shape.n_outputs > size for size in sizes)


def _recipe(shape: Shape, depth: int, rows: float, per_node: float) -> dict[str, Any]:
    """`rows` and `per_node` are the shares of the rows and the columns that a node sees."""
    per_node = min(1.0, max(per_node, 3 / shape.n_columns))
    per_tree = min(1.0, 4 * per_node)  # what a tree leaves out need not be added up
    return {
        "max_depth": depth,
        "subsample": rows,
        "colsample_bytree": _rounded(per_tree),
        "colsample_bynode": _rounded(per_node / per_tree),
        "reg_lambda": 5.0 if shape.rate_unit == 1 else 1.5,  # a class's hessians are small
        "min_child_weight": 0.1,
    }


def _with(params: Params, settings: dict[str, Any], automatic: set[str], shape: Shape) -> Params:
    units, open_to_choice = shape.penalty_units, settings.keys() & automatic
    chosen: dict[str, Any] = {name: settings[name] * units.get(name, 1) for name in open_to_choice}
    return replace(params, **chosen)


def _folds(shape: Shape) -> Folds:
    """A small table needs every row held out in turn, or chance would choose."""
    n_parts = max(5, shape.n_rows // MAX_HELD_ROWS)
    n_held = min(
        5 if shape.n_rows <= 500 else 3,
        round(15_000 / shape.n_rows / shape.n_outputs),
        10 // shape.n_outputs,
    )
    return Folds(min(n_parts, shape.n_queries or n_parts), max(1, n_held))


def _most_rounds(shape: Shape) -> int:
    """Each output has a tree in every round, and a small table should not take long."""
    n_trees = 0.6 * max(1000, shape.n_rows - 1000)
    return min(MAX_ROUNDS, max(80, ceil(n_trees / shape.n_outputs)))


def _search_rates(most_rounds: int, folds: Folds, unit: float) -> list[float]:
    """They rise, so that a short distance is found precisely, and a long one soon."""
    n_rounds = max(40, most_rounds // (2 + folds.n_held))
    step = (LAST_SEARCH_RATE - FIRST_SEARCH_RATE) / n_rounds
    return [unit * (FIRST_SEARCH_RATE + step * index) for index in range(n_rounds)]


def _as_far_as(params: Params, distance: float) -> Params:
    covered = accumulate(map(params.rate_of, range(params.n_estimators)))
    return params.cut_to(max(1, sum(each <= distance for each in covered)))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
