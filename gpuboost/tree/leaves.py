"""Leaf values."""

from functools import lru_cache
from typing import Any, NamedTuple

from gpuboost.backend.operands import Array, Formula, Namespace, Table
from gpuboost.backend.protocol import Backend
from gpuboost.tree.constraints import Limits, Paths, inherit
from gpuboost.tree.derivatives import Pair
from gpuboost.tree.grower import Grown
from gpuboost.tree.split import Penalties, shrink


class Leaves(NamedTuple):
    """By node; only leaves' entries count. `value` includes the learning rate."""

    value: Array
    sum_gradients: Array
    sum_hessians: Array


@lru_cache
def leaves_by(step: Formula) -> Formula:
    """The formula that takes `step(xp, G, H, λ, *constants)` in each leaf."""

    def leaves(
        xp: Namespace,
        sums: Pair,
        scale: Pair,
        penalties: Penalties,
        max_step: Array,
        rate: Array,
        constants: Any,
    ) -> Leaves:
        g = xp.astype(sums.gradient, xp.float64) / scale.gradient
        h = xp.astype(sums.hessian, xp.float64) / scale.hessian
        pull = xp.sign(g) * shrink(xp, g, penalties.reg_alpha)
        weight = xp.clip(step(xp, pull, h, penalties.reg_lambda, *constants), -max_step, max_step)
        return Leaves(xp.where(pull == 0, 0.0, rate * weight), g, h)

    return leaves


def add_leaf_value(xp: Namespace, score: Array, leaf: Array, values: Array) -> Array:
    return score + values[leaf]


def make_monotone(
    backend: Backend, grown: Grown, leaves: Leaves, monotone: Array, numbers: Array
) -> Array:
    """Clip the leaf values so that the constraints hold, however the values were found.

    The bounds of the split search are in terms of narrow Newton steps, not of medians, say. So they
    are drawn again: each node gets the mean of its leaves, and siblings part halfway.
    """
    xp, links = backend.xp, Table(grown.links)
    means = tuple(xp.asarray(array, copy=True) for array in (leaves.value, leaves.sum_hessians))
    for level in reversed(grown.levels[:-1]):
        nodes = numbers[level.start : level.stop]
        means = backend.apply(
            _mean_of_children, nodes, links, Table(leaves), Table(means), out=means, at=level.start
        )

    middle, *bounds = (xp.zeros_like(leaves.value) for _ in range(3))
    paths = Paths(*bounds)
    for level in grown.levels:
        tables = (grown.splits.feature, middle, Limits(monotone, paths=paths), means[0])
        nodes = numbers[level.start : level.stop]
        paths, middle = backend.apply(
            _bound_and_part, nodes, links, *map(Table, tables), out=(paths, middle), at=level.start
        )
    return backend.apply(_within, leaves.value, paths)


def _mean_of_children(
    xp: Namespace, node: Array, links: Any, leaves: Leaves, means: Any
) -> tuple[Array, Array]:
    (value, weight), left = means, links.left_child[node]
    right = xp.where(left == 0, 0, left + 1)
    both = weight[left] + weight[right]
    mean = value[left] + (value[right] - value[left]) * xp.where(
        both > 0, weight[right] / both, 0.5
    )
    own_value, own_weight = leaves.value[node], leaves.sum_hessians[node]
    return xp.where(left == 0, own_value, mean), xp.where(left == 0, own_weight, both)


def _bound_and_part(
    xp: Namespace,
    node: Array,
    links: Any,
    feature: Array,
    middle: Array,
    limits: Limits,
    means: Array,
) -> tuple[Paths, Array]:
    path, left = inherit(xp, node, links, feature, middle, limits), links.left_child[node]
    a, b = (_within(xp, means[child], path) for child in (left, xp.where(left == 0, 0, left + 1)))
    return path, (a + b) / 2


def _within(xp: Namespace, value: Array, path: Paths) -> Array:
    return xp.clip(value, path.lower, path.upper)
