"""Suits the settings left at "auto" to the data: by its shape, and by a search on held-out rows.

What matters most is the distance, the sum of all rounds' rates. A search finds it with large steps,
and the final fit covers it with small ones, on every row. docs/defaults.md has the reasoning.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from math import ceil, fsum, sqrt
from typing import Any, NamedTuple

from gpuboost.backend.collective import collective_of
from gpuboost.backend.operands import identity
from gpuboost.backend.protocol import Backend
from gpuboost.boosting.params import Params
from gpuboost.boosting.search import Folds, Search
from gpuboost.data.dataset import Dataset
from gpuboost.losses.averages import weighted_mean
from gpuboost.losses.base import Loss
from gpuboost.losses.classification import MulticlassLogLoss

MIN_ROWS, MIN_QUERIES = 30, 10
"""With fewer there is nothing to hold out."""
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
WIDE = 100

Settings = dict[str, Any]


class Shape(NamedTuple):
    n_rows: int
    n_columns: int
    n_outputs: int
    n_queries: int | None
    is_softmax: bool
    """Under the Newton method, whose hessians are then doubled, and small for most rows."""
    penalty_units: dict[str, float]

    @property
    def rate_unit(self) -> int:
        return 2 if self.is_softmax else 1


def shape_of(backend: Backend, data: Dataset, loss: Loss, method: str) -> Shape:
    # Penalties are in units of a row, or weights such as 1/n would forbid every split.
    weight = 1.0
    if data.weight is not None:
        weight = min(1.0, weighted_mean(backend, None, identity, data.weight))
    hessian, is_newton = weight * loss.typical_hessian(backend, data), method == "newton"
    in_all = collective_of(backend).sum
    return Shape(
        in_all(data.n_rows),
        data.table.shape[1],
        loss.n_outputs,
        None if data.queries is None else in_all(data.queries.n_queries),
        is_newton and isinstance(loss, MulticlassLogLoss),
        {"reg_lambda": hessian, "min_child_weight": hessian if is_newton else weight},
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
    has_few_queries = shape.n_queries is not None and shape.n_queries < MIN_QUERIES
    if open_search is None or shape.n_rows < MIN_ROWS or has_few_queries:
        return _by_shape(params if stops_early else params.cut_to(PLAIN_ROUNDS), automatic, shape)

    params, distance = _by_search(params, automatic, shape, open_search(params, _folds(shape)))
    if "learning_rate" in automatic:
        rate = min(max(distance / _most_rounds(shape) / shape.rate_unit, LOW_RATE), HIGH_RATE)
        params = replace(params, learning_rate=_rounded(rate * shape.rate_unit))
    return params if stops_early else _as_far_as(params, distance)


def _by_search(
    params: Params, automatic: set[str], shape: Shape, search: Search
) -> tuple[Params, float]:
    """The best of a few kinds of tree, and how far to go with them."""
    # Shallow trees can't fence a wild row in, and the search, which tames it, wouldn't notice.
    has_choice = "max_depth" in automatic and not search.has_wild_targets
    recipes = _contenders(shape) if has_choice else [_middling(shape)]
    candidates = [_with(params, recipe, automatic, shape) for recipe in recipes]
    rates = _search_rates(shape)
    if "learning_rate" not in automatic:
        rates = [max(rate, params.rate_of(index)) for index, rate in enumerate(rates)]
    trials = [replace(each, n_estimators=len(rates), learning_rate=rates) for each in candidates]
    found = list(map(search.run, trials))
    best = min(found, key=lambda each: each.error)
    further = MUCH_FURTHER if best.n_rounds > 0.9 * len(rates) else FURTHER
    return candidates[found.index(best)], further * best.trust * fsum(rates[: best.n_rounds])


def _by_shape(params: Params, automatic: set[str], shape: Shape) -> Params:
    if shape.n_rows < MIN_ROWS:  # such as a textbook's table, which should fit as it does there
        return _with(params, {"reg_lambda": 1.0, "min_child_weight": 0.1}, automatic, shape)
    if "learning_rate" in automatic:
        rate = (5 + 0.7 * sqrt(sqrt(shape.n_rows))) / params.n_estimators
        rate = min(max(rate, STOPPING_RATE if params.early_stopping_rounds else 0), HIGH_RATE)
        params = replace(params, learning_rate=_rounded(rate * shape.rate_unit))
    # The rest goes by the rate and never by the rounds, so that a warm start equals one fit.
    settings = _middling(shape)
    if params.rate_of(0) >= HIGH_RATE:  # the steps are too long for the draws to average out
        settings |= {"subsample": 1.0, "colsample_bytree": 1.0, "colsample_bynode": 1.0}
    return _with(params, settings, automatic, shape)


def _contenders(shape: Shape) -> list[Settings]:
    n_rows = shape.n_rows / shape.n_outputs
    few_columns = min(0.4, 1.5 / sqrt(shape.n_columns))
    # For a noisy target, or one to which many columns each add a little.
    depth = max(2 + _passed(n_rows, 500, 5000, 100_000), min(3, shape.n_outputs))
    shallow = _recipe(shape, depth, 0.6 if shape.n_rows <= 5000 else 0.8, few_columns)
    # For a target with little noise, or one that depends on how a few columns interact.
    depth = 5 + _passed(n_rows, 500, 20_000, 25_000, 200_000)
    if not shape.is_softmax:
        return [shallow, _recipe(shape, depth, 1.0, 0.4)]
    # Classes that can be told apart in many ways are best told apart in all of them.
    shares = [few_columns, 0.4] if shape.n_columns > WIDE else [few_columns]
    return [shallow, *(_recipe(shape, depth, 1.0, share) for share in shares)]


def _middling(shape: Shape) -> Settings:
    """For when nothing is known of the target, and the rounds may be few."""
    depth = 4 + _passed(shape.n_rows, 500, 5000, 100_000) + shape.is_softmax
    per_node, reg_lambda = (0.5, 1.0) if shape.is_softmax else (0.75, 2.0)
    recipe = _recipe(shape, depth, 0.8 if shape.n_rows <= 5000 else 1.0, per_node)
    return recipe | {"reg_lambda": reg_lambda}


def _passed(n_rows: float, *sizes: int) -> int:
    return sum(n_rows > size for size in sizes)


def _recipe(shape: Shape, depth: int, rows: float, per_node: float) -> Settings:
    """`rows` and `per_node` are the shares of the rows and the columns that a node sees."""
    per_node = min(1.0, max(per_node, 3 / shape.n_columns))
    per_tree = min(1.0, 4 * per_node)  # what a tree leaves out need not be added up
    return {
        "max_depth": depth,
        "subsample": rows,
        "colsample_bytree": _rounded(per_tree),
        "colsample_bynode": _rounded(per_node / per_tree),
        "reg_lambda": 1.5 if shape.is_softmax else 5.0,
        "min_child_weight": 0.1,
    }


def _with(params: Params, settings: Settings, automatic: set[str], shape: Shape) -> Params:
    units, open_to_choice = shape.penalty_units, settings.keys() & automatic
    chosen: Settings = {name: settings[name] * units.get(name, 1) for name in open_to_choice}
    return replace(params, **chosen)


def _folds(shape: Shape) -> Folds:
    """Enough to hold out some 3,000 scores, but with no more than 10 trees to a round."""
    n_parts = max(5, shape.n_rows // MAX_HELD_ROWS)
    wanted = round(15_000 / shape.n_rows / shape.n_outputs)
    n_held = min(wanted, 5 if shape.n_rows <= 500 else 3, 10 // shape.n_outputs)
    return Folds(min(n_parts, shape.n_queries or n_parts), max(1, n_held))


def _most_rounds(shape: Shape) -> int:
    """A small table should not take long, and each output has a tree in every round."""
    tree_budget = 0.6 * max(1000, shape.n_rows - 1000)
    return min(MAX_ROUNDS, max(80, ceil(tree_budget / shape.n_outputs)))


def _search_rates(shape: Shape) -> list[float]:
    """They rise, so that a short distance is found precisely, and a long one soon."""
    n_rounds = max(40, _most_rounds(shape) // (2 + _folds(shape).n_held))
    step = (LAST_SEARCH_RATE - FIRST_SEARCH_RATE) / n_rounds
    return [shape.rate_unit * (FIRST_SEARCH_RATE + step * index) for index in range(n_rounds)]


def _as_far_as(params: Params, distance: float) -> Params:
    covered = accumulate(map(params.rate_of, range(params.n_estimators)))
    return params.cut_to(max(1, sum(each <= distance for each in covered)))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
