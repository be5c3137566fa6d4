"""Whether a model's parts agree. Compiled loops check no bounds, so they rely on all of this."""

from math import inf
from typing import Any

import numpy as np

from gpuboost.data.features import Features
from gpuboost.data.schema import Kind, Schema
from gpuboost.losses.links import Identity, Log, Logit, Rearranged, Softmax
from gpuboost.model.contents import Contents
from gpuboost.model.forest import Forest

LINKS_BY_MODEL = {
    ("gradient", "regression"): (Identity, Log, Rearranged),
    ("gradient", "classification"): (Logit, Softmax),
    ("gradient", "ranking"): (Identity,),
    ("adaboost", "regression"): (Identity,),
    ("adaboost", "classification"): (Logit, Softmax),
}


def check_contents(model: Contents) -> None:
    _check_schema(model.schema)
    _check_features(model.forest.features, model.schema)
    _check_trees(model.forest)
    is_blank = np.array([kind == Kind.MISSING for kind in model.schema.kinds])
    asked = model.forest.split_columns[model.forest.nodes.left_child > 0]
    _need(~is_blank[asked], "a split asks about a column that had no values")
    _check_outputs(model)
    _check_offset(model)
    _check_rounds(model)


def _need(holds: Any, otherwise: str) -> None:
    if not np.all(holds):
        raise ValueError(otherwise)


def _are_distinct(values: Any) -> bool:
    return len(set(values)) == len(values)


def _check_schema(schema: Schema) -> None:
    _need(schema.n_features > 0, "it has no columns")
    _need(Kind.TEXT not in schema.kinds, "a column of text is not categorical")
    if (names := schema.names) is not None:
        _need(len(names) == schema.n_features, "it has more or fewer names than columns")
        _need(_are_distinct(names), "two columns have the same name")
    for position, levels in schema.levels.items():
        kind, values = schema.level_kinds[position], levels.tolist()
        if kind == Kind.TEXT:
            fit = all(isinstance(value, str) for value in values)
        elif kind == Kind.MISSING:
            fit = not values
        else:
            fit = kind != Kind.CATEGORY and levels.dtype != object and not np.isnan(levels).any()
        _need(fit, f"the levels of column {position} are not of its kind")
        _need(_are_distinct(values), f"column {position} has a level twice")


def _check_features(features: Features, schema: Schema) -> None:
    numeric = [position for position in range(schema.n_features) if position not in schema.levels]
    columns = features.column.tolist()
    _need(
        features.n_numeric == len(numeric) and columns[: len(numeric)] == numeric,
        "its features don't start with its numeric columns",
    )
    looked_up = columns[len(numeric) :]
    _need(set(looked_up) == set(schema.levels), "its lookups and categorical columns differ")
    for column, lookup in zip(looked_up, features.lookups, strict=True):
        _need(
            len(lookup) <= len(schema.levels[column]) + 1 and np.isnan(lookup[-1]),
            f"a lookup does not fit the levels of column {column}",
        )


def _check_trees(forest: Forest) -> None:
    sizes, nodes, n_nodes = forest.tree_sizes, forest.nodes, len(forest.nodes.left_child)
    _need(
        forest.n_outputs and len(sizes) and len(sizes) % forest.n_outputs == 0,
        "its trees don't make whole rounds",
    )
    _need(
        sizes.min() > 0 and {sum(sizes.tolist())} == set(map(len, nodes)),
        "its trees are not of the sizes that it lists",
    )
    # The children of a tree's k-th split are nodes 2k + 1 and 2k + 2, and come after it. So each
    # node but the root has one parent, there is no loop, and the nodes go level by level.
    is_split, root = nodes.left_child != 0, forest.roots.repeat(sizes)
    splits_before = np.cumsum(is_split) - is_split
    expected = 2 * (splits_before - splits_before[root]) + 1
    in_place = (nodes.left_child == expected) & (root + expected > np.arange(n_nodes))
    n_splits = np.add.reduceat(is_split, forest.roots, dtype=np.int64)
    _need(
        np.all(in_place | ~is_split) and np.all(sizes == 2 * n_splits + 1),
        "a child index is out of range or out of order",
    )
    n_features = len(forest.features.column)
    _need((nodes.feature >= 0) & (nodes.feature < n_features), "a feature index is out of range")
    # No fit gives one, and the loops that sort thresholds would part from those that don't.
    _need(~np.isnan(nodes.threshold), "a threshold is NaN")
    for numbers in (forest.baseline, nodes.value, nodes.sum_gradients, nodes.sum_hessians):
        _need(np.isfinite(numbers), "a baseline, a leaf or a node's sum is not finite")


def _check_outputs(model: Contents) -> None:
    link, n_outputs = model.link, model.forest.n_outputs
    links = LINKS_BY_MODEL.get((model.algorithm, model.task), ())
    _need(isinstance(link, links), "its algorithm, task and link don't go together")
    if isinstance(link, Rearranged):
        _need(
            all(isinstance(each, float) and 0 < each < 1 for each in link.quantiles)
            and _are_distinct(link.quantiles)
            and len(link.quantiles) == n_outputs,
            "it does not have one quantile for each output",
        )
    if isinstance(link, Logit):
        _need(0 < link.factor < inf, "its link's factor is not a positive number")
    if model.classes is not None:
        n_classes = len(model.classes)
        _need(
            (type(link), n_outputs) == ((Logit, 1) if n_classes == 2 else (Softmax, n_classes)),
            f"its link and {n_outputs} outputs don't fit its {n_classes} classes",
        )
        _need(_are_distinct(model.classes), "it has a class twice")
    elif model.task == "ranking" or model.algorithm == "adaboost":
        _need(n_outputs == 1, f"it has {n_outputs} outputs in place of one")


def _check_offset(model: Contents) -> None:
    offset, kinds = model.offset, model.schema.kinds
    if isinstance(offset, int):
        fits = 0 <= offset < len(kinds) and kinds[offset] in (Kind.NUMBER, Kind.MISSING)
    else:
        fits = offset in (None, "argument")
    _need(fits, "its offset is neither an argument nor a column of numbers")
    _need(offset is None or model.algorithm != "adaboost", "AdaBoost takes no offset")


def _check_rounds(model: Contents) -> None:
    if (votes := model.votes) is not None and model.errors is not None:
        n_rounds = model.forest.n_rounds
        _need(len(votes) == len(model.errors) == n_rounds, "it lacks one vote and error a round")
        is_cast = votes > 0 if n_rounds > 1 else votes >= 0  # a lone tree may have no vote
        _need(is_cast.all() and sum(votes.tolist()) < inf, "a vote is not a positive number")
        sizes = model.forest.tree_sizes.reshape(n_rounds, -1)
        _need(sizes == sizes[:, :1], "the copies of a round's tree differ in size")
    for metrics in model.history.values():
        _need(
            isinstance(metrics, dict)
            and all(isinstance(scores, list) for scores in metrics.values())
            and all(isinstance(s, float | int) for scores in metrics.values() for s in scores),
            "its history does not hold lists of numbers",
        )
